//! The options that each object store takes. It is a closed list, because the library has further settings that
//! would take credentials from the environment, or weaken create-only writes.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::bucket::Provider;
use crate::model::{BareM, parse_duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptionKind {
    Switch,
    /// It becomes part of a host name.
    Label,
    /// It goes into a header, where the library panics on a stray character.
    Word,
    SecretWord,
    SecretBase64,
    /// Also the path of a token: the library quotes it, and the token itself may have been typed there.
    SecretText,
    Text,
    Url,
    Timeout,
    Encryption,
}

type OptionKeys = &'static [(&'static str, OptionKind)];

const COMMON: OptionKeys = &[
    ("endpoint", OptionKind::Url),
    ("allow_http", OptionKind::Switch),
    ("ca_certificate", OptionKind::Text),
    ("timeout", OptionKind::Timeout),
    ("instance_identity", OptionKind::Switch),
];

const S3: OptionKeys = &[
    ("region", OptionKind::Label),
    ("virtual_hosted_style_request", OptionKind::Switch),
    ("access_key_id", OptionKind::SecretWord),
    ("secret_access_key", OptionKind::SecretText),
    ("session_token", OptionKind::SecretWord),
    ("role_arn", OptionKind::Word),
    ("web_identity_token_file", OptionKind::SecretText),
    ("container_credentials_full_uri", OptionKind::Url),
    ("container_authorization_token_file", OptionKind::SecretText),
    ("container_credentials_relative_uri", OptionKind::Word),
    ("metadata_endpoint", OptionKind::Url),
    ("server_side_encryption", OptionKind::Encryption),
    ("sse_kms_key_id", OptionKind::Word),
    ("sse_bucket_key_enabled", OptionKind::Switch),
    ("sse_customer_key_base64", OptionKind::SecretBase64),
];

const AZURE: OptionKeys = &[
    ("account_name", OptionKind::Label),
    ("account_key", OptionKind::SecretBase64),
    ("sas_token", OptionKind::SecretWord),
    ("tenant_id", OptionKind::Word),
    ("client_id", OptionKind::Word),
    ("client_secret", OptionKind::SecretText),
    ("federated_token_file", OptionKind::SecretText),
    ("authority_host", OptionKind::Url),
    ("metadata_endpoint", OptionKind::Url),
    ("encryption_key", OptionKind::SecretBase64),
];

const GOOGLE: OptionKeys = &[("service_account_key", OptionKind::SecretText), ("bearer_token", OptionKind::SecretWord)];

/// One way to sign in. With only part of one, the library would ask the metadata address instead.
pub struct SignIn {
    pub needs: &'static [&'static str],
    pub allows: &'static [&'static str],
}

impl SignIn {
    pub fn uses(&self, name: &str) -> bool {
        self.needs.contains(&name) || self.allows.contains(&name)
    }
}

impl Provider {
    pub fn keys(self) -> impl Iterator<Item = (&'static str, OptionKind)> {
        let own = match self {
            Self::S3 => S3,
            Self::Azure => AZURE,
            Self::Google => GOOGLE,
        };
        COMMON.iter().chain(own).copied()
    }

    /// The most usual comes first.
    pub fn sign_ins(self) -> &'static [SignIn] {
        match self {
            Self::S3 => &[
                SignIn { needs: &["access_key_id", "secret_access_key"], allows: &["session_token"] },
                SignIn { needs: &["role_arn", "web_identity_token_file"], allows: &[] },
                SignIn {
                    needs: &["container_credentials_full_uri", "container_authorization_token_file"],
                    allows: &[],
                },
                SignIn {
                    needs: &["instance_identity"],
                    allows: &["metadata_endpoint", "container_credentials_relative_uri"],
                },
            ],
            Self::Azure => &[
                SignIn { needs: &["account_key"], allows: &[] },
                SignIn { needs: &["sas_token"], allows: &[] },
                SignIn { needs: &["tenant_id", "client_id", "client_secret"], allows: &["authority_host"] },
                SignIn { needs: &["tenant_id", "client_id", "federated_token_file"], allows: &["authority_host"] },
                SignIn { needs: &["instance_identity"], allows: &["client_id", "metadata_endpoint"] },
            ],
            Self::Google => &[
                SignIn { needs: &["service_account_key"], allows: &[] },
                SignIn { needs: &["bearer_token"], allows: &[] },
                SignIn { needs: &["instance_identity"], allows: &[] },
            ],
        }
    }
}

impl OptionKind {
    pub fn is_secret(self) -> bool {
        matches!(self, Self::SecretWord | Self::SecretBase64 | Self::SecretText)
    }

    /// The value as the library takes it, or how to write it.
    pub fn normalise(self, text: &str) -> Result<String, &'static str> {
        let only = |others: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
        let (is_valid, fix) = match self {
            Self::Switch => {
                return text.to_lowercase().parse().map(|on: bool| on.to_string()).map_err(|_| "write true or false");
            }
            Self::Url => {
                let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
                let plain = url.filter(|_| only("-._~:/[]")).map(|url| url.as_str().trim_end_matches('/').to_owned());
                return plain.ok_or("write https://host or https://host:port/path, with no user name and no query");
            }
            Self::Label => (only("-_"), "write only letters, digits and -"),
            Self::Word | Self::SecretWord => {
                (text.chars().all(|c| c.is_ascii_graphic()), "write it on one line, in ASCII with no spaces")
            }
            Self::SecretBase64 => (BASE64_STANDARD.decode(text).is_ok(), "write it in Base64"),
            Self::SecretText | Self::Text => (true, ""),
            Self::Timeout => (parse_timeout(text).is_some(), "write a duration from \"1s\" to \"10m\""),
            Self::Encryption => (
                ["AES256", "aws:kms", "aws:kms:dsse", "sse-c"].contains(&text),
                "write \"AES256\", \"aws:kms\", \"aws:kms:dsse\" or \"sse-c\"",
            ),
        };
        if is_valid { Ok(text.to_owned()) } else { Err(fix) }
    }
}

pub fn parse_timeout(text: &str) -> Option<Duration> {
    parse_duration(text, BareM::Minutes).ok().filter(|timeout| (1..=600).contains(&timeout.as_secs()))
}
