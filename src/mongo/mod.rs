//! Everything that talks to MongoDB.

pub mod catalog;
pub mod connect;
pub mod control;
pub mod delete;
mod pace;
pub mod read;
pub mod write;

pub use self::connect::{Mongo, MongoError, check_uri, code};
