//! Records which archived documents have left MongoDB. That tells an edit from an `_id` that is used again.

mod check;
mod rounds;
mod sighting;

pub use self::rounds::{begin_deleting, end_cut_off_deletions, end_deleting, follow_departures};
