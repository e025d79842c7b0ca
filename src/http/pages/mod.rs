//! HTML, as pure functions of what is known. `maud` escapes every name and value.

mod archive;
mod charts;
mod collection;
mod overview;
mod parts;

pub use self::{
    archive::{browser, login},
    collection::collection,
    overview::{overview, report_file},
    parts::{Medium, SCRIPT, STYLE, frame, notice},
};
