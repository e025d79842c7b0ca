//! Where in an object store an archive lies.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    S3,
    Azure,
    Google,
}

impl Provider {
    pub const ALL: [Self; 3] = [Self::S3, Self::Azure, Self::Google];

    pub fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Azure => "az",
            Self::Google => "gs",
        }
    }
}

/// It holds no secret, and does not change with the credentials: the control database files its records under it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreBucket {
    pub provider: Provider,
    pub name: String,
    /// Empty, or with a slash at the end.
    pub prefix: String,
    /// The endpoint or account within which the name is unique.
    pub service: Option<String>,
}

impl StoreBucket {
    /// Reads `bucket/some/folder`.
    pub fn parse(provider: Provider, text: &str) -> Option<Self> {
        let mut parts = text.trim_end_matches('/').split('/');
        let name = parts.next()?;
        let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let is_folder = |part: &str| {
            !["", ".", ".."].contains(&part) && !part.contains(|c: char| c.is_control() || "?#@\\".contains(c))
        };
        (is_name && parts.clone().all(is_folder)).then(|| Self {
            provider,
            name: name.to_owned(),
            prefix: parts.flat_map(|part| [part, "/"]).collect(),
            service: None,
        })
    }
}

impl fmt::Display for StoreBucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}", self.provider.scheme(), self.name, self.prefix)?;
        self.service.iter().try_for_each(|service| write!(f, " at {service}"))
    }
}
