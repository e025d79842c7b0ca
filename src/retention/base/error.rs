//! Why work on a collection stopped.

use super::{mistake::Mistake, refusal::Refusal};
use crate::{
    archive::ArchiveError,
    mongo::{MongoError, delete::DeleteError},
};

#[derive(Debug, thiserror::Error)]
pub enum WorkError {
    #[error(transparent)]
    Mongo(#[from] MongoError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error(transparent)]
    Delete(DeleteError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Mistake(#[from] Mistake),
    #[error("another process still holds this collection's lease; `retentiond status` names it")]
    LeaseHeld,
    #[error("the work was interrupted")]
    Interrupted,
}

impl From<DeleteError> for WorkError {
    fn from(error: DeleteError) -> Self {
        match error {
            DeleteError::Mongo(error) => Self::Mongo(error),
            other => Self::Delete(other),
        }
    }
}

impl From<tokio::task::JoinError> for WorkError {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::Interrupted
    }
}

impl WorkError {
    /// Whether starting over soon may help, as it does after an election or when a hold was added.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Mongo(error) => error.is_retryable(),
            Self::Delete(error) => matches!(error, DeleteError::Fenced),
            Self::Archive(error) => matches!(error, ArchiveError::Overtaken),
            Self::Refused(refusal) => matches!(refusal, Refusal::Lag(_)),
            Self::Mistake(_) | Self::LeaseHeld | Self::Interrupted => false,
        }
    }
}
