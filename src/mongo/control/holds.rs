//! Legal holds, and the record that one was released.

use std::collections::BTreeSet;

use bson::{Uuid, doc};
use serde::{Deserialize, Serialize};

use super::{database::Control, lineage::Identified, trail::Signature};
use crate::{
    archive::Digest,
    model::{Filter, Moment, Namespace, Pattern},
    mongo::{connect::MongoError, read::ClusterTime},
};

pub const MOST_HOLDS: usize = 1000;
/// The holds on a collection go into one query, which must stay far below MongoDB's 16 MiB.
pub const MOST_HOLD_BYTES: usize = 4 << 20;

pub(super) const HOLDS: &str = "holds";
const RELEASES: &str = "releases";
const CENSUSES: &str = "censuses";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "StoredHold", into = "StoredHold")]
pub struct Hold {
    pub name: String,
    /// Never empty.
    pub patterns: Vec<Pattern>,
    /// Each collection that a pattern has matched, under every name and UUID that it is known to have had.
    pub followed: Vec<Identified>,
    pub doubts: Vec<Doubt>,
    /// With the length of `followed`, it grows with each change that the hold's copies must have.
    pub amendments: usize,
    pub condition: String,
    pub allows_empty: bool,
    /// A daemon releases it after this time.
    pub until: Option<Moment>,
    /// The last check for matches in the archives.
    pub archive_check: Option<ArchiveCheck>,
    pub rename_check: Option<RenameCheck>,
    pub signature: Signature,
    key: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ArchiveCheck {
    pub at: Moment,
    pub has_match: bool,
}

/// The last check for collections that have left the hold's names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RenameCheck {
    /// A standalone server has none.
    pub at: Option<ClusterTime>,
    /// While it stays the same, nothing has been renamed.
    pub fingerprint: Option<String>,
    /// Holds are read too often to carry it. It is stored here only in a hold's copy, and in one just restored from that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub census: Option<Census>,
}

/// A short digest of the name and UUID of each collection that a check has met.
pub type Census = BTreeSet<i64>;

#[derive(Serialize, Deserialize)]
struct StoredCensus {
    collections: Census,
}

/// A collection that is followed only because it may have had a held name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    pub uuid: String,
    pub cause: String,
    /// An operator has said that it had none, and it is no longer followed.
    pub is_dismissed: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredHold {
    name: String,
    /// With `collection_uuid`, the form of format version 1. It is left out of a hold that says more than one name,
    /// so that a daemon of that version stops at it.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Namespace>,
    collection_uuid: Option<String>,
    #[serde(default)]
    collections: Vec<String>,
    #[serde(default)]
    followed: Vec<Identified>,
    #[serde(default)]
    doubts: Vec<Doubt>,
    #[serde(default)]
    amendments: usize,
    #[serde(rename = "where")]
    condition: String,
    #[serde(default)]
    allows_empty: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    until: Option<Moment>,
    #[serde(rename = "archive_look")]
    archive_check: Option<ArchiveCheck>,
    #[serde(rename = "rename_look")]
    rename_check: Option<RenameCheck>,
    #[serde(flatten)]
    signature: Signature,
}

impl TryFrom<StoredHold> for Hold {
    type Error = &'static str;

    fn try_from(stored: StoredHold) -> Result<Self, Self::Error> {
        let (mut collections, mut followed) = (stored.collections, stored.followed);
        if let Some(namespace) = stored.namespace {
            // The name may have been meant as a pattern, and keeping more is safe.
            if collections.is_empty() {
                let as_pattern = namespace.to_string().parse::<Pattern>().ok().filter(|one| one.matches(&namespace));
                collections.push(as_pattern.map_or_else(|| Pattern::escape(&namespace), |one| one.to_string()));
            }
            let first = stored.collection_uuid.map(|uuid| Identified { namespace, uuid });
            followed.extend(first.filter(|first| !followed.contains(first)));
        }
        let patterns: Option<Vec<Pattern>> = collections.iter().map(|text| text.parse().ok()).collect();
        let patterns = patterns.filter(|patterns| !patterns.is_empty()).ok_or("a hold names no collection")?;
        Ok(Self {
            followed,
            doubts: stored.doubts,
            amendments: stored.amendments,
            allows_empty: stored.allows_empty,
            until: stored.until,
            archive_check: stored.archive_check,
            rename_check: stored.rename_check,
            ..Self::new(stored.name, patterns, stored.condition, stored.signature)
        })
    }
}

