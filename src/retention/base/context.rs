//! What all the work of one daemon, or of one `run --once`, shares.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use crate::{
    mongo::{
        Mongo,
        control::{Control, KnownHolds},
    },
    policy::Config,
};

/// How long a pass reads before the collection goes to the back of the queue.
pub const TURN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Context {
    pub mongo: Mongo,
    pub config: Arc<Config>,
    pub known_holds: Arc<KnownHolds>,
    pub stop: CancellationToken,
    /// `run --once`, which holds nothing back for a fuller batch.
    pub is_one_off: bool,
}

impl Context {
    pub fn control(&self) -> Control {
        self.mongo.control(&self.config.daemon.control_database)
    }
}

/// In order of how soon the collection wants another turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TurnOutcome {
    Done,
    /// The round is finished, but documents changed under it.
    Unsettled,
    /// Someone else holds the lease.
    Busy,
    /// The turn ended before the backlog did.
    More,
}
