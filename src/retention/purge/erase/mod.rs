//! Erases a data subject from a collection's archive and its rollups. It never touches the live collection.

mod children;
mod eraser;
mod family;
mod folders;
mod outcome;
mod rollups;

pub use self::{
    eraser::{CopyFolders, INTERRUPTED},
    folders::{EraseRequest, QueryTrust},
    outcome::EraseOutcome,
};
