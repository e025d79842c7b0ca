//! Which collections have written to a folder. It is named after a namespace, and collections come and go under one.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::{ArchiveError, Shelf, error::survive, shelf::READS_AT_ONCE};
use crate::policy::TimeRange;

impl Shelf {
    /// Their UUIDs, also of those whose batches are gone if `_owner` or the index still knows them. `None` if there
    /// never was a folder.
    pub async fn collections(&self) -> Result<Option<BTreeSet<String>>, ArchiveError> {
        let owner = survive(self.owner().await)?.ok().flatten();
        if owner.is_none() && !self.is_stocked().await? {
            return Ok(None);
        }
        let (last, earlier) = owner.map(|owner| (owner.collection_uuid, owner.earlier_uuids)).unzip();
        let mut uuids = BTreeSet::from_iter(last);
        if let Some(earlier) = earlier.flatten() {
            uuids.extend(earlier);
            return Ok(Some(uuids));
        }
        uuids.extend(self.lost_batches(TimeRange::ALL).await?.into_iter().filter_map(|lost| lost.collection_uuid));
        let names = self.batches(TimeRange::ALL).await?;
        let mut manifests = stream::iter(&names).map(|name| self.manifest(name)).buffered(READS_AT_ONCE);
        while let Some(manifest) = manifests.next().await {
            uuids.extend(survive(manifest)?.map(|manifest| manifest.origin.scheme.collection_uuid.to_string()));
        }
        Ok(Some(uuids))
    }
}
