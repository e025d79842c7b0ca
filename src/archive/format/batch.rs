//! A batch that was read from the store, and its checks against the manifest.

use std::iter::{repeat, repeat_n};

use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;
use itertools::Itertools;

use super::{
    BatchId, Bucket, Damage, Departures, Digest, DocumentVersion, Identity, Manifest, Record, Scheme, documents_in,
    set_digest,
    structure::{MAX_LEVELS, Structure, is_too_deep},
};
use crate::model::{Moment, TimeRange};

pub struct Batch {
    pub manifest: Manifest,
    path: String,
    raw: Bytes,
}

/// One document or measurement of a batch.
pub struct Entry<'a> {
    scheme: &'a Scheme,
    pub time: Moment,
    pub document: &'a RawDocument,
    pub bytes: Bytes,
    pub bucket: Option<Bucket>,
}

impl Entry<'_> {
    /// What a later version of it, or of its bucket, has too.
    pub fn key(&self) -> Identity {
        self.bucket.map_or_else(|| self.scheme.key_of(self.document), |bucket| self.scheme.bucket_identity(bucket))
    }

    /// The same for a measurement itself, which is told apart by its ObjectId, or else by its bucket and its values.
    pub fn own_key(&self) -> Identity {
        let Some(bucket) = self.bucket else { return self.key() };
        if self.document.get_object_id("_id").is_ok() {
            return self.scheme.identity_by(self.document, self.time, &[]);
        }
        let fields = self.document.iter().map_while(Result::ok);
        let values = fields.filter(|(name, _)| Some(name.as_str()) != self.scheme.meta_field.as_deref());
        let content: RawDocumentBuf = values.sorted_by_key(|(name, _)| name.as_str()).collect();
        Identity(Digest::of_parts(&[&self.scheme.bucket_identity(bucket).0.to_le_bytes(), content.as_bytes()]).short())
    }

    pub fn identity(&self) -> Identity {
        self.scheme.identity_of(self.document, self.time)
    }

    /// `shard_key` is the one that it is compared under. The batch's own counts unless that one refines it, since two
    /// documents might pass for one under any other.
    pub fn version(&self, batch: BatchId, departures: &Departures, shard_key: &[String]) -> DocumentVersion {
        let own = &self.scheme.shard_key;
        let place = match self.bucket {
            Some(_) => self.key(),
            None => self.scheme.place_of(self.document, if shard_key.starts_with(own) { shard_key } else { own }),
        };
        let was_moved = departures.was_moved(|| self.identity());
        let fate = departures.fate(self.time, || self.identity());
        DocumentVersion { batch, time: self.time, place, fate, was_moved }
    }
}

impl Batch {
    /// Checks the file's hash and size, that it decodes, and the number and depth of its documents. The manifest must
    /// be within the limits.
    pub(in crate::archive) fn decode(manifest: Manifest, path: String, file: &Bytes) -> Result<Self, Damage> {
        let damage = |problem: String| Damage::new(&path, problem);
        if file.len() as u64 != manifest.size {
            return Err(damage(format!("has {} bytes, but its manifest says {}", file.len(), manifest.size)));
        }
        if Digest::of(file).hex() != manifest.sha256 {
            return Err(damage("does not match the SHA-256 in its manifest".into()));
        }
        let raw = manifest.origin.codec.decode(file, manifest.raw_size as usize);
        let raw = raw.map_err(|error| damage(format!("does not decompress: {error}")))?;
        let found = documents_in(&raw)
            .fold((0, 0), |(count, size), document| (count + 1, size + document.as_bytes().len() as u64));
        if found != (manifest.count, manifest.raw_size) {
            return Err(damage(format!("holds {} documents, but its manifest says {}", found.0, manifest.count)));
        }
        // Whoever gets the documents may recurse into them.
        if documents_in(&raw).any(is_too_deep) {
            return Err(damage(format!("holds a document nested deeper than the limit of {MAX_LEVELS} levels")));
        }
        Ok(Self { manifest, path, raw: raw.into() })
    }

    pub(in crate::archive) fn documents(&self) -> impl Iterator<Item = &RawDocument> + Clone {
        documents_in(&self.raw)
    }

    pub(in crate::archive) fn records(&self, scheme: &Scheme) -> Vec<Record> {
        if self.manifest.buckets.is_empty() {
            return self.entries().map(|one| scheme.record_at(one.time, one.document, one.bytes)).collect();
        }
        let (mut documents, mut start) = (documents_in(&self.raw), 0);
        let record = |bucket: &Bucket| {
            let size: usize = documents.by_ref().take(bucket.count).map(|document| document.as_bytes().len()).sum();
            start += size;
            scheme.bucket_record(*bucket, self.raw.slice(start - size..start))
        };
        self.manifest.buckets.iter().map(record).collect()
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let scheme = &self.manifest.origin.scheme;
        let buckets = self.manifest.buckets.iter().flat_map(|bucket| repeat_n(Some(*bucket), bucket.count));
        let mut parent_times = self.manifest.parent_times.iter();
        self.documents().zip(buckets.chain(repeat(None))).map(move |(document, bucket)| Entry {
            scheme,
            time: parent_times.next().unwrap_or_else(|| scheme.time_of(document)),
            document,
            bytes: self.raw.slice_ref(document.as_bytes()),
            bucket,
        })
    }

    /// The slower checks: every document is well formed, and bounds and digests are the manifest's.
    pub(in crate::archive) fn check_content(&self) -> Result<(), Damage> {
        let manifest = &self.manifest;
        let records = self.records(&manifest.origin.scheme);
        // A rewritten batch keeps its first bounds, and one of children has those of all their parents.
        let may_be_wider = manifest.revision > 0 || manifest.origin.scheme.dated_by_parent;
        let fits = |span: TimeRange| {
            span == manifest.bounds || may_be_wider && span.joined(manifest.bounds) == manifest.bounds
        };
        let problem = if !self.documents().all(|document| Structure::of(document).is_well_formed) {
            "holds a document that is not valid BSON"
        } else if !TimeRange::spanning(records.iter().flat_map(Record::times)).is_some_and(fits) {
            "has other time bounds than its manifest"
        } else if identifiers_digest(&records) != manifest.identifiers_digest {
            "holds other identifiers than its manifest"
        } else if content_digest(&records) != manifest.content_digest {
            "holds other content than its manifest"
        } else {
            return Ok(());
        };
        Err(Damage::new(&self.path, problem))
    }
}

pub fn identifiers_digest<'a>(records: impl IntoIterator<Item = &'a Record>) -> String {
    set_digest(records.into_iter().map(|record| record.identity.0))
}

pub fn content_digest<'a>(records: impl IntoIterator<Item = &'a Record>) -> String {
    set_digest(records.into_iter().map(|record| record.content.short()))
}
