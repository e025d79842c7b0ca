//! What an unfinished erase is after. Once a matching version is gone, a second run could not otherwise find the
//! versions that never matched.

use std::collections::HashSet;

use bson::RawDocument;
use serde::{Deserialize, Serialize};

use super::CollectionArchive;
use crate::{
    archive::format::{BatchId, Digest, DocumentVersion, Fate, Identity, Result, Scheme},
    model::{Matcher, Moment},
};

pub const LEADS_FILE: &str = "_erasing";
/// Keeps each file within the limits of a manifest.
const LEADS_PER_FILE: usize = 25_000;

/// It holds digests and times, and nothing else of a document.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Leads {
    /// As format version 1 recorded them.
    pub identities: HashSet<Identity>,
    #[serde(default)]
    pub copies: Vec<Lead>,
    /// To copies that may be of other documents. Each has a salted digest of the one filter that goes on naming them.
    #[serde(default)]
    pub doubts: Vec<(Lead, String)>,
}

/// A copy's key, batch, time, place and fate.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lead(pub Identity, BatchId, Moment, Identity, Fate);

impl Lead {
    /// It leads to no copy in a batch after `newest`, whose `_id` may have been used again.
    pub fn new(key: Identity, version: DocumentVersion, newest: BatchId) -> Self {
        let fate = if version.fate == Fate::Live { Fate::Gone(newest) } else { version.fate };
        Self(key, version.batch, version.time, version.place, fate)
    }

    /// To the document itself as it is in MongoDB, which is later than all its copies.
    pub fn from_live(scheme: &Scheme, document: &RawDocument, now: Moment) -> Self {
        let (place, batch) = (scheme.place_of(document, &scheme.shard_key), BatchId::at(now));
        Self(scheme.key_of(document), batch, scheme.time_of(document), place, Fate::Gone(batch))
    }

    pub fn mark_of(self, subject: &Matcher) -> String {
        Digest::of(format!("{:x} {}", self.0.0, subject.filter.canonical()).as_bytes()).hex()
    }

    pub fn version(self) -> DocumentVersion {
        DocumentVersion { batch: self.1, time: self.2, place: self.3, fate: self.4, was_moved: false }
    }
}

fn file(part: usize) -> String {
    if part == 0 { LEADS_FILE.to_owned() } else { format!("{LEADS_FILE}-{part}") }
}

impl CollectionArchive {
    pub(in crate::archive) async fn leads(&self) -> Result<Vec<Leads>> {
        let mut parts = Vec::new();
        while let Some(part) = self.read_sealed(&self.path(&file(parts.len()))).await? {
            parts.push(part);
        }
        Ok(parts)
    }

    pub async fn note_leads(&self, Leads { identities, copies, doubts }: &Leads) -> Result<()> {
        let (mut parts, before) = (Vec::new(), self.leads().await?.len());
        parts.extend((!identities.is_empty()).then(|| Leads { identities: identities.clone(), ..Leads::default() }));
        parts.extend(copies.chunks(LEADS_PER_FILE).map(|part| Leads { copies: part.to_vec(), ..Leads::default() }));
        parts.extend(doubts.chunks(LEADS_PER_FILE).map(|part| Leads { doubts: part.to_vec(), ..Leads::default() }));
        for (position, part) in parts.iter().enumerate() {
            self.replace_sealed(&file(position), part).await?;
        }
        for position in (parts.len()..before).rev() {
            self.store.remove(&self.path(&file(position))).await?;
        }
        Ok(())
    }
}
