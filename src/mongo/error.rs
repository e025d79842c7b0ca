//! Driver errors, reduced to what is safe to log and useful to act on.

use std::time::Duration;

use mongodb::error::{Error, ErrorKind, WriteFailure};

/// The server's error codes that we act on.
pub mod code {
    pub const UNAUTHORIZED: i32 = 13;
    pub const NAMESPACE_NOT_FOUND: i32 = 26;
    pub const NAMESPACE_EXISTS: i32 = 48;
    pub const MAX_TIME_EXPIRED: i32 = 50;
    pub const INDEX_OPTIONS_CONFLICT: i32 = 85;
    pub const WRITE_CONFLICT: i32 = 112;
    pub const ATLAS_FORBIDDEN: i32 = 8000;
    pub const DUPLICATE_KEY: i32 = 11000;
}

/// Codes whose messages describe a command or a collection. Any other may quote a document.
const SAFE_TO_QUOTE: [i32; 13] = [20, 26, 48, 50, 59, 64, 67, 72, 85, 86, 100, 166, 263];

#[derive(Clone, Debug, thiserror::Error)]
pub enum MongoError {
    #[error("the MongoDB URI is not valid: {0}")]
    Uri(String),
    #[error("cannot reach MongoDB: {0}; check the host, the port and the TLS options in the URI")]
    Unreachable(String),
    #[error("MongoDB refused the login; check the user, the password and authSource in the URI")]
    Login,
    #[error("MongoDB did not answer within {}s", .0.as_secs())]
    Deadline(Duration),
    #[error("MongoDB answered with error {code} {detail}")]
    Server { code: i32, detail: String, is_transient: bool },
    #[error("unexpected reply from MongoDB: {0}")]
    Reply(String),
}

impl MongoError {
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Server { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the same work may succeed at once on a second try.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Server { is_transient: true, .. })
    }

    /// Whether it is of the kind that an election or a lost connection causes.
    pub fn is_passing(&self) -> bool {
        // Lost hosts and cursors, a write concern that timed out, shutdowns, step-downs and killed sessions.
        const PASSING: [i32; 17] =
            [6, 7, 43, 64, 89, 91, 175, 189, 237, 262, 9001, 10107, 11600, 11601, 11602, 13435, 13436];
        self.is_transient()
            || matches!(self, Self::Unreachable(_))
            || self.code().is_some_and(|code| PASSING.contains(&code))
    }

    pub(super) fn server(code: i32, name: &str, message: &str, is_transient: bool) -> Self {
        let detail = match code {
            // The rest of this message repeats the command, with its values.
            code::UNAUTHORIZED => {
                let (what, command) = message.split_once(" { ").unwrap_or((message, ""));
                let command = command.split(':').next().unwrap_or_default();
                format!("({name}): {what} {command}; grant this user the missing privilege")
            }
            _ if SAFE_TO_QUOTE.contains(&code) => format!("({name}): {message}"),
            _ if name.is_empty() => "(see the server's log)".to_owned(),
            _ => format!("({name})"),
        };
        Self::Server { code, detail, is_transient }
    }
}

impl From<Error> for MongoError {
    fn from(error: Error) -> Self {
        let is_transient = error.contains_label(mongodb::error::TRANSIENT_TRANSACTION_ERROR);
        let server = |code, name: &str, message: &str| Self::server(code, name, message, is_transient);
        match *error.kind {
            ErrorKind::Command(failure) => server(failure.code, &failure.code_name, &failure.message),
            ErrorKind::Write(WriteFailure::WriteError(failure)) => {
                server(failure.code, &failure.code_name.unwrap_or_default(), &failure.message)
            }
            ErrorKind::Write(WriteFailure::WriteConcernError(failure)) => {
                server(failure.code, &failure.code_name, &failure.message)
            }
            ErrorKind::Authentication { .. } => Self::Login,
            ErrorKind::ServerSelection { message, .. } => Self::Unreachable(selection_cause(&message)),
            ErrorKind::Io(cause) => Self::Unreachable(cause.to_string()),
            ErrorKind::DnsResolve { message, .. } | ErrorKind::ConnectionPoolCleared { message, .. } => {
                Self::Unreachable(message)
            }
            ErrorKind::InvalidTlsConfig { message, .. } => Self::Uri(message),
            ErrorKind::InvalidArgument { message, .. }
            | ErrorKind::InvalidResponse { message, .. }
            | ErrorKind::Internal { message, .. }
            | ErrorKind::Transaction { message, .. }
            | ErrorKind::IncompatibleServer { message, .. } => Self::Reply(message),
            _ => Self::Reply("it could not be decoded".into()),
        }
    }
}

impl From<bson::error::Error> for MongoError {
    fn from(error: bson::error::Error) -> Self {
        Self::Reply(format!("cannot decode the field `{}`", error.key.unwrap_or_default()))
    }
}

/// The driver prints its whole view of the topology. The first server's address and error say what matters.
fn selection_cause(message: &str) -> String {
    let after = |label: &str, end: &str| Some(message.split_once(label)?.1.split(end).next()?.to_owned());
    match (after("Address: ", ","), after("Error: Kind: ", ", labels")) {
        (Some(address), Some(cause)) => format!("{address}: {cause}"),
        (Some(address), None) => format!("no primary answered at {address}"),
        _ => "no server answered; check replicaSet".into(),
    }
}
