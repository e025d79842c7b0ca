//! The files that record which archived documents have left MongoDB.

use itertools::Itertools;

use super::CollectionArchive;
use crate::{
    archive::format::{
        BatchId, BatchName, Damage, Deleting, Departures, Entry, Identity, Manifest, Result, Scheme, Sighting,
        Unsettled, survive,
    },
    model::{Moment, TimeRange},
};

const DEPARTURES_FOLDER: &str = "_departures";
/// Has an empty file for each batch some of whose documents may still be in MongoDB.
const LIVE_FOLDER: &str = "_live";
/// Has a file for each round of deletion that has not yet recorded what it left behind.
const DELETING_FOLDER: &str = "_deleting";

fn file_of(batch: BatchId) -> String {
    format!("{DEPARTURES_FOLDER}/{batch}")
}

impl CollectionArchive {
    /// `unfinished` are from [`Self::unfinished_deletions`].
    pub async fn departures(&self, manifest: &Manifest, unfinished: &[Deleting]) -> Result<Result<Departures, Damage>> {
        let is_tracked = manifest.origin.written_for.is_some() && manifest.buckets.is_empty();
        let recorded = if is_tracked { self.recorded_departures(manifest.batch).await? } else { Ok(None) };
        Ok(recorded.map(|recorded| recorded.unwrap_or_else(|| Departures::presumed(manifest, unfinished))))
    }

    pub async fn recorded_departures(&self, batch: BatchId) -> Result<Result<Option<Departures>, Damage>> {
        survive(self.read_sealed(&self.path(&file_of(batch))).await)
    }

    pub async fn record_departures(&self, batch: BatchId, departures: &Departures) -> Result<()> {
        self.replace_sealed(&file_of(batch), departures).await
    }

    pub async fn remove_departures(&self, name: &BatchName) -> Result<()> {
        self.store.remove(&self.path(&file_of(name.id))).await?;
        self.note_none_live(name).await
    }

    /// A damaged record is left as it is, and goes on failing every search.
    pub async fn note_replaced(&self, name: &BatchName, copies: &[Identity]) -> Result<()> {
        let Some(manifest) = self.sound_manifest(name).await? else { return Ok(()) };
        let unfinished = self.unfinished_deletions().await?;
        let Ok(mut departures) = self.departures(&manifest, &unfinished).await? else { return Ok(()) };
        departures.replaced.extend(copies);
        self.record_departures(name.id, &departures).await
    }

    fn live_path(&self, name: &BatchName) -> String {
        self.path(&format!("{LIVE_FOLDER}/{}", BatchName { revision: 0, ..*name }.stem()))
    }

    pub async fn note_some_live(&self, name: &BatchName) -> Result<()> {
        self.store.replace(&self.live_path(name), bytes::Bytes::new()).await
    }

    pub async fn note_none_live(&self, name: &BatchName) -> Result<()> {
        self.store.remove(&self.live_path(name)).await
    }

    /// Oldest first, each under its first revision.
    pub async fn live_batches(&self) -> Result<Vec<BatchName>> {
        Ok(self.marked_in(&self.path(LIVE_FOLDER)).await?.into_iter().sorted_by_key(|name| name.id).collect())
    }

    /// Erased copies leave not even a digest of their `_id`.
    pub(in crate::archive) async fn forget_departures(&self, batch: BatchId, erased: &[Identity]) -> Result<()> {
        let Ok(Some(mut departures)) = self.recorded_departures(batch).await? else { return Ok(()) };
        if departures.forget(erased) { self.record_departures(batch, &departures).await } else { Ok(()) }
    }

    /// Those before `end`, with the scheme that their identities follow.
    pub async fn unsettled(
        &self,
        name: &BatchName,
        departures: &Departures,
        end: Moment,
    ) -> Result<(Scheme, Vec<Unsettled>)> {
        let batch = self.read(name).await?;
        let scheme = batch.manifest.origin.scheme.clone();
        let unsettled =
            batch.entries().filter(|entry| entry.time < end).filter_map(|Entry { document, time, .. }| {
                let identity = scheme.identity_of(document, time);
                let id = [(bson::cstr!("_id"), document.get("_id").ok()??)].into_iter().collect();
                let sighting = departures.sighting(time, || identity);
                let (was_edited, place) = (sighting == Sighting::Edited, scheme.place_of(document, &scheme.shard_key));
                (!sighting.is_settled()).then_some(Unsettled { identity, time, was_edited, place, id })
            });
        let unsettled = unsettled.collect();
        Ok((scheme, unsettled))
    }

    pub async fn begin_deleting(&self, round: &Deleting) -> Result<()> {
        self.replace_sealed(&format!("{DELETING_FOLDER}/{}", round.first), round).await
    }

    pub async fn end_deleting(&self, round: &Deleting) -> Result<()> {
        self.store.remove(&self.path(&format!("{DELETING_FOLDER}/{}", round.first))).await
    }

    pub async fn unfinished_deletions(&self) -> Result<Vec<Deleting>> {
        let files = self.read_folder(&self.path(DELETING_FOLDER)).await?;
        let rounds = files.into_iter().filter_map(|(file, round)| {
            let first = BatchId::parse(&file)?;
            // The name alone is enough, at the price of checking more batches.
            Some(round.unwrap_or(Deleting { first, range: TimeRange::ALL, started_at: first.leased_at() }))
        });
        Ok(rounds.collect())
    }
}
