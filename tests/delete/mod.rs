//! Deletion under `managed`: what goes, what stays, and what races and faults do to it.

mod awkward_documents;
mod delete_plans;
mod failover;
mod load_control;
mod managed;
mod placeholders;
mod race;
mod receipts;
mod recovery;
mod refusals;
mod selection;
pub mod server_faults;
mod server_limits;
mod sharded;
mod special_collections;
mod time_series;
mod what_is_kept;
