//! Archives in object stores.

mod faults;
mod options;
mod suite;
