//! Marks the copies that expiring batches replace, so that they do not pass for current once those are pruned.

use std::collections::{HashMap, HashSet};

use super::{
    ArchiveError, BatchId, BatchName, Departures, IdSpan, Identity, Shelf, ShelfSet,
    error::survive,
    shelf_set::Located,
    successors::{MOST_WANTED, Spans, Wanted},
    version::Kinship,
};
use crate::policy::TimeRange;

/// For each batch that stays and has such copies, its departures with them marked.
type Replaced = Vec<(BatchId, Departures)>;

impl Shelf {
    /// It only reads. Batches mostly expire in the order of their export, and then there is nothing to read.
    pub async fn replaced_by(&self, going: &[BatchName]) -> Result<Replaced, ArchiveError> {
        let (gone, newest): (HashSet<BatchId>, _) =
            (going.iter().map(|name| name.id).collect(), going.iter().map(|name| name.id).max());
        let mut staying = self.batches(TimeRange::ALL).await?;
        staying.retain(|name| Some(name.id) < newest && !gone.contains(&name.id));
        let mut spans: HashMap<BatchName, IdSpan> = HashMap::new();
        for name in going.iter().filter(|_| !staying.is_empty()) {
            spans.extend(survive(self.manifest(name).await)?.ok().and_then(|manifest| Some((*name, manifest.ids?))));
        }
        let (mut replaced, mut wanted, mut waiting) = (Vec::new(), Wanted::default(), Vec::new());
        for name in staying.into_iter().filter(|_| !spans.is_empty()) {
            let Ok(manifest) = survive(self.manifest(&name).await)? else { continue };
            let Some(ids) = manifest.ids.filter(|_| manifest.origin.written_for.is_some()) else { continue };
            let later = spans.iter().filter(|(other, span)| other.id > name.id && span.overlaps(ids));
            let later: HashSet<Located> = later.map(|(other, _)| Located { shelf: 0, name: *other }).collect();
            if later.is_empty() {
                continue;
            }
            let Ok(departures) = self.departures(&manifest, &[]).await? else { continue };
            if departures.were_all_deleted_at_once(name.id) {
                continue;
            }
            let Ok(batch) = survive(self.read(&name).await)? else { continue };
            batch.entries().for_each(|entry| wanted.add(&entry, name.id));
            wanted.look_in(later);
            waiting.push((name, departures));
            if wanted.len() >= MOST_WANTED {
                replaced.extend(self.mark(std::mem::take(&mut wanted), std::mem::take(&mut waiting)).await?);
            }
        }
        replaced.extend(self.mark(wanted, waiting).await?);
        Ok(replaced)
    }

    async fn mark(&self, wanted: Wanted, waiting: Vec<(BatchName, Departures)>) -> Result<Replaced, ArchiveError> {
        let later = wanted.find(&ShelfSet::of(std::slice::from_ref(self)), &mut Spans::default()).await?;
        let mut replaced = Vec::new();
        for (name, departures) in waiting.into_iter().filter(|_| !later.is_empty()) {
            let batch = self.read(&name).await?;
            let found = batch.entries().filter(|entry| {
                later.kinship(entry, name.id, departures.fate(entry.time, || entry.identity())) == Kinship::SameDocument
            });
            let found: Vec<Identity> = found.map(|entry| entry.identity()).collect();
            replaced.extend((!found.is_empty()).then(|| (name.id, departures.with_replaced(found))));
        }
        Ok(replaced)
    }
}
