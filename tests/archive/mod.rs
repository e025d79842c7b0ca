//! The archive: its formats and stores, and searching, restoring, pruning and erasing.

mod care;
mod commands;
mod copy;
pub mod damage;
mod encryption;
mod formats;
mod in_place;
mod lookup;
mod missing;
mod parquet;
mod reading;
mod restore;
mod signing;
mod stores;
mod subjects;
mod versions;
