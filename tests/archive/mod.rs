//! The archive: its formats and stores, and searching, restoring, pruning and erasing.

mod care;
mod commands;
pub mod damage;
mod formats;
mod missing;
mod parquet;
mod restore;
mod stores;
mod versions;
