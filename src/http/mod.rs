//! Metrics, health and pages, served from the last snapshot. No request reaches MongoDB.

mod access;
mod browse;
mod metrics;
mod pages;
mod server;
mod site;
mod snapshot;

use self::browse::{BrowseError, BrowsePlan, BrowseRequest, Extract, Notation};
pub use self::{
    pages::report_file,
    server::serve,
    snapshot::{Snapshot, Work},
};
