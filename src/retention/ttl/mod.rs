//! Keeping ahead of native TTL: the margin, gaps, late writes, the last reconciliation and the brake.

mod brake;
mod brake_for_holds;
mod brake_plan;
mod catch_up;
mod gap;
mod late;
mod ledger;
mod listen;
mod margin;
mod measure;
mod ranges;
mod reconcile;
mod tracked;
mod watch;
mod zone;

pub use self::{
    brake::Braking,
    brake_for_holds::{parking_meanwhile, release_unexported},
    brake_plan::{held_back, is_brake_abandoned, may_brake, originals, shortest_allowed},
    catch_up::archive_late_writes,
    late::LateWrites,
    listen::listen,
    measure::{Margins, margins},
    ranges::export_cutoff,
    reconcile::{Clearance, reconcile},
    tracked::TrackedTtl,
    watch::{Outlook, TtlWatcher},
};
