//! The inside of `retentiond`. This is no public API: the product's interface is its command line, policy file,
//! metrics and archive format.
//!
//! A module imports only those below it in this order: `cli`, `daemon`, `http`, `retention`, `audit`, `mongo`,
//! `archive`, `policy`, `model`.
#![doc(hidden)]

pub mod archive;
pub mod audit;
pub mod cli;
pub mod daemon;
pub mod http;
pub mod model;
pub mod mongo;
pub mod policy;
pub mod retention;
