//! From the archive back to MongoDB.

mod family;
mod in_place;
mod keep;
mod load;
mod request;
mod series;
mod target;

pub use self::{
    in_place::InPlace,
    request::{Listed, Restore, RestoreError, Restored},
};
