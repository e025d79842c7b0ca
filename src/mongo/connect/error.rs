//! Driver errors, reduced to what is safe to log and useful to act on.

use std::time::Duration;

use mongodb::error::{Error, ErrorKind, WriteFailure};

use super::{code, imitation::Imitation, unreachable};
use crate::model::Namespace;

#[derive(Clone, Debug, thiserror::Error)]
pub enum MongoError {
    #[error("the MongoDB URI is not valid: {0}")]
    Uri(String),
    #[error("the server is {0}")]
    Imitation(Imitation),
    #[error("cannot reach MongoDB: {0}")]
    Unreachable(String),
    #[error("MongoDB refused the login; check the user, the password and authSource in the URI")]
    Login,
    #[error("MongoDB refused the x.509 login; create a user in $external whose name is the certificate's subject")]
    CertificateLogin,
    #[error("MongoDB did not answer within {}s", .0.as_secs())]
    Deadline(Duration),
    #[error("MongoDB answered with error {code} {detail}")]
    Server { code: i32, detail: String, is_transient: bool },
    #[error("unexpected reply from MongoDB: {0}")]
    Reply(String),
    #[error("the collection was dropped, renamed or re-created during the work")]
    Replaced,
    #[error("`keep_if_referenced` needs {}, which does not exist, so nothing is deleted; correct the name", .0.escaped())]
    NoReferrer(Namespace),
    #[error(
        "MongoDB 5.0 cannot build this TTL index without putting at risk the documents dated 55 years ago or more; correct or remove them first"
    )]
    AncientDates,
    #[error("this restore stalled, and another one into the same time series took over")]
    RestoreOvertaken,
}

impl MongoError {
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Server { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_among(&self, codes: &[i32]) -> bool {
        self.code().is_some_and(|code| codes.contains(&code))
    }

    /// Whether the server ended the command at its time limit.
    pub fn is_timeout(&self) -> bool {
        self.code() == Some(code::MAX_TIME_EXPIRED)
    }

    /// Whether this user, or Atlas, may not run the command.
    pub fn is_forbidden(&self) -> bool {
        matches!(self.code(), Some(code::UNAUTHORIZED | code::ATLAS_FORBIDDEN))
    }

    /// Whether the same work may succeed at once on a second try.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Server { is_transient: true, .. })
    }

    /// Whether it is of the kind that an election, a lost connection or a re-created collection causes.
    pub fn is_retryable(&self) -> bool {
        self.is_transient() || matches!(self, Self::Unreachable(_) | Self::Replaced) || self.is_among(code::RETRYABLE)
    }

    /// Whether the command may still be running: its reply was lost, or `mongos` gave up on a shard's.
    pub(in crate::mongo) fn may_still_run(&self) -> bool {
        !matches!(self, Self::Replaced | Self::NoReferrer(_))
            && self.code().is_none_or(|code| code::UNANSWERED.contains(&code))
    }

    pub(in crate::mongo) fn stopped() -> Self {
        Self::Reply("the driver stopped".into())
    }

    pub(in crate::mongo) fn server(code: i32, name: &str, message: &str, is_transient: bool) -> Self {
        let detail = match code {
            code::UNAUTHORIZED if message.contains("requires authentication") => {
                format!("({name}): it requires a login; put a user and password in the URI")
            }
            code::NOT_PRIMARY | code::NOT_PRIMARY_FOR_READS => {
                format!("({name}): this member is not the primary; if that lasts, remove directConnection from the URI")
            }
            // The rest of this message repeats the command, with its values.
            code::UNAUTHORIZED => {
                let (what, command) = message.split_once(" { ").unwrap_or((message, ""));
                let command = command.split(':').next().unwrap_or_default();
                format!("({name}): {what} {command}; grant this user the missing privilege")
            }
            code::ATLAS_FORBIDDEN if message.starts_with("bad auth") => return Self::Login,
            code::ATLAS_FORBIDDEN => format!("(AtlasError): {}", atlas_refusal(message)),
            _ if code::SAFE_TO_QUOTE.contains(&code) => format!("({name}): {message}"),
            _ if name.is_empty() => "(see the server's log)".to_owned(),
            _ => format!("({name})"),
        };
        Self::Server { code, detail, is_transient }
    }
}

