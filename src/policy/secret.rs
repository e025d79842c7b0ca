//! Values that must not reach a log, and where they come from.

use std::{env, fmt, path::PathBuf};

use super::{PolicyError, read_text};

/// Of the keys that give a value, its file and its environment variable.
pub(super) const SUFFIXES: [&str; 3] = ["", "_file", "_env"];
/// Room for a bundle of certificates.
const MAX_FILE_BYTES: usize = 1 << 20;

const NAME_A_FILE: &str = "give the path of a UTF-8 file that this user can read, not the value; a relative path starts \
                           at the policy file's folder";
const NAME_A_VARIABLE: &str = "give the variable's name, not the value, and set it for this process";

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Editors add a byte-order mark and a last newline, which are no part of the value.
    pub fn new(text: &str) -> Self {
        Self(text.trim_start_matches('\u{feff}').trim().to_owned())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// Read only when needed, so that a command can run without the secrets that it does not use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretSource {
    /// Where it was set, such as "retentiond.toml:3:7, in `uri`".
    pub place: String,
    pub(super) origin: SecretOrigin,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum SecretOrigin {
    Inline(Secret),
    File(PathBuf),
    Environment(String),
}

impl fmt::Debug for SecretOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl SecretSource {
    pub fn inline(place: &str, text: &str) -> Self {
        Self { place: place.to_owned(), origin: SecretOrigin::Inline(Secret::new(text)) }
    }

    pub fn file(place: &str, path: PathBuf) -> Self {
        Self { place: place.to_owned(), origin: SecretOrigin::File(path) }
    }

    /// No error shows the name of the file or variable: nothing tells it from a secret that was typed in its place.
    pub fn read(&self) -> Result<Secret, PolicyError> {
        let fail = |problem: String, fix: &str| PolicyError::at_place(&self.place, &problem, fix);
        let secret = match &self.origin {
            SecretOrigin::Inline(secret) => secret.clone(),
            SecretOrigin::File(path) => {
                let text = read_text(path, MAX_FILE_BYTES)
                    .map_err(|error| fail(format!("cannot read the file that this key names: {error}"), NAME_A_FILE))?;
                let too_large = "the file that this key names is larger than 1 MiB";
                Secret::new(&text.ok_or_else(|| fail(too_large.into(), "name a file that holds only the value"))?)
            }
            SecretOrigin::Environment(name) => Secret::new(&env::var(name).map_err(|error| {
                let state = if error == env::VarError::NotPresent { "is not set" } else { "is not UTF-8" };
                fail(format!("the environment variable that this key names {state}"), NAME_A_VARIABLE)
            })?),
        };
        if secret.0.is_empty() {
            return Err(fail("the value is empty".into(), "give it a value, or remove the setting"));
        }
        Ok(secret)
    }
}