impl From<Hold> for StoredHold {
    fn from(hold: Hold) -> Self {
        let namespace = hold.namespace();
        let first = hold.followed.iter().find(|one| Some(&one.namespace) == namespace.as_ref());
        Self {
            collections: hold.collections(),
            collection_uuid: first.map(|one| one.uuid.clone()),
            name: hold.name,
            namespace,
            followed: hold.followed,
            doubts: hold.doubts,
            amendments: hold.amendments,
            condition: hold.condition,
            allows_empty: hold.allows_empty,
            until: hold.until,
            archive_check: hold.archive_check,
            rename_check: hold.rename_check,
            signature: hold.signature,
        }
    }
}

impl Hold {
    pub fn new(name: String, patterns: Vec<Pattern>, condition: String, signature: Signature) -> Self {
        let (followed, doubts, archive_check, rename_check, key) = <_>::default();
        let (amendments, allows_empty, until) = (0, false, None);
        let hold = Self {
            name: String::new(),
            patterns,
            followed,
            doubts,
            amendments,
            condition,
            allows_empty,
            until,
            archive_check,
            rename_check,
            signature,
            key,
        };
        hold.named(name)
    }

    pub fn named(self, name: String) -> Self {
        let mut collections = self.collections();
        collections.sort();
        let key = Digest::of(serde_json::json!([name, collections, self.condition]).to_string().as_bytes()).hex();
        Self { name, key, ..self }
    }

    pub fn filter(&self) -> Result<Filter, MongoError> {
        Filter::parse_portable(&self.condition)
            .map_err(|_| MongoError::Reply(format!("the condition of the hold {:?} is damaged", self.name)))
    }

    /// Whether it stays within the limits beside `others`.
    pub fn fits_beside(&self, others: &[Self]) -> bool {
        let bytes = |hold: &Self| {
            let query = hold.filter().ok().and_then(|filter| filter.query().to_vec().ok());
            query.map_or(0, |query| query.len()).max(hold.condition.len())
        };
        others.len() < MOST_HOLDS && others.iter().chain([self]).map(bytes).sum::<usize>() <= MOST_HOLD_BYTES
    }

    pub fn collections(&self) -> Vec<String> {
        self.patterns.iter().map(ToString::to_string).collect()
    }

    /// The collection, if it names just one.
    pub fn namespace(&self) -> Option<Namespace> {
        self.patterns.first().filter(|_| self.patterns.len() == 1)?.literal()
    }

    pub fn names(&self, namespace: &Namespace) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(namespace))
    }

    /// Whether it names the collection, or has followed one to that name.
    pub fn concerns(&self, namespace: &Namespace) -> bool {
        self.names(namespace) || self.followed.iter().any(|one| one.namespace == *namespace)
    }

    pub fn applies_to(&self, namespace: &Namespace, uuid: Option<Uuid>) -> bool {
        let uuid = uuid.map(|uuid| uuid.to_string());
        self.names(namespace) || self.followed.iter().any(|one| Some(&one.uuid) == uuid.as_ref())
    }

    /// Those that it follows in doubt, under each name that they have had.
    pub fn in_doubt(&self) -> impl Iterator<Item = (&Identified, &Doubt)> {
        let open = |one: &Identified| self.doubts.iter().find(|doubt| !doubt.is_dismissed && doubt.uuid == one.uuid);
        self.followed.iter().filter_map(move |one| Some((one, open(one)?)))
    }

    /// Equal for two holds that have one name and keep the same documents.
    pub fn key(&self) -> String {
        self.key.clone()
    }
}

/// It tells a hold that was released from one that the control database has lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    #[serde(rename = "_id")]
    pub key: String,
    /// When the released hold was placed.
    pub placed_at: Moment,
}

