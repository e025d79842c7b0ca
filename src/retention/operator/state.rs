//! The word for what a policy is doing, from what stops it.

use serde::{Serialize, Serializer};
use strum::IntoStaticStr;

use crate::retention::{base::Refusal, permit::Blocker};

/// The later one is the more urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum WorkState {
    Idle,
    Held,
    Draining,
    Braked,
    /// For an approval, a window or a secondary.
    Waiting,
    Paused,
    Failing,
}

impl WorkState {
    pub fn is_stopped(self) -> bool {
        self >= Self::Waiting
    }
}

/// Something that keeps documents from going. In JSON it is its text.
#[derive(Clone)]
pub struct Hindrance {
    pub state: WorkState,
    pub text: String,
}

impl Hindrance {
    pub fn failure(error: impl ToString) -> Self {
        Self { state: WorkState::Failing, text: error.to_string() }
    }
}

impl From<Blocker> for Hindrance {
    fn from(blocker: Blocker) -> Self {
        let state = match blocker {
            Blocker::Paused(_) => WorkState::Paused,
            Blocker::Approval(_) | Blocker::Window | Blocker::Fault(Refusal::Lag(_)) => WorkState::Waiting,
            Blocker::Fault(_) | Blocker::Unknown(_) => WorkState::Failing,
            Blocker::ExportOnly => WorkState::Idle,
        };
        Self { state, text: blocker.to_string() }
    }
}

impl Serialize for Hindrance {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}
