//! From the archive back to MongoDB.

mod layout;
mod load;
mod series;
mod target;

pub use self::load::{Listed, Restore, Restored};
