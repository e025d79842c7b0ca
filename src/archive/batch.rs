//! A batch that was read from the store, and its checks against the manifest.

use std::iter::{repeat, repeat_n};

use bson::RawDocument;
use bytes::Bytes;

use super::{
    Damage, Digest, Identity, Manifest, Record, Scheme, bson_zst,
    digest::set_digest,
    record::Bucket,
    structure::{MAX_LEVELS, Structure, is_too_deep},
};
use crate::policy::{Moment, TimeRange};

pub struct Batch {
    pub manifest: Manifest,
    path: String,
    raw: Bytes,
}

impl Batch {
    /// Checks the file's hash and size, that it decodes, and the number and depth of its documents. The manifest must
    /// be within the limits.
    pub(super) fn decode(manifest: Manifest, path: String, file: &Bytes) -> Result<Self, Damage> {
        let damage = |problem: String| Damage::new(&path, problem);
        if file.len() as u64 != manifest.size {
            return Err(damage(format!("has {} bytes, but its manifest says {}", file.len(), manifest.size)));
        }
        if Digest::of(file).hex() != manifest.sha256 {
            return Err(damage("does not match the SHA-256 in its manifest".into()));
        }
        let raw = manifest
            .origin
            .codec
            .decode(file, manifest.raw_size as usize)
            .map_err(|error| damage(format!("does not decompress: {error}")))?;
        let found = bson_zst::documents(&raw)
            .fold((0, 0), |(count, size), document| (count + 1, size + document.as_bytes().len() as u64));
        if found != (manifest.count, manifest.raw_size) {
            return Err(damage(format!("holds {} documents, but its manifest says {}", found.0, manifest.count)));
        }
        // Whoever gets the documents may recurse into them.
        if bson_zst::documents(&raw).any(is_too_deep) {
            return Err(damage(format!(
                "holds a document that is nested deeper than the limit of {MAX_LEVELS} levels"
            )));
        }
        Ok(Self { manifest, path, raw: raw.into() })
    }

    pub(super) fn documents(&self) -> impl Iterator<Item = (&RawDocument, Bytes)> {
        bson_zst::documents(&self.raw).map(|document| (document, self.raw.slice_ref(document.as_bytes())))
    }

    pub(super) fn records(&self, scheme: &Scheme) -> Vec<Record> {
        if self.manifest.buckets.is_empty() {
            return self.documents().map(|(document, bytes)| scheme.record(document, bytes)).collect();
        }
        let (mut documents, mut start) = (bson_zst::documents(&self.raw), 0);
        let record = |bucket: &Bucket| {
            let size: usize = documents.by_ref().take(bucket.count).map(|document| document.as_bytes().len()).sum();
            start += size;
            scheme.bucket_record(*bucket, self.raw.slice(start - size..start))
        };
        self.manifest.buckets.iter().map(record).collect()
    }

    /// Each document with its time, and with the time and identity by which a newer version replaces it.
    pub(super) fn entries(&self) -> impl Iterator<Item = (Moment, (Moment, Identity), Bytes)> {
        let scheme = &self.manifest.origin.scheme;
        let owners = self
            .manifest
            .buckets
            .iter()
            .flat_map(|bucket| repeat_n((bucket.start, scheme.bucket_identity(*bucket)), bucket.count));
        self.documents().zip(owners.map(Some).chain(repeat(None))).map(|((document, bytes), owner)| {
            let time = scheme.time_of(document);
            (time, owner.unwrap_or_else(|| (time, scheme.identity_of(document, time))), bytes)
        })
    }

    /// The scheme under which a newer batch knows these documents, if the collection was since sharded or its key
    /// refined. Under any other key, two of them might pass for one.
    pub(super) fn refined_scheme(&self, shard_key: &[String]) -> Option<Scheme> {
        let scheme = &self.manifest.origin.scheme;
        let is_refined = shard_key.len() > scheme.shard_key.len() && shard_key.starts_with(&scheme.shard_key);
        (is_refined && self.manifest.buckets.is_empty())
            .then(|| Scheme { shard_key: shard_key.to_vec(), ..scheme.clone() })
    }

    /// The slower checks: every document is well formed, and bounds and digests are the manifest's.
    pub(super) fn check_content(&self) -> Result<(), Damage> {
        let manifest = &self.manifest;
        let records = self.records(&manifest.origin.scheme);
        // A rewritten batch keeps its first bounds.
        let fits = |span: TimeRange| {
            span == manifest.bounds || (manifest.revision > 0 && span.joined(manifest.bounds) == manifest.bounds)
        };
        let problem = if !self.documents().all(|(document, _)| Structure::of(document).is_well_formed) {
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

pub(super) fn identifiers_digest<'a>(records: impl IntoIterator<Item = &'a Record>) -> String {
    set_digest(records.into_iter().map(|record| record.identity.0))
}

pub(super) fn content_digest<'a>(records: impl IntoIterator<Item = &'a Record>) -> String {
    set_digest(records.into_iter().map(|record| record.content.short()))
}
