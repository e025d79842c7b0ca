//! From the files as written to a valid `Config`, or to an error with file, line and what to do.

pub mod file;
mod include;
mod read;
mod validate;
mod validate_archive;
mod validate_controls;
pub mod validate_policy;
mod values;

pub use self::{file::List, read::load, validate_policy::LONGEST_TTL, values::span_of};
#[cfg(test)]
pub use self::{read::parse, validate::validate};
