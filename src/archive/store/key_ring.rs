//! The keys of one archive.

use std::sync::{Arc, OnceLock, atomic::AtomicBool};

use crate::{
    archive::format::{AgeKeys, PrivateKey},
    policy::{ArchiveConfig, PolicyError, SecretSource},
};

pub(super) struct KeyRing {
    pub age: Option<Arc<AgeKeys>>,
    /// Read when first needed, so that a reader can do without it.
    signing: Option<(SecretSource, OnceLock<Result<PrivateKey, PolicyError>>)>,
    /// Of the last data file that was found. The next is looked for under the same kind of name first.
    pub was_encrypted: AtomicBool,
}

impl KeyRing {
    pub fn of(config: &ArchiveConfig) -> Result<Self, PolicyError> {
        let age = config.encryption.as_ref().map(AgeKeys::read).transpose()?.map(Arc::new);
        let signing = config.signing_key.clone().map(|source| (source, OnceLock::new()));
        Ok(Self { was_encrypted: age.is_some().into(), age, signing })
    }

    pub fn signing_key(&self) -> Result<Option<&PrivateKey>, PolicyError> {
        let key = self.signing.as_ref().map(|(source, key)| key.get_or_init(|| PrivateKey::read(source)).as_ref());
        key.transpose().map_err(Clone::clone)
    }
}
