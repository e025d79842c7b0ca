//! Copies of the legal holds, at the archive's root. They show when the control database has lost one.

use serde::{Serialize, de::DeserializeOwned};

use super::{MAX_SEALED_BYTES, Store};
use crate::{
    archive::format::{Damage, Result},
    model::Moment,
};

const FOLDER: &str = "_holds";

/// The file's name says which hold it is, so that a listing is enough to check them all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HoldCopy {
    pub key: String,
    pub placed_at: Moment,
    /// It rises as the hold follows renames.
    pub revision: usize,
}

impl HoldCopy {
    pub fn path(&self) -> String {
        format!("{FOLDER}/{}_{}_{}", self.key, self.placed_at.millis(), self.revision)
    }

    fn from_file(file: &str) -> Option<Self> {
        let [key, millis, revision] = *file.split('_').collect::<Vec<_>>() else { return None };
        let (placed_at, revision) = (Moment::from_millis(millis.parse().ok()?), revision.parse().ok()?);
        hex::decode(key).is_ok().then(|| Self { key: key.to_owned(), placed_at, revision })
    }
}

impl Store {
    pub async fn hold_copies(&self) -> Result<Vec<HoldCopy>> {
        Ok(self.entries(FOLDER).await?.files.iter().filter_map(|file| HoldCopy::from_file(file)).collect())
    }

    pub async fn read_hold<T: DeserializeOwned>(&self, copy: &HoldCopy) -> Result<T> {
        let path = copy.path();
        let bytes = self.get(&path, MAX_SEALED_BYTES).await?.ok_or_else(|| Damage::new(&path, "is missing"))?;
        self.unseal(&path, &bytes)?.sealed.parse(&path)
    }

    pub async fn write_hold<T: Serialize>(&self, copy: &HoldCopy, hold: &T) -> Result<()> {
        self.replace_sealed(&copy.path(), hold).await
    }

    pub async fn remove_hold(&self, copy: &HoldCopy) -> Result<()> {
        self.remove(&copy.path()).await
    }
}
