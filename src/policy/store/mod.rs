//! Where an archive lies, and how to sign in to it.

mod bucket;
mod keys;
mod location;
mod options;

pub use self::{
    bucket::{Provider, StoreBucket},
    location::{ArchiveConfig, ArchiveFormat, Encryption, Location, age_recipient},
    options::{StoreOptions, StoreSettings},
};
