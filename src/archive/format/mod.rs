//! What the files are called and what they hold. No I/O.

mod batch;
mod codec;
mod departures;
mod digest;
mod effort;
mod error;
mod id_span;
mod json;
mod layout;
#[cfg(test)]
mod layout_properties;
mod manifest;
mod parquet;
mod positions;
mod receipt;
mod record;
mod sealed;
mod structure;
mod times;
mod version;

pub use self::{
    batch::{Batch, Entry, content_digest, identifiers_digest},
    codec::Codec,
    departures::{Deleting, Departures, Sighting, Unsettled},
    digest::{Digest, set_digest},
    effort::Effort,
    error::{ArchiveError, Damage, Result, survive},
    id_span::IdSpan,
    json::write_json,
    layout::{BatchId, BatchName, DATA_SUFFIXES, Partition, UNDATED, collection_folder},
    manifest::{Manifest, Origin, WrittenFor},
    parquet::{MAPPING_VERSION, Misfits},
    positions::Positions,
    receipt::{RemovalKind, RemovalReceipt, Removed, Unfinished},
    record::{Bucket, Identity, Record, Scheme},
    sealed::{MAX_MANIFEST_BYTES, seal, unseal},
    structure::documents_in,
    times::ParentTimes,
    version::{DocumentVersion, Fate, History, Kinship},
};
