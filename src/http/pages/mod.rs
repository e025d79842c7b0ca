//! HTML, as pure functions of what is known. `maud` escapes every name and value.

mod archive;
mod charts;
mod collection;
mod overview;
mod parts;
mod state;

pub use self::{
    archive::{browser, cut_download, login},
    collection::collection,
    overview::{overview, report_file},
    parts::{Medium, SCRIPT, STYLE, frame, notice, sign_out},
};
