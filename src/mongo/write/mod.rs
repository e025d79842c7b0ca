//! Writes to users' databases other than deletes: restored documents, indexes and rollups.

mod indexing;
mod insert;
mod privileges;
mod rollup;

pub use self::{
    insert::Inserter,
    privileges::{AtlasRole, Privileges, Use},
    rollup::{Deletion, RollupGroup, RollupRows, Rollups},
};
