//! One archived thing, and what makes two of them versions of each other.

use bson::{RawDocument, RawDocumentBuf, Uuid, cstr};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Digest, UNDATED};
use crate::policy::{Moment, TimeField, project, values_at};

/// A digest of collection UUID, time, `_id` and shard key. `_id` alone is reused, and can exist on two shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity(pub(super) u128);

#[derive(Clone, Debug)]
pub struct Record {
    pub time: Moment,
    pub identity: Identity,
    /// Of `bytes`.
    pub content: Digest,
    pub bytes: Bytes,
}

/// How a collection's documents are filed and told apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scheme {
    #[serde(with = "uuid_text")]
    pub collection_uuid: Uuid,
    pub time_field: TimeField,
    pub shard_key: Vec<String>,
}

impl Scheme {
    pub fn time_of(&self, document: &RawDocument) -> Moment {
        self.time_field.read(document).map_or(UNDATED, |dates| dates.earliest.min(UNDATED))
    }

    pub fn identity_of(&self, document: &RawDocument, time: Moment) -> Identity {
        let mut values = RawDocumentBuf::new();
        for path in ["_id"].into_iter().chain(self.shard_key.iter().map(String::as_str)) {
            let mut is_present = false;
            values_at(document, path, &mut |value| {
                is_present = true;
                values.append(cstr!(""), value);
            });
            if !is_present {
                values.append(cstr!(""), bson::RawBsonRef::Null);
            }
        }
        let parts: [&[u8]; 3] = [&self.collection_uuid.bytes(), &time.millis().to_le_bytes(), values.as_bytes()];
        Identity(Digest::of(&parts.concat()).short())
    }

    /// The record of a live document, cut down to `fields`. The bytes are copied, since a slice would keep a whole
    /// reply alive for the sake of one document. `None` if the document cannot be cut.
    pub fn record_to_archive(&self, document: &RawDocument, fields: Option<&[String]>) -> Option<Record> {
        let Some(fields) = fields else {
            return Some(self.record(document, Bytes::copy_from_slice(document.as_bytes())));
        };
        let chosen = fields.iter().chain(&self.shard_key).chain([&self.time_field.path]).map(String::as_str);
        Some(self.record(document, project(document, &chosen.chain(["_id"]).collect::<Vec<_>>())?.into()))
    }

    pub fn record(&self, document: &RawDocument, bytes: Bytes) -> Record {
        let time = self.time_of(document);
        Record { time, identity: self.identity_of(document, time), content: Digest::of(&bytes), bytes }
    }
}

pub(super) mod uuid_text {
    use bson::Uuid;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(uuid: &Uuid, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(uuid)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Uuid, D::Error> {
        Uuid::parse_str(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
