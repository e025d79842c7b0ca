//! What the integration tests share: real servers, the built binary, and a reader of its archives.
//!
//! ```ignore
//! let scenario = Scenario::new();
//! scenario.seed("events", aged_documents(0..100, 40));
//! scenario.write_policies(&scenario.managed_policy("events", "delete = true"));
//! scenario.run_once().expect_success();
//! assert_eq!(scenario.archive().documents().len(), 100);
//! ```

mod archive;
mod browser;
mod certificates;
mod client;
mod cluster;
mod daemon;
mod data;
mod fail_point;
mod gcs_mock;
mod harness;
mod keys;
mod mongosh;
mod operator;
mod process;
mod program;
mod prometheus;
mod replica_set;
mod sandbox;
mod scenario;
mod server;
mod store;
mod tools;
mod ttl;
mod wait;
mod web;
mod writer;

pub use archive::{Archive, split_documents};
pub use browser::{Browser, LAPTOP, PHONE};
pub use certificates::{CLIENT_SUBJECT, certificate, tls_arguments};
pub use client::http_client;
pub use cluster::two_shards;
pub use daemon::{Daemon, Metrics};
pub use data::{
    aged_documents, assert_none_lost, assert_same_documents, days_ago, noise, parse_json_lines, raw, seconds_ago,
};
pub use fail_point::FailPoint;
pub use keys::key_tool;
pub use mongosh::mongosh;
pub use process::{Output, Process};
pub use program::{project_file, retentiond};
pub use prometheus::{Prometheus, promtool};
pub use replica_set::ReplicaSet;
pub use sandbox::spawn;
pub use sandbox::{free_port, server_folder, temp_folder};
pub use scenario::Scenario;
pub use server::{Deployment, Server, ServerBuilder, UNCERTIFIED_HOST, replica_set, standalone, ttl_replica_set};
pub use store::{BUCKET, KMS_KEY, STORE_SECRET, STORE_USER, Service, Stored};
pub use tools::{installed, libfaketime, mongo_tool, mongodb_at_least, server_program};
pub use ttl::{DAY, PARKED};
pub use wait::{PATIENCE, wait_for, wait_until};
pub use web::{Fault, Proxy, RESET, Request, error_reply, reply, serve};
pub use writer::SteadyWriter;

pub use bson::{Bson, DateTime, Document, RawDocumentBuf, doc, rawdoc};
pub use nix::sys::signal::Signal;

/// Makes two tests of each `fn(Scenario)`, since deletion takes another path where there are no transactions.
macro_rules! on_each_topology {
    ($($test:ident),+ $(,)?) => {
        mod on_replica_set {
            $(#[test] fn $test() { super::$test($crate::support::Scenario::new()) })+
        }
        mod on_standalone {
            use $crate::support::{Scenario, standalone};
            $(#[test] fn $test() { super::$test(Scenario::on(standalone())) })+
        }
    };
}
pub(crate) use on_each_topology;
