//! One archived thing, and what makes two of them versions of each other.

use std::borrow::Cow;

use bson::{RawBsonRef, RawDocument, RawDocumentBuf, Uuid, cstr, oid::ObjectId, spec::ElementType};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Digest, UNDATED};
use crate::model::{Dates, Moment, TimeField, project, values_at};

/// A digest of collection UUID, time, `_id` and shard key, or of some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Identity(pub(in crate::archive) u128);

impl From<Identity> for String {
    fn from(identity: Identity) -> Self {
        format!("{:x}", identity.0)
    }
}

impl TryFrom<String> for Identity {
    type Error = std::num::ParseIntError;
    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&hex, 16).map(Self)
    }
}

#[derive(Clone, Debug)]
pub struct Record {
    pub time: Moment,
    pub identity: Identity,
    /// Of `bytes`.
    pub content: Digest,
    /// One document, or the measurements of one bucket.
    pub bytes: Bytes,
    pub bucket: Option<Bucket>,
    /// Of a child that parents of several times share: the earliest of those. Its batch reaches back to that.
    pub shared_since: Option<Moment>,
}

impl Record {
    pub fn documents(&self) -> u64 {
        self.bucket.map_or(1, |bucket| bucket.count as u64)
    }

    /// The times that it covers.
    pub(in crate::archive) fn times(&self) -> [Moment; 2] {
        [self.shared_since.unwrap_or(self.time), self.bucket.map_or(self.time, |bucket| bucket.last)]
    }
}

/// A run of measurements in a data file. A later version of the bucket replaces all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub id: ObjectId,
    pub(in crate::archive) start: Moment,
    pub(in crate::archive) last: Moment,
    pub(in crate::archive) count: usize,
}

/// One string each, since a manifest can list thousands.
impl Serialize for Bucket {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{} {} {} {}", self.id, self.start, self.last, self.count))
    }
}

impl<'de> Deserialize<'de> for Bucket {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| {
            let [id, start, last, count] = *text.split(' ').collect::<Vec<_>>() else { return None };
            let (start, last) = (start.parse().ok()?, last.parse().ok()?);
            Some(Self { id: id.parse().ok()?, start, last, count: count.parse().ok()? })
        };
        parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("a bucket's entry is malformed"))
    }
}

/// How a collection's documents are filed and told apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scheme {
    #[serde(with = "uuid_text")]
    pub collection_uuid: Uuid,
    pub time_field: TimeField,
    pub shard_key: Vec<String>,
    /// Of a time series. Like the shard key, it is archived whatever the policy's `fields`.
    pub meta_field: Option<String>,
    /// Its documents are children, and `time_field` is that of the parent at the top of their family.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dated_by_parent: bool,
}

fn filed_under(dates: Option<Dates>) -> Moment {
    dates.map_or(UNDATED, |dates| dates.earliest.min(UNDATED))
}

impl Scheme {
    /// Of an ordinary collection that is not sharded.
    pub fn new(collection_uuid: Uuid, time_field: TimeField) -> Self {
        Self { collection_uuid, time_field, shard_key: Vec::new(), meta_field: None, dated_by_parent: false }
    }

    /// By its own time, which says nothing of a child.
    pub fn time_of(&self, document: &RawDocument) -> Moment {
        filed_under(self.time_field.read(document))
    }

    pub fn identity_of(&self, document: &RawDocument, time: Moment) -> Identity {
        self.identity_by(document, time, &self.shard_key)
    }

    /// What every version of a document shares, whatever is edited: its collection's UUID and its `_id`.
    pub fn key_of(&self, document: &RawDocument) -> Identity {
        self.place_of(document, &[])
    }

    /// The same with a shard key, since two shards can have one `_id`.
    pub fn place_of(&self, document: &RawDocument, shard_key: &[String]) -> Identity {
        match document.get("_id") {
            Ok(Some(_)) => self.identity_by(document, Moment::MIN, shard_key),
            _ => self.identity(Moment::MIN, document.as_bytes()),
        }
    }

