//! Encrypts and signs, in place, what was archived before the archive had its keys.

use serde::Serialize;

use crate::{
    archive::{
        format::{Authenticity, Batch, BatchName, Damage, KeyFilter, Manifest, Result, survive},
        store::{CollectionArchive, IndexEntry, Store, compute},
    },
    model::TimeRange,
};

/// The files that lack what the archive's keys would give them.
#[derive(Default, Serialize)]
pub struct Unprotected {
    /// Plain, or encrypted to other keys than the present ones.
    pub unencrypted: u64,
    pub unsigned: u64,
    pub signed_with_another_key: u64,
    /// These are left as they are.
    pub problems: Vec<Damage>,
}

impl Store {
    /// A hold's condition has values of documents.
    pub async fn protect_holds(&self) -> Result<()> {
        for hold in self.hold_copies().await? {
            self.write_hold(&hold, &self.read_hold::<serde_json::Value>(&hold).await?).await?;
        }
        Ok(())
    }
}

impl CollectionArchive {
    /// The batches, and the paths of the other files that can be encrypted and signed.
    pub async fn protectable(&self) -> Result<(Vec<BatchName>, Vec<String>)> {
        let paths = self.bookkeeping().await?.into_iter().filter(|path| !self.is_marker(path)).collect();
        Ok((self.batches(TimeRange::ALL).await?, paths))
    }

    /// Counts the file in `report`, and with `is_real` writes it again. Gives whether it lacked anything.
    pub async fn protect_file(&self, path: &str, is_real: bool, report: &mut Unprotected) -> Result<bool> {
        let read = survive(self.read_file(path).await)?.map_err(|damage| report.problems.push(damage));
        let Some(file) = read.ok().flatten() else { return Ok(false) };
        let authenticity = self.store.authenticity(path, &file.sealed)?;
        if let Some(altered) = authenticity.filter(|found| *found == Authenticity::Altered) {
            report.problems.extend(altered.damage(path));
            return Ok(false);
        }
        report.unencrypted += u64::from(!file.has_present_keys);
        report.unsigned += u64::from(authenticity == Some(Authenticity::Unsigned));
        report.signed_with_another_key += u64::from(authenticity == Some(Authenticity::OtherKey));
        let is_lacking = !file.has_present_keys || authenticity.is_some_and(|found| found != Authenticity::Signed);
        if is_lacking && is_real {
            self.store.replace(path, self.store.stored_form(path, self.store.signed(path, file.sealed)?)?).await?;
            self.read_file(path).await?;
        }
        Ok(is_lacking)
    }

    /// The same for a batch, which is verified first. The caller holds the collection's lease.
    pub async fn protect_batch(&self, name: &BatchName, is_real: bool, report: &mut Unprotected) -> Result<()> {
        let protecting = async {
            let (manifest, manifest_path) = (self.manifest(name).await?, self.manifest_path(name));
            let path = self.data_path(&manifest);
            let is_plain = self.store.encrypts() && self.exists(&path).await?;
            let mut found = Unprotected::default();
            let is_lacking = self.protect_file(&manifest_path, false, &mut found).await?;
            found.problems.pop().map_or(Ok(()), Err)?;
            // The manifest comes last, so its keys are those of its data file.
            let lacks_keys = is_plain || found.unencrypted > 0;
            if is_real && (is_plain || is_lacking) {
                self.protect_data(manifest, is_plain, lacks_keys).await?;
            }
            report.unencrypted += u64::from(lacks_keys);
            self.protect_file(&manifest_path, is_real, report).await.map(drop)
        };
        let protected = survive(protecting.await)?;
        report.problems.extend(protected.err());
        Ok(())
    }

    /// The plain file goes only once the encrypted one has been read back.
    async fn protect_data(&self, manifest: Manifest, is_plain: bool, lacks_keys: bool) -> Result<()> {
        let (name, path, entry) = (manifest.name(), self.data_path(&manifest), IndexEntry::of(&manifest));
        let file = match is_plain {
            true => self.read_data_as(&path, manifest.size, false).await?,
            false => self.read_data(&path, manifest.size).await?,
        };
        let file = file.ok_or_else(|| Damage::new(&path, "is missing"))?;
        let filter = compute({
            let (path, file, paths) = (path.clone(), file.clone(), self.keyed_paths());
            move || {
                let batch = Batch::decode(manifest, path, &file)?;
                batch.check_content().map(|()| KeyFilter::of(&batch.manifest.origin, &paths, batch.documents()))
            }
        });
        self.set_key_filter(&name, Some(filter.await??)).await?;
        self.store.replace_sealed(&self.entry_path(&name), &entry).await?;
        if is_plain {
            self.put_data(&path, file).await?;
            self.store.remove(&path).await?;
        } else if lacks_keys {
            self.encrypt_again(&path, file).await?;
        }
        Ok(())
    }
}
