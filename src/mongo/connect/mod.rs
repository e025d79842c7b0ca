//! The connection, its errors, and what kind of server is behind it.

mod client;
pub mod code;
mod error;
mod imitation;
mod recent;
mod rights;
mod server;
mod unreachable;
mod uri;

pub use self::{
    client::{Mongo, QUICK, check_write, latest, max_time_ms, number, prepare, within},
    error::MongoError,
    recent::locked,
    server::{Server, Topology, Version},
    uri::{check_uri, option_pairs},
};
