//! Lists, verifies and searches.

mod archives;
mod by_id;
mod search;
mod signatures;
mod successors;
mod verify;

pub use self::{
    archives::{ArchiveSet, Located},
    by_id::IdReadings,
    search::{CopyTest, Found, Search, SearchDepth, Selection},
    successors::{MOST_WANTED, Spans, WantedCopies},
    verify::{InventoryEntry, Verification, verify_archive},
};
