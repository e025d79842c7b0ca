//! Which documents another collection points to, and whether a look-up can find them all.

mod flaw;
mod forms;
mod links;
mod lookup;
mod path;
mod referrer;
mod spelling;
mod survey;

pub use self::{
    flaw::ReferenceFlaw,
    links::{LinkTraits, has_lookup_index},
    lookup::keys_of,
    spelling::{ID_NAMES, spellings},
    survey::ReferenceRecheck,
};
