//! Lists, verifies and searches.

mod archives;
mod inventory;
mod search;
mod successors;
mod verify;

pub use self::{
    archives::{ArchiveSet, Located},
    inventory::InventoryEntry,
    search::{Found, Search, SearchDepth, Selection},
    successors::{MOST_WANTED, Spans, WantedCopies},
    verify::{Verification, verify_archive},
};
