//! Keeping ahead of native TTL: the margin, gaps, late writes, the last reconciliation and the brake.

mod brake;
mod catch_up;
mod export;
mod gap;
mod late;
mod ledger;
mod listen;
mod margin;
mod park;
mod release;
mod track;
mod watch;
mod zone;

pub use self::{
    brake::{Braking, is_brake_abandoned, may_brake, originals},
    export::Clearance,
    late::LateWrites,
    listen::listen,
    margin::{Margin, Margins, margins},
    park::parking_meanwhile,
    release::{release_unexported, shortest_allowed},
    track::TrackedTtl,
    watch::Outlook,
};
