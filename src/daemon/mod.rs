//! Scheduling, reload, signals and systemd.

mod announce;
mod main_loop;
mod once;
mod queue;
mod signals;
mod systemd;

use std::{io, net::SocketAddr};

pub use main_loop::run;
pub use once::{Finished, RunVerdict, run_once};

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
