//! A reason why a policy deletes nothing. Export goes on all the same.

use std::fmt;

use crate::{mongo::control::Pause, retention::base::Refusal};

#[derive(Clone, Debug)]
pub enum Blocker {
    /// Something is wrong, and the turn ends with this as its error.
    Fault(Refusal),
    /// What a report could not find out. The daemon fails in its place.
    Unknown(String),
    ExportOnly,
    Approval(Vec<String>),
    Paused(Pause),
    Window,
}

impl Blocker {
    /// Whether only a change to the policy file or to the collection ends it.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Fault(refusal) => {
                !matches!(refusal, Refusal::Lag(_) | Refusal::ClockSkew(_) | Refusal::HoldsUnchecked(_))
            }
            Self::ExportOnly => true,
            Self::Unknown(_) | Self::Approval(_) | Self::Paused(_) | Self::Window => false,
        }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(refusal) => refusal.fmt(f),
            Self::Unknown(cause) => f.write_str(cause),
            Self::ExportOnly => f.write_str("the policy does not set delete = true"),
            Self::Approval(changes) => write!(f, "waiting for `retentiond approve`: {}", changes.join("; ")),
            Self::Paused(Pause { signature, .. }) => {
                write!(f, "paused by {} at {}: {}", signature.by, signature.at, signature.reason)
            }
            Self::Window => f.write_str("outside its delete_windows"),
        }
    }
}
