//! The options that each object store takes. It is a closed list, because the library has further settings that
//! would take credentials from the environment, or weaken create-only writes.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    Provider,
    duration::{BareM, parse_duration},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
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

type Keys = &'static [(&'static str, Kind)];

const COMMON: Keys = &[
    ("endpoint", Kind::Url),
    ("allow_http", Kind::Switch),
    ("ca_certificate", Kind::Text),
    ("timeout", Kind::Timeout),
    ("instance_identity", Kind::Switch),
];

const S3: Keys = &[
    ("region", Kind::Label),
    ("virtual_hosted_style_request", Kind::Switch),
    ("access_key_id", Kind::SecretWord),
    ("secret_access_key", Kind::SecretText),
    ("session_token", Kind::SecretWord),
    ("role_arn", Kind::Word),
    ("web_identity_token_file", Kind::SecretText),
    ("container_credentials_full_uri", Kind::Url),
    ("container_authorization_token_file", Kind::SecretText),
    ("container_credentials_relative_uri", Kind::Word),
    ("metadata_endpoint", Kind::Url),
    ("server_side_encryption", Kind::Encryption),
    ("sse_kms_key_id", Kind::Word),
    ("sse_bucket_key_enabled", Kind::Switch),
    ("sse_customer_key_base64", Kind::SecretBase64),
];

const AZURE: Keys = &[
    ("account_name", Kind::Label),
    ("account_key", Kind::SecretBase64),
    ("sas_token", Kind::SecretWord),
    ("tenant_id", Kind::Word),
    ("client_id", Kind::Word),
    ("client_secret", Kind::SecretText),
    ("federated_token_file", Kind::SecretText),
    ("authority_host", Kind::Url),
    ("metadata_endpoint", Kind::Url),
    ("encryption_key", Kind::SecretBase64),
];

const GOOGLE: Keys = &[("service_account_key", Kind::SecretText), ("bearer_token", Kind::SecretWord)];

/// One way to sign in. With only part of one, the library would ask the metadata address instead.
pub(super) struct SignIn {
    pub needs: &'static [&'static str],
    pub allows: &'static [&'static str],
}

impl SignIn {
    pub fn uses(&self, name: &str) -> bool {
        self.needs.contains(&name) || self.allows.contains(&name)
    }
}

impl Provider {
    pub(super) fn keys(self) -> impl Iterator<Item = (&'static str, Kind)> {
        let own = match self {
            Self::S3 => S3,
            Self::Azure => AZURE,
            Self::Google => GOOGLE,
        };
        COMMON.iter().chain(own).copied()
    }

    /// The most usual comes first.
    pub(super) fn sign_ins(self) -> &'static [SignIn] {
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

impl Kind {
    pub fn is_secret(self) -> bool {
        matches!(self, Self::SecretWord | Self::SecretBase64 | Self::SecretText)
    }

    /// The value as the library takes it, or the mend.
    pub fn normalise(self, text: &str) -> Result<String, &'static str> {
        let only = |others: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
        let (is_valid, mend) = match self {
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
        if is_valid { Ok(text.to_owned()) } else { Err(mend) }
    }
}

pub(super) fn parse_timeout(text: &str) -> Option<Duration> {
    parse_duration(text, BareM::Minutes).ok().filter(|timeout| (1..=600).contains(&timeout.as_secs()))
}
