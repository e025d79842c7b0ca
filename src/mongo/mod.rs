//! Everything that talks to MongoDB.

pub mod catalog;
mod client;
mod error;
pub mod observe;
pub mod server;

pub use client::{Mongo, check_uri};
pub use error::{MongoError, code};