impl Control {
    /// One that cannot be decoded is an error, since it might apply anywhere.
    pub async fn holds(&self) -> Result<Vec<Hold>, MongoError> {
        self.all(HOLDS, doc! {}).await
    }

    pub async fn holds_on(&self, namespace: &Namespace, uuid: Option<Uuid>) -> Result<Vec<Hold>, MongoError> {
        Ok(self.holds().await?.into_iter().filter(|hold| hold.applies_to(namespace, uuid)).collect())
    }

    /// False if the name is taken.
    pub async fn add_hold(&self, hold: &Hold) -> Result<bool, MongoError> {
        let mut document = doc! { "_id": &hold.name };
        document.extend(bson::serialize_to_document(hold)?);
        self.insert_new(HOLDS, document).await
    }

    /// It stores the hold's doubts too.
    pub async fn extend_hold(&self, hold: &Hold, collections: &[Identified]) -> Result<(), MongoError> {
        let followed = doc! { "followed": { "$each": bson::serialize_to_bson(&collections)? } };
        let doubts = bson::serialize_to_bson(&hold.doubts)?;
        self.change_hold(hold, doc! { "$addToSet": followed, "$set": { "doubts": doubts } }).await
    }

    /// The hold no longer follows the collection with this UUID.
    pub async fn dismiss_doubt(&self, hold: &Hold, uuid: &str) -> Result<(), MongoError> {
        let query = doc! { "_id": &hold.name, "at": hold.signature.at.to_string(), "doubts.uuid": uuid };
        let update = doc! {
            "$set": { "doubts.$.is_dismissed": true },
            "$pull": { "followed": { "uuid": uuid } },
            "$inc": { "amendments": hold.followed.len() as i64 + 1 },
        };
        self.modify(HOLDS, query, update, false).await.map(drop)
    }

    pub async fn note_archive_check(&self, hold: &Hold, check: ArchiveCheck) -> Result<(), MongoError> {
        self.change_hold(hold, doc! { "$set": { "archive_look": bson::serialize_to_bson(&check)? } }).await
    }

    /// That of its last check.
    pub async fn census(&self, hold: &Hold) -> Result<Option<Census>, MongoError> {
        match hold.rename_check.as_ref().map(|check| &check.census) {
            None => Ok(None),
            Some(Some(restored)) => Ok(Some(restored.clone())),
            Some(None) => Ok(self.get::<StoredCensus>(CENSUSES, hold.key().into()).await?.map(|one| one.collections)),
        }
    }

    /// `check` has a census only if that is not the stored one.
    pub async fn note_rename_check(&self, hold: &Hold, mut check: RenameCheck) -> Result<(), MongoError> {
        let amendments = i32::from(check.census.is_some());
        if let Some(collections) = check.census.take() {
            self.put(CENSUSES, hold.key().into(), &StoredCensus { collections }).await?;
        }
        let check = bson::serialize_to_bson(&check)?;
        self.change_hold(hold, doc! { "$set": { "rename_look": check }, "$inc": { "amendments": amendments } }).await
    }

    /// Its name may have been released and used again since it was read.
    async fn change_hold(&self, hold: &Hold, update: bson::Document) -> Result<(), MongoError> {
        let same = doc! { "_id": &hold.name, "at": hold.signature.at.to_string() };
        self.modify(HOLDS, same, update, false).await.map(drop)
    }

    pub async fn release_hold(&self, hold: &Hold) -> Result<(), MongoError> {
        self.note_release(hold).await?;
        self.remove(HOLDS, doc! { "_id": &hold.name }).await?;
        self.remove(CENSUSES, doc! { "_id": hold.key() }).await
    }

    /// From then on its copies in the archives count for nothing.
    pub async fn note_release(&self, hold: &Hold) -> Result<(), MongoError> {
        let release = Release { key: hold.key(), placed_at: hold.signature.at };
        self.put(RELEASES, release.key.as_str().into(), &release).await
    }

    pub async fn releases(&self) -> Result<Vec<Release>, MongoError> {
        self.all(RELEASES, doc! {}).await
    }
}