    pub(super) fn identity_by(&self, document: &RawDocument, time: Moment, shard_key: &[String]) -> Identity {
        if shard_key.is_empty()
            && let Ok(Some(RawBsonRef::ObjectId(id))) = document.get("_id")
        {
            // The bytes that the rest gives for the usual case, without its three allocations.
            let mut values = [19, 0, 0, 0, ElementType::ObjectId as u8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
            values[6..18].copy_from_slice(&id.bytes());
            return self.identity(time, &values);
        }
        let mut values = RawDocumentBuf::new();
        for path in ["_id"].into_iter().chain(shard_key.iter().map(String::as_str)) {
            let mut is_present = false;
            values_at(document, path, &mut |value| {
                is_present = true;
                values.append(cstr!(""), value);
            });
            if !is_present {
                values.append(cstr!(""), RawBsonRef::Null);
            }
        }
        self.identity(time, values.as_bytes())
    }

    fn identity(&self, time: Moment, key: &[u8]) -> Identity {
        let parts: [&[u8]; 3] = [&self.collection_uuid.bytes(), &time.millis().to_le_bytes(), key];
        Identity(Digest::of_parts(&parts).short())
    }

    /// What is archived of a live document. `None` if it cannot be cut down to `fields`.
    fn archived_form<'a>(&self, document: &'a RawDocument, fields: Option<&[String]>) -> Option<Cow<'a, [u8]>> {
        let Some(fields) = fields else { return Some(document.as_bytes().into()) };
        project(document, &self.archived_paths(fields)).map(Cow::from)
    }

    pub(super) fn archived_paths<'a>(&'a self, fields: &'a [String]) -> Vec<&'a str> {
        let chosen = fields.iter().chain(&self.shard_key).chain(&self.meta_field).chain([&self.time_field.path]);
        chosen.map(String::as_str).chain(["_id"]).collect()
    }

    /// `dates` are those of `time_field`. With `shared`, which must hold `document`, the record is a slice of
    /// that and keeps all of it alive.
    pub fn record_to_archive(
        &self,
        document: &RawDocument,
        dates: Option<Dates>,
        fields: Option<&[String]>,
        shared: Option<&Bytes>,
    ) -> Option<Record> {
        let bytes = match (self.archived_form(document, fields)?, shared) {
            (Cow::Borrowed(whole), Some(shared)) => shared.slice_ref(whole),
            (form, _) => form.into_owned().into_boxed_slice().into(),
        };
        Some(self.record_at(filed_under(dates), document, bytes))
    }

    pub fn bucket_to_archive(
        &self,
        id: ObjectId,
        dates: Dates,
        measurements: &[&RawDocument],
        fields: Option<&[String]>,
    ) -> Option<Record> {
        let forms: Vec<Cow<'_, [u8]>> =
            measurements.iter().map(|measurement| self.archived_form(measurement, fields)).collect::<Option<_>>()?;
        let bucket = Bucket { id, start: dates.earliest, last: dates.latest.min(UNDATED), count: measurements.len() };
        Some(self.bucket_record(bucket, forms.concat().into()))
    }

    pub(in crate::archive) fn bucket_identity(&self, bucket: Bucket) -> Identity {
        self.identity(bucket.start, &bucket.id.bytes())
    }

    pub(in crate::archive) fn bucket_record(&self, bucket: Bucket, bytes: Bytes) -> Record {
        let identity = self.bucket_identity(bucket);
        Record {
            time: bucket.start,
            identity,
            content: Digest::of(&bytes),
            bytes,
            bucket: Some(bucket),
            shared_since: None,
        }
    }

    pub fn record(&self, document: &RawDocument, bytes: Bytes) -> Record {
        self.record_at(self.time_of(document), document, bytes)
    }

    pub fn record_at(&self, time: Moment, document: &RawDocument, bytes: Bytes) -> Record {
        Record {
            time,
            identity: self.identity_of(document, time),
            content: Digest::of(&bytes),
            bytes,
            bucket: None,
            shared_since: None,
        }
    }
}

pub mod uuid_text {
    use bson::Uuid;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(uuid: &Uuid, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(uuid)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Uuid, D::Error> {
        Uuid::parse_str(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn an_object_id_has_the_same_identity_as_any_other_value_would() {
        let time_field = TimeField::date("at");
        let scheme = Scheme::new(Uuid::new(), time_field);
        let (id, time) = (ObjectId::new(), Moment::from_millis(5));
        let expected = scheme.identity(time, rawdoc! { "": id }.as_bytes());
        assert_eq!(scheme.identity_of(&rawdoc! { "_id": id }, time), expected);
    }
}
