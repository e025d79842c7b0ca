//! Keeping ahead of native TTL: the margin, gaps, the last reconciliation and the brake.

mod brake;
mod export;
mod gap;
mod guard;
mod margin;
mod track;

pub use brake::{Braking, is_brake_abandoned, originals};
pub use export::Clearance;
pub use guard::Outlook;
pub use margin::{Margin, Margins, margins};
pub use track::Track;
