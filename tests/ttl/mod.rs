//! Export ahead of native TTL, late writes and the brake.

mod brake;
mod export;
mod late_writes;
mod renames;
