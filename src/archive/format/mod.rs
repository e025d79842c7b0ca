//! What the files are called and what they hold. No I/O.

mod batch;
pub mod bson_zst;
mod codec;
mod digest;
mod error;
mod id_span;
mod json;
mod layout;
#[cfg(test)]
mod layout_properties;
mod limits;
mod manifest;
mod parquet;
mod positions;
mod record;
mod structure;
mod version;

pub use self::{
    batch::{Batch, Entry, content_digest, identifiers_digest},
    codec::{Codec, MAPPING_VERSION},
    digest::{Digest, set_digest},
    error::{ArchiveError, Damage, survive},
    id_span::IdSpan,
    json::write_json,
    layout::{BatchId, BatchName, Partition, UNDATED, collection_folder},
    limits::MAX_MANIFEST_BYTES,
    manifest::{Manifest, Origin, WrittenFor, seal, unseal},
    positions::Positions,
    record::{Bucket, Identity, Record, Scheme},
    version::{DocumentVersion, Fate, History, Kinship},
};
