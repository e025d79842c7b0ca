//! Archives in object stores, and what is particular to a folder.

mod faults;
mod folder;
mod null_matches;
mod options;
mod suite;
mod versions;
