//! Encrypts and signs what goes into a store, and decrypts what comes out. What lies above deals in plain files, under
//! their plain names.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;
use serde::Serialize;

use super::{CollectionArchive, Store, compute};
use crate::archive::format::{
    AGE_SUFFIX, AgeKeys, ArchiveError, Authenticity, Damage, MAX_MANIFEST_BYTES, PrivateKey, PublicKey, Result, Sealed,
    StoredFile, encrypted_size_limit,
};

pub const MAX_SEALED_BYTES: u64 = MAX_MANIFEST_BYTES / 2 * 3;

/// The name under which a data file is stored.
pub fn stored_name(path: &str, is_encrypted: bool) -> String {
    format!("{path}{}", if is_encrypted { AGE_SUFFIX } else { "" })
}

impl Store {
    pub fn encrypts(&self) -> bool {
        self.keys.age.is_some()
    }

    pub(super) fn recipients(&self) -> Vec<String> {
        self.keys.age.as_ref().map(|age| age.public_keys.clone()).unwrap_or_default()
    }

    /// That of its signing key.
    pub fn public_key(&self) -> Result<Option<PublicKey>> {
        Ok(self.keys.signing_key()?.map(PrivateKey::public))
    }

    /// `None` if it has no signing key.
    pub(in crate::archive) fn authenticity(&self, path: &str, file: &Sealed) -> Result<Option<Authenticity>> {
        Ok(self.public_key()?.map(|key| file.authenticity(path, &[key])))
    }

    pub(in crate::archive) fn signed(&self, path: &str, sealed: Sealed) -> Result<Sealed> {
        Ok(match self.keys.signing_key()? {
            Some(key) if self.signs => key.sign(path, sealed),
            _ => sealed,
        })
    }

    /// It leaves the signature as it is.
    pub(in crate::archive) fn stored_form(&self, path: &str, sealed: Sealed) -> Result<Bytes> {
        let stored = match &self.keys.age {
            Some(age) => age.enclose(path, sealed)?,
            None => sealed,
        };
        Ok(stored.into_bytes().into())
    }

    pub(in crate::archive) fn seal(&self, path: &str, content: &impl Serialize) -> Result<Bytes> {
        self.stored_form(path, self.signed(path, Sealed::of(path, content)?)?)
    }

    pub(in crate::archive) async fn replace_sealed(&self, path: &str, content: &impl Serialize) -> Result<()> {
        self.replace(path, self.seal(path, content)?).await
    }

    pub(in crate::archive) fn unseal(&self, path: &str, bytes: &[u8]) -> Result<StoredFile> {
        let sealed = Sealed::read(path, bytes)?;
        let Some(enclosed) = sealed.enclosed(path)? else {
            return Ok(StoredFile { sealed, has_present_keys: !self.encrypts() });
        };
        let wrong_key = || ArchiveError::WrongKey { archive: self.name().to_owned(), path: path.to_owned() };
        let plain = self.age()?.decrypt(path, &enclosed)?.ok_or_else(wrong_key)?;
        Ok(StoredFile { has_present_keys: self.age()?.are_those_of(&sealed), sealed: Sealed::read(path, &plain)? })
    }

    fn age(&self) -> Result<Arc<AgeKeys>> {
        self.keys.age.clone().ok_or_else(|| ArchiveError::NoKey { archive: self.name().to_owned() })
    }

    /// The name and the bytes under which a data file is stored.
    pub(in crate::archive) async fn stored_data(&self, path: &str, file: Bytes) -> Result<(String, Bytes)> {
        let Some(age) = self.keys.age.clone() else { return Ok((path.to_owned(), file)) };
        let path = stored_name(path, true);
        compute(move || Ok(age.encrypt(&path, &file).map(|encrypted| (path, encrypted.into()))?)).await?
    }
}

impl CollectionArchive {
    pub(in crate::archive) async fn read_file(&self, path: &str) -> Result<Option<StoredFile>> {
        self.get(path, MAX_SEALED_BYTES).await?.map(|bytes| self.store.unseal(path, &bytes)).transpose()
    }

    /// A data file in its plain form, in which it has `size` bytes.
    pub(in crate::archive) async fn read_data(&self, path: &str, size: u64) -> Result<Option<Bytes>> {
        let likely = self.store.keys.was_encrypted.load(Relaxed);
        for is_encrypted in [likely, !likely] {
            if let Some(file) = self.read_data_as(path, size, is_encrypted).await? {
                self.store.keys.was_encrypted.store(is_encrypted, Relaxed);
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    pub(in crate::archive) async fn read_data_as(
        &self,
        path: &str,
        size: u64,
        is_encrypted: bool,
    ) -> Result<Option<Bytes>> {
        if !is_encrypted {
            return self.get(path, size).await;
        }
        let path = stored_name(path, true);
        let Some(file) = self.get(&path, encrypted_size_limit(size)).await? else { return Ok(None) };
        let age = self.store.age()?;
        // Its manifest was written to the same keys, and has been opened.
        let plain = compute(move || {
            age.decrypt(&path, &file)?.ok_or_else(|| Damage::new(&path, "does not decrypt with its manifest's key"))
        });
        Ok(Some(plain.await??.into()))
    }

    /// Encrypts a data file to the present keys, in place. If it then reads back differently, the old one is put back.
    pub(in crate::archive) async fn encrypt_again(&self, path: &str, file: Bytes) -> Result<()> {
        let (size, (stored_path, stored)) = (file.len() as u64, self.store.stored_data(path, file.clone()).await?);
        let old = self.get(&stored_path, encrypted_size_limit(size)).await?;
        let old = old.ok_or_else(|| Damage::new(&stored_path, "is missing"))?;
        if self.store.age()?.decrypt(&stored_path, &stored)?.as_deref() == Some(&file[..]) {
            self.store.replace(&stored_path, stored).await?;
            if self.read_data_as(path, size, true).await.is_ok_and(|found| found == Some(file)) {
                return Ok(());
            }
            self.store.replace(&stored_path, old).await?;
        }
        Err(Damage::new(&stored_path, "was read back differently under the new keys, and keeps the old ones").into())
    }

    /// A view for rewriting the file at `path`. It signs only if that file is signed, or it would vouch for whatever
    /// someone else has put there.
    pub(in crate::archive) async fn for_rewriting(&self, path: &str) -> Result<Self> {
        let mut view = self.clone();
        if self.store.public_key()?.is_some() {
            let found = self.read_file(path).await?.map(|file| self.store.authenticity(path, &file.sealed));
            view.store.signs = found.transpose()?.flatten() == Some(Authenticity::Signed);
        }
        Ok(view)
    }
}
