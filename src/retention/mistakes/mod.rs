//! Tells a mistake in what was typed from an honest "no match".

mod archive;
mod census;
mod nearest;

pub use self::{
    archive::{in_collection, in_query, in_range, in_search, shapes},
    census::FieldCensus,
    nearest::nearest,
};
