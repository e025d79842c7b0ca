//! Keeping ahead of native TTL: the margin, gaps, late writes, the last reconciliation and the brake.

mod brake;
mod brake_plan;
mod catch_up;
mod gap;
mod late;
mod ledger;
mod listen;
mod margin;
mod reconcile;
mod rescue;
mod tracked;
mod watch;
mod zone;

pub use self::{
    brake::{Braking, parking_meanwhile, release_unexported},
    brake_plan::{held_back, is_brake_abandoned, may_brake, originals, shortest_allowed},
    catch_up::archive_late_writes,
    late::LateWrites,
    listen::listen,
    margin::{Margins, margins},
    reconcile::{Clearance, export_cutoff, reconcile},
    tracked::TrackedTtl,
    watch::{Outlook, TtlWatcher},
};
