//! The connection, its errors, and what kind of server is behind it.

mod client;
mod error;
mod imitation;
mod rights;
mod server;
mod unreachable;
mod uri;

pub use self::{
    client::{Mongo, QUICK, check_write, latest, max_time_ms, number, prepare, within},
    error::{MongoError, code},
    server::{Server, Topology, Version},
    uri::{check_uri, option_pairs},
};
