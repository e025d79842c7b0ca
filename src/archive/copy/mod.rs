//! Writes an archive's files again: into another store, or in place under its present keys.

mod bookkeeping;
mod mirror;
mod protect;

pub use self::{
    mirror::{Copied, Mirror},
    protect::Unprotected,
};
