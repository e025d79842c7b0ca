//! Puts one batch into the store: a pending mark, the data file, its read-back, the manifest, and its entry in the index.

use std::sync::Arc;

use bson::RawDocument;
use bytes::Bytes;

use super::Processor;
use crate::archive::{
    format::{
        ArchiveError, BatchName, Damage, Digest, IdSpan, KeyFilter, MAPPING_VERSION, Manifest, Origin, ParentTimes,
        Positions, Record, Result, content_digest, documents_in, identifiers_digest,
    },
    store::{CollectionArchive, IndexEntry},
};

impl CollectionArchive {
    /// The data file, read back and compared. The batch does not exist until its manifest is published.
    pub(in crate::archive) async fn upload(
        &self,
        name: BatchName,
        origin: &Origin,
        records: Vec<Record>,
        processor: &Processor,
    ) -> Result<(Manifest, KeyFilter)> {
        let uploaded = self.put_and_read_back(name, origin, records, processor).await;
        // An upload that got no answer may yet arrive, and must then find its pending mark.
        if uploaded.as_ref().is_err_and(|error| !matches!(error, ArchiveError::Unanswered { .. })) {
            // If this fails too, the pending mark has it cleared later.
            let _ = self.clear_upload(&name).await;
        }
        uploaded
    }

    async fn put_and_read_back(
        &self,
        name: BatchName,
        origin: &Origin,
        records: Vec<Record>,
        processor: &Processor,
    ) -> Result<(Manifest, KeyFilter)> {
        let path = self.data_path_with(&name, origin.codec.suffix());
        let (identifiers_digest, content_digest) = (identifiers_digest(&records), content_digest(&records));
        let (count, buckets) =
            (records.iter().map(Record::documents).sum(), records.iter().filter_map(|record| record.bucket).collect());
        let documents = records.iter().filter(|record| record.bucket.is_none());
        let ids = documents.filter_map(|record| RawDocument::from_bytes(&record.bytes).ok()).map(IdSpan::of);
        let (ids, records) = (ids.reduce(IdSpan::joined), Arc::new(records));
        let encoding = processor.compute({
            let (origin, records, paths) = (origin.clone(), records.clone(), self.keyed_paths());
            let hashed = |(file, misfits): (Vec<u8>, _)| (Digest::of(&file), Bytes::from(file), misfits);
            move |effort| {
                let filter = KeyFilter::of(&origin, &paths, records.iter().flat_map(|one| documents_in(&one.bytes)));
                (origin.codec.encode(&name, &origin.scheme, &records, effort).map(hashed), filter)
            }
        });
        let ((encoded, filter), ()) = tokio::try_join!(encoding, self.mark_pending(&name))?;
        let (sha256, file, misfits) =
            encoded.map_err(|error| Damage::new(&path, format!("cannot be compressed: {error}")))?;
        if !misfits.is_empty() {
            tracing::warn!(path, ?misfits, "values that do not fit their columns are null there; `_bson` holds them");
        }
        let manifest = Manifest {
            mapping_version: MAPPING_VERSION,
            batch: name.id,
            revision: name.revision,
            previous: None,
            origin: origin.clone(),
            bounds: name.range,
            count,
            size: file.len() as u64,
            raw_size: records.iter().map(|record| record.bytes.len() as u64).sum(),
            sha256: sha256.hex(),
            identifiers_digest,
            content_digest,
            erased: Positions::default(),
            erased_from_revision: None,
            ids,
            buckets,
            parent_times: ParentTimes::of(records.iter().filter(|_| origin.scheme.dated_by_parent).map(|one| one.time)),
            misfits,
        };
        if let Some(excess) = manifest.excess() {
            let problem = format!("is not written, since its manifest {excess}; lower `batch_size`");
            return Err(Damage::new(&path, problem).into());
        }
        let (stored_path, stored) = self.store.stored_data(&path, file.clone()).await?;
        self.store.create(&stored_path, stored).await?;
        let stored = self.read_data_as(&path, manifest.size, self.store.encrypts()).await?.unwrap_or_default();
        let codec = origin.codec.clone();
        if !processor.compute(move |effort| stored == file && codec.decodes_to(&stored, &records, effort)).await? {
            return Err(Damage::new(&path, "was read back different from what was written").into());
        }
        Ok((manifest, filter))
    }

    pub(in crate::archive) async fn publish_manifest(&self, manifest: &Manifest) -> Result<()> {
        let name = manifest.name();
        let path = self.manifest_path(&name);
        self.store.create(&path, self.store.seal(&path, manifest)?).await?;
        let (entry, entry_path) = (IndexEntry::of(manifest), self.entry_path(&name));
        tokio::try_join!(self.manifest(&name), self.store.replace_sealed(&entry_path, &entry))?;
        self.store.remove(&self.pending_path(&name)).await
    }
}

#[cfg(test)]
mod tests {
    use bson::{Document, Uuid, rawdoc};

    use super::*;
    use crate::{
        archive::{
            format::{BatchId, Codec, Scheme},
            store::Store,
        },
        model::{Moment, Namespace, TimeField, TimeRange},
        policy::{ArchiveConfig, Location},
    };

    #[tokio::test]
    async fn a_batch_that_could_not_be_read_again_is_not_written() {
        let folder = tempfile::tempdir().unwrap();
        let location = Location::Folder(folder.path().into());
        let config = ArchiveConfig::plain("cold".into(), location);
        let archive = Store::open(&config).await.unwrap().archive(&Namespace::new("a", "b"));
        let time_field = TimeField::date("at");
        let origin = Origin {
            codec: Codec::Bson,
            control_id: <_>::default(),
            namespace: archive.namespace.clone(),
            scheme: Scheme::new(Uuid::new(), time_field),
            options: Document::new(),
            indexes: Vec::new(),
            fields: None,
            policy: String::new(),
            cutoff: Moment::MIN,
            exported_at: Moment::MIN,
            written_for: None,
            links: <_>::default(),
            linked_by_collation: false,
        };
        let document = rawdoc! { "_id": 1 };
        let record = origin.scheme.record(&document, document.as_bytes().to_vec().into());
        let range = TimeRange::spanning(record.times()).unwrap();
        let name = BatchName { id: BatchId { epoch: 1, sequence: 0 }, revision: 0, range };

        let in_turn = Processor::InTurn(Arc::new(|| Box::pin(async { Box::new(()) as _ })));
        let refusal =
            archive.upload(name, &origin, vec![record.clone(); 100_001], &Processor::AtOnce).await.err().unwrap();
        assert!(refusal.to_string().contains("100001 documents, past the limit of 100000"), "{refusal}");
        for path in [archive.data_path_with(&name, origin.codec.suffix()), archive.pending_path(&name)] {
            assert!(!folder.path().join(path).exists());
        }
        assert_eq!(archive.upload(name, &origin, vec![record; 100_000], &in_turn).await.unwrap().0.count, 100_000);
    }
}
