//! What the files are called and what they hold. No I/O.

mod batch;
mod codec;
mod departures;
mod digest;
mod effort;
mod encryption;
mod error;
mod id_span;
mod json;
mod key_filter;
mod layout;
#[cfg(test)]
mod layout_properties;
mod manifest;
mod parquet;
mod positions;
mod receipt;
mod record;
mod sealed;
mod signature;
mod structure;
mod times;
mod version;

pub use self::{
    batch::{Batch, Entry, content_digest, identifiers_digest},
    codec::Codec,
    departures::{Deleting, Departures, Sighting, Unsettled},
    digest::{Digest, set_digest},
    effort::Effort,
    encryption::{AgeKeys, encrypted_size_limit},
    error::{ArchiveError, Damage, Result, survive},
    id_span::IdSpan,
    json::write_json,
    key_filter::{FewIds, KeyFilter},
    layout::{AGE_SUFFIX, BatchId, BatchName, DATA_SUFFIXES, Partition, UNDATED, collection_folder},
    manifest::{Manifest, Origin, WrittenFor},
    parquet::{MAPPING_VERSION, Misfits},
    positions::Positions,
    receipt::{RemovalKind, RemovalReceipt, Removed, Unfinished},
    record::{Bucket, Identity, Record, Scheme},
    sealed::{MAX_MANIFEST_BYTES, Sealed, StoredFile},
    signature::{Authenticity, PrivateKey, PublicKey},
    structure::documents_in,
    times::ParentTimes,
    version::{DocumentVersion, Fate, History, Kinship},
};
