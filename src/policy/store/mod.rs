//! Where an archive lies, and how to sign in to it.

mod bucket;
mod keys;
mod location;
mod options;

pub use self::{
    bucket::{Provider, StoreBucket},
    location::{ArchiveConfig, ArchiveFormat, Location},
    options::{StoreOptions, StoreSettings},
};
