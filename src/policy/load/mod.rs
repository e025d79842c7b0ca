//! From the files as written to a valid `Config`, or to an error with file, line and what to do.

mod archive;
mod children;
mod columns;
mod controls;
mod file;
mod groups;
mod include;
mod periods;
mod policy;
#[cfg(test)]
mod properties;
mod read;
mod rollup;
mod secret_lines;
mod settings;
mod source;
mod subjects;
mod values;
mod waiver;

pub use self::{archive::archive_at, read::load};
use self::{source::SourceFile, values::span_of};
