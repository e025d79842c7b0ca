//! The inside of `retentiond`. This is no public API: the product's interface is its command line, policy file,
//! metrics and archive format.
//!
//! A module imports only those below it in this order: `cli`, `daemon`, `http`, `retention`, `audit`, `mongo`,
//! `archive`, `policy`, `model`. Only those that `main.rs` and the tests use are public.
#![doc(hidden)]

mod archive;
pub mod audit;
pub mod cli;
mod daemon;
mod http;
pub mod model;
pub mod mongo;
pub mod policy;
pub mod retention;