pub trait Tolerate<T> {
    /// `None` in place of an error that `is_expected`.
    fn tolerate(self, is_expected: impl Fn(&MongoError) -> bool) -> Result<Option<T>, MongoError>;
}

impl<T> Tolerate<T> for Result<T, MongoError> {
    fn tolerate(self, is_expected: impl Fn(&MongoError) -> bool) -> Result<Option<T>, MongoError> {
        self.map(Some).or_else(|error| if is_expected(&error) { Ok(None) } else { Err(error) })
    }
}

impl From<Error> for MongoError {
    fn from(error: Error) -> Self {
        use WriteFailure::{WriteConcernError, WriteError};
        let is_transient = error.contains_label(mongodb::error::TRANSIENT_TRANSACTION_ERROR);
        let server = |code, name: &str, message: &str| Self::server(code, name, message, is_transient);
        match *error.kind {
            ErrorKind::Command(it) => server(it.code, &it.code_name, &it.message),
            ErrorKind::Write(WriteError(it)) => server(it.code, &it.code_name.unwrap_or_default(), &it.message),
            ErrorKind::Write(WriteConcernError(it)) => server(it.code, &it.code_name, &it.message),
            ErrorKind::Authentication { .. } => Self::Login,
            ErrorKind::ServerSelection { .. } | ErrorKind::ConnectionPoolCleared { .. } => {
                Self::Unreachable("the connection was lost; check the server and the network".into())
            }
            ErrorKind::Io(cause) => Self::Unreachable(unreachable::from_io(&cause)),
            ErrorKind::DnsResolve { message, .. } => {
                Self::Unreachable(format!("the DNS look-up failed: {message}; check the host in the URI"))
            }
            ErrorKind::InvalidTlsConfig { message, .. } if message.contains("decrypt private key") => Self::Uri(
                "tlsCertificateKeyFilePassword does not open the key; correct it, and percent-encode it".into(),
            ),
            ErrorKind::InvalidTlsConfig { message, .. } => Self::Uri(format!(
                "{message}; tlsCertificateKeyFile must hold a certificate and the key that belongs to it, as PEM"
            )),
            ErrorKind::InvalidArgument { message, .. }
            | ErrorKind::InvalidResponse { message, .. }
            | ErrorKind::Internal { message, .. }
            | ErrorKind::Transaction { message, .. }
            | ErrorKind::IncompatibleServer { message, .. } => Self::Reply(message),
            _ => Self::Reply("it could not be decoded".into()),
        }
    }
}

/// Only the known kinds are quoted, and not the command that they may go on to repeat.
fn atlas_refusal(message: &str) -> &str {
    const KINDS: [&str; 5] = ["not allowed", "NOT_ALLOWED", "not authorized", "space quota", "already using"];
    let what = message.split('{').next().unwrap_or_default().trim();
    let is_known = KINDS.iter().any(|kind| what.contains(kind));
    if is_known { what } else { "Atlas does not allow it, for this user or on this tier" }
}

impl From<bson::error::Error> for MongoError {
    fn from(error: bson::error::Error) -> Self {
        Self::Reply(format!("cannot decode the field `{}`", error.key.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn atlas_is_quoted_without_values_and_its_failed_login_is_no_denial() {
        let atlas = |message| MongoError::server(code::ATLAS_FORBIDDEN, "AtlasError", message, false);
        let denied = atlas("(Unauthorized) not authorized on a to execute command { find: \"b\", filter: \"secret\" }");
        assert!(denied.is_forbidden() && denied.to_string().ends_with("on a to execute command"));
        assert!(!atlas("cannot parse secret").to_string().contains("secret"));
        assert!(matches!(atlas("bad auth : authentication failed"), MongoError::Login));
    }
}
