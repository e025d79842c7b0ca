//! Keeping ahead of native TTL: the margin, gaps, late writes, the last reconciliation and the brake.

mod brake;
mod catch_up;
mod gap;
mod late;
mod ledger;
mod listen;
mod margin;
mod park;
mod ranges;
mod reconcile;
mod release;
mod track;
mod watch;
mod zone;

pub use self::{
    brake::{Braking, is_brake_abandoned, may_brake, originals},
    catch_up::archive_late_writes,
    late::LateWrites,
    listen::listen,
    margin::{Margin, Margins, margins},
    park::parking_meanwhile,
    ranges::export_cutoff,
    reconcile::{Clearance, reconcile},
    release::{release_unexported, shortest_allowed},
    track::TrackedTtl,
    watch::{Outlook, TtlWatcher},
};
