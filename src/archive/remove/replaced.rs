//! Finds the copies that expiring batches replace, so that they do not pass for current once those are pruned.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    archive::{
        format::{BatchName, Departures, IdSpan, Identity, Kinship, Result, survive},
        read::{ArchiveSet, Located, MOST_WANTED, WantedCopies},
        store::{CollectionArchive, READS_AT_ONCE},
    },
    model::TimeRange,
};

/// Copies in a batch that stays.
pub struct Replaced {
    pub archive: CollectionArchive,
    pub batch: BatchName,
    pub copies: Vec<Identity>,
}

/// A batch that stays, with those that go and may hold later versions of its documents.
struct Exposed {
    batch: Located,
    departures: Departures,
    later: HashSet<Located>,
}

impl ArchiveSet {
    /// `going` lie on the first archive. Batches mostly expire in the order of their export, and then it reads none.
    pub async fn replaced_by(&self, going: &[BatchName]) -> Result<Vec<Replaced>> {
        let gone: HashSet<_> = going.iter().map(|name| name.id).collect();
        let (Some(newest), Some(first)) = (gone.iter().max(), self.archives.first()) else { return Ok(Vec::new()) };
        let mut staying = Vec::new();
        // The lease of one name covers no other.
        for (archive, one) in self.archives.iter().enumerate().filter(|(_, one)| one.namespace == first.namespace) {
            let names = one.batches(TimeRange::ALL).await?;
            let older = names.into_iter().filter(|name| name.id < *newest && !gone.contains(&name.id));
            staying.extend(older.map(|name| Located { archive, name }));
        }
        let mut spans: HashMap<BatchName, IdSpan> = HashMap::new();
        for name in if staying.is_empty() { &[] } else { going } {
            spans.extend(first.sound_manifest(name).await?.and_then(|manifest| Some((*name, manifest.ids?))));
        }
        let checks: Vec<_> =
            staying.into_iter().filter(|_| !spans.is_empty()).map(|one| self.exposed(one, &spans)).collect();
        let mut checks = stream::iter(checks).buffered(READS_AT_ONCE);
        let (mut replaced, mut wanted, mut waiting) = (Vec::new(), WantedCopies::default(), Vec::new());
        while let Some(exposed) = checks.try_next().await? {
            let Some(Exposed { batch: one, departures, later }) = exposed else { continue };
            let Ok(batch) = survive(self.archives[one.archive].read(&one.name).await)? else { continue };
            batch.entries().for_each(|entry| wanted.add(&entry, one.name.id));
            wanted.batches.extend(later);
            waiting.push((one, departures));
            if wanted.len() >= MOST_WANTED {
                replaced.extend(self.replaced_among(std::mem::take(&mut wanted), std::mem::take(&mut waiting)).await?);
            }
        }
        replaced.extend(self.replaced_among(wanted, waiting).await?);
        Ok(replaced)
    }

    async fn exposed(&self, batch: Located, going: &HashMap<BatchName, IdSpan>) -> Result<Option<Exposed>> {
        let (archive, name) = (&self.archives[batch.archive], &batch.name);
        let Some(manifest) = archive.sound_manifest(name).await? else { return Ok(None) };
        let Some(ids) = manifest.ids.filter(|_| manifest.origin.written_for.is_some()) else { return Ok(None) };
        // A shared child's copy stays that of its own parent, whatever becomes of the copies for others.
        if manifest.origin.scheme.dated_by_parent {
            return Ok(None);
        }
        let Ok(departures) = archive.departures(&manifest, &[]).await? else { return Ok(None) };
        let may_replace =
            |other: &BatchName| other.range.overlaps(name.range) || departures.may_outlive(name, other.id);
        let later = going.iter().filter(|(other, span)| other.id > name.id && span.overlaps(ids) && may_replace(other));
        let later: HashSet<Located> = later.map(|(other, _)| Located { archive: 0, name: *other }).collect();
        Ok((!later.is_empty()).then_some(Exposed { batch, departures, later }))
    }

    async fn replaced_among(&self, wanted: WantedCopies, waiting: Vec<(Located, Departures)>) -> Result<Vec<Replaced>> {
        let later = wanted.find(self).await?;
        let mut replaced = Vec::new();
        for (Located { archive, name }, departures) in if later.is_empty() { Vec::new() } else { waiting } {
            let (archive, batch) = (self.archives[archive].clone(), self.archives[archive].read(&name).await?);
            let found =
                batch.entries().filter(|entry| later.kinship(entry, name.id, &departures) == Kinship::SameDocument);
            let copies: Vec<Identity> = found.map(|entry| entry.identity()).collect();
            replaced.extend((!copies.is_empty()).then_some(Replaced { archive, batch: name, copies }));
        }
        Ok(replaced)
    }
}
