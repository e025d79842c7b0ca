//! From the archive back to MongoDB.

mod family;
mod load;
mod request;
mod series;
mod target;

pub use self::request::{Listed, Restore, Restored};
