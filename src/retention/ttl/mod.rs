//! Keeping ahead of native TTL: the margin, gaps, late writes, the last reconciliation and the brake.

mod brake;
mod catch_up;
mod export;
mod gap;
mod guard;
mod late;
mod ledger;
mod listen;
mod margin;
mod release;
mod track;
mod zone;

pub use brake::{Braking, is_brake_abandoned, may_brake, originals};
pub use export::Clearance;
pub use guard::Outlook;
pub use late::LateWrites;
pub use listen::listen;
pub use margin::{Margin, Margins, margins};
pub use release::{release_unexported, shortest_allowed};
pub use track::TrackedTtl;
