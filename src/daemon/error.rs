//! Why the daemon cannot start.

use std::{io, net::SocketAddr};

use crate::{mongo::MongoError, policy::PolicyError};

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Mongo(#[from] MongoError),
    #[error("cannot listen on {0}: {1}; set another `listen` under [daemon]")]
    Listen(SocketAddr, io::Error),
    #[error("cannot watch for signals: {0}")]
    Signals(io::Error),
}
