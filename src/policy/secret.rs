//! Values that must not reach a log, and where they come from.

use std::{env, fmt, path::PathBuf};

use super::{PolicyError, bounded::read_text};

/// Room for a bundle of certificates.
const MAX_FILE_BYTES: usize = 1 << 20;

const PUT_IT_THERE: &str = "give the name of the file or variable that holds the value, not the value";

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
    /// Where it was set, such as `retentiond.toml:3:7`.
    pub place: String,
    pub(super) origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Inline(Secret),
    File(PathBuf),
    Environment(String),
}

impl SecretSource {
    pub fn inline(place: &str, text: &str) -> Self {
        Self { place: place.to_owned(), origin: Origin::Inline(Secret::new(text)) }
    }

    pub fn read(&self) -> Result<Secret, PolicyError> {
        let fail = |problem: String, mend: &str| PolicyError::at_place(&self.place, &problem, mend);
        let secret = match &self.origin {
            Origin::Inline(secret) => secret.clone(),
            Origin::File(path) => {
                let text = read_text(path, MAX_FILE_BYTES).map_err(|error| {
                    match path.to_string_lossy() {
                        // A URI that was given in place of a path holds a password.
                        shown if shown.contains(":/") => fail("this is a URI, not a file".into(), PUT_IT_THERE),
                        shown => {
                            fail(format!("cannot read {shown}: {error}"), "save it as UTF-8, readable by this user")
                        }
                    }
                })?;
                Secret::new(&text.ok_or_else(|| {
                    fail(format!("{} is larger than 1 MiB", path.display()), "name a file that holds only the value")
                })?)
            }
            Origin::Environment(name) => Secret::new(&env::var(name).map_err(|_| {
                // Anything but a usual name may be the secret itself.
                match name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_') {
                    true => fail(format!("the environment variable {name} is not set"), "set it for this process"),
                    false => fail("no environment variable of this name is set".into(), PUT_IT_THERE),
                }
            })?),
        };
        if secret.0.is_empty() {
            return Err(fail("the value is empty".into(), "give it a value, or remove the setting"));
        }
        Ok(secret)
    }
}
