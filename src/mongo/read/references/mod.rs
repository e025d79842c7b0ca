//! `keep_if_referenced`: which documents another collection points to, and whether a look-up can find them all.

mod flaw;
mod forms;
mod lookup;
mod path;
mod referrer;
mod spelling;
mod survey;

pub use self::{flaw::ReferenceFlaw, survey::ReferenceRecheck};
