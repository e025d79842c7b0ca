//! The workflows that join MongoDB and the archive.

pub mod inspect;
