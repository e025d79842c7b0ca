//! Archives the writes that came after the export had passed their documents, and records what TTL took first.

mod rescue;
mod stream;

pub use self::stream::archive_late_writes;
