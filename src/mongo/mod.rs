//! Everything that talks to MongoDB.

pub mod catalog;
pub mod changes;
mod client;
pub mod control;
pub mod delete;
mod error;
mod imitation;
mod indexing;
pub mod insert;
mod lag;
mod lookup;
pub mod observe;
mod presence;
pub mod privileges;
mod references;
pub mod referrer;
pub mod renames;
pub mod rights;
pub mod scan;
pub mod series;
pub mod server;
pub mod sharding;
pub mod spread;
mod unreachable;
mod uri;

pub use client::Mongo;
pub use error::{MongoError, code};
pub use uri::{check_uri, option_pairs};
