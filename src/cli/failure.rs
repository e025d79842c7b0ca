//! Exit statuses, and the errors that lead to them.

use std::{fmt::Display, io};

use crate::{
    archive::ArchiveError,
    daemon::DaemonError,
    mongo::MongoError,
    policy::PolicyError,
    retention::{Mistake, WorkError},
};

pub const EXIT_HELP: &str = "Exit status: 0 fine; 1 a serious finding or a failed verification; \
2 bad usage or policy file; 3 the work could not be completed.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine = 0,
    Findings = 1,
    Usage = 2,
    Incomplete = 3,
}

impl Exit {
    /// This status, once its report is printed. A reader that leaves early, as `head` does, must not make it a success.
    pub fn after(self, printed: io::Result<()>) -> Result<Self, Failure> {
        match printed {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(self),
        }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: Option<String>,
}

impl Failure {
    pub fn usage(cause: impl Display) -> Self {
        Self { exit: Exit::Usage, message: Some(cause.to_string()) }
    }

    pub fn incomplete(cause: impl Display) -> Self {
        Self { exit: Exit::Incomplete, message: Some(cause.to_string()) }
    }
}

impl From<PolicyError> for Failure {
    fn from(error: PolicyError) -> Self {
        Self::usage(error)
    }
}

impl From<MongoError> for Failure {
    fn from(error: MongoError) -> Self {
        if matches!(error, MongoError::Uri(_)) { Self::usage(error) } else { Self::incomplete(error) }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader, such as `head`, has what it wanted.
            io::ErrorKind::BrokenPipe => Self { exit: Exit::Fine, message: None },
            _ => Self::incomplete(format!("cannot write the output: {error}")),
        }
    }
}

impl From<WorkError> for Failure {
    fn from(error: WorkError) -> Self {
        match error {
            WorkError::Mistake(mistake) => mistake.into(),
            other => Self::incomplete(other),
        }
    }
}

impl From<Mistake> for Failure {
    fn from(mistake: Mistake) -> Self {
        if mistake.is_usage() { Self::usage(mistake) } else { Self::incomplete(mistake) }
    }
}

impl From<ArchiveError> for Failure {
    fn from(error: ArchiveError) -> Self {
        Self::incomplete(error)
    }
}

impl From<DaemonError> for Failure {
    fn from(error: DaemonError) -> Self {
        match error {
            DaemonError::Policy(error) => error.into(),
            DaemonError::Mongo(error) => error.into(),
            other => Self::incomplete(other),
        }
    }
}
