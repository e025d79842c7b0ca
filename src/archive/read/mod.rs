//! Lists, verifies and searches.

mod archives;
mod search;
mod successors;
mod verify;

pub use self::{
    archives::{ArchiveSet, Located},
    search::{CopyTest, Found, Search, SearchDepth, Selection},
    successors::{MOST_WANTED, Spans, WantedCopies},
    verify::{InventoryEntry, Verification, verify_archive},
};
