//! Reads the children of documents, and theirs: into memory where they fit, and otherwise piece by piece.

mod children;
mod gather;
mod keepers;
mod layout;
mod walk;

pub(in crate::mongo) use self::children::FamilyReader;
pub use self::{
    gather::Gathered,
    keepers::{Keeper, LONGEST_UPLOAD, is_complete, place_in},
    layout::{Family, FamilyLink, Member, Volume},
    walk::{Piece, Pieces},
};
