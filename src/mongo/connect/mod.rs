//! The connection, its errors, and what kind of server is behind it.

mod client;
pub mod code;
mod error;
mod imitation;
mod server;
mod traffic;
mod unreachable;
mod uri;

pub use self::{
    client::{Mongo, QUICK, check_write, latest, locked, max_time_ms, number, prepare, within},
    error::{MongoError, Tolerate},
    server::{Server, Topology, Version},
    uri::{check_uri, option_pairs},
};
