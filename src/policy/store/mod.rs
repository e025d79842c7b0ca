//! Where an archive lies in an object store, and how to sign in to it.

mod bucket;
mod keys;
mod options;

pub use self::{
    bucket::{Provider, StoreBucket},
    options::{StoreOptions, StoreSettings},
};
