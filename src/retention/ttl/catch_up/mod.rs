//! Archives the writes that came after the export had passed their documents, and records what TTL took first.

mod rescue;
mod shared;
mod stream;

pub use self::stream::archive_late_writes;
