//! What is remembered about native TTL: brakes, the last check of each TTL, and gaps.

use bson::{Document, Uuid, doc};
use serde::{Deserialize, Serialize};

use super::{
    database::{Control, id},
    lineage::Identified,
    progress::ChangesRead,
};
use crate::{
    model::{Moment, Namespace, TimeRange},
    mongo::connect::{MongoError, QUICK},
};

const BRAKES: &str = "brakes";
const WATCHES: &str = "watches";
const STREAM_STARTS: &str = "stream_starts";
const GAPS: &str = "gaps";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Brake {
    pub namespace: Namespace,
    pub collection_uuid: String,
    pub since: Moment,
    pub ttls: Vec<BrakedTtl>,
    /// No `ttl` policy exported the collection while it was on, so no export has to catch up before it lets go.
    #[serde(default)]
    pub is_free_of_export: bool,
}

impl Brake {
    /// The collection's last known name, whether or not the record was set aside.
    pub fn last_name(&self) -> Namespace {
        let Namespace { database, collection } = &self.namespace;
        Namespace::new(database, collection.strip_suffix(&format!("${}", self.collection_uuid)).unwrap_or(collection))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrakedTtl {
    pub index: Option<String>,
    pub field: String,
    pub original_seconds: u32,
    /// The values that we may have left on the server. Any other was set by someone else.
    pub our_seconds: Vec<u32>,
}

/// The last check of one TTL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TtlWatch {
    pub namespace: Namespace,
    pub collection_uuid: String,
    /// No unexported document had an earlier time.
    pub unexported_from: Moment,
    /// Whether a document was there, rather than only possibly arriving later.
    pub was_seen: bool,
    /// How many had that very time. TTL can stop in the middle of them.
    #[serde(default)]
    pub tied: u64,
    pub ttl_seconds: u32,
    /// Every document with an earlier time was gone, or had had its last comparison with the archive.
    #[serde(default)]
    pub exposed_from: Option<Moment>,
    /// It is from before a rename, and no change stream shows the writes since then.
    #[serde(default)]
    pub is_unfollowed: bool,
}

/// Where a policy with no checkpoint begins to read a collection's changes: at the first check, or before a rename.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamStart {
    /// The collection's name at that time.
    pub namespace: Namespace,
    pub read: ChangesRead,
}

/// A stretch of time in which TTL may have removed documents before they were exported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub namespace: Namespace,
    pub policy: String,
    pub field: String,
    #[serde(flatten)]
    pub range: TimeRange,
    /// Whether documents are known to have been there.
    pub is_certain: bool,
    pub noticed_at: Moment,
    pub is_acknowledged: bool,
}

fn on(namespace: &Namespace) -> Document {
    doc! { "namespace": namespace.to_string() }
}

impl Control {
    pub async fn brakes(&self) -> Result<Vec<Brake>, MongoError> {
        self.all(BRAKES, doc! {}).await
    }

    pub async fn brake(&self, namespace: &Namespace) -> Result<Option<Brake>, MongoError> {
        self.get(BRAKES, namespace.to_string().into()).await
    }

    /// A brake on no TTL is removed.
    pub async fn save_brake(&self, brake: &Brake) -> Result<(), MongoError> {
        let id = brake.namespace.to_string();
        if brake.ttls.is_empty() {
            self.remove(BRAKES, doc! { "_id": id }).await
        } else {
            self.put(BRAKES, id.into(), brake).await
        }
    }

    /// Keeps the record of a collection that has lost its name to another, until it is found under its new one.
    pub async fn set_brake_aside(&self, brake: &Brake) -> Result<(), MongoError> {
        let Namespace { database, collection } = &brake.last_name();
        let namespace = Namespace::new(database, &format!("{collection}${}", brake.collection_uuid));
        self.save_brake(&Brake { namespace, ..brake.clone() }).await
    }

    pub async fn move_brake(&self, brake: &Brake, to: &Identified) -> Result<(), MongoError> {
        let mut moved = Brake { namespace: to.namespace.clone(), collection_uuid: to.uuid.clone(), ..brake.clone() };
        match self.brake(&to.namespace).await?.filter(|there| there.collection_uuid != brake.collection_uuid) {
            Some(there) if there.collection_uuid == to.uuid => {
                moved.ttls.retain(|ttl| there.ttls.iter().all(|newer| newer.index != ttl.index));
                moved.ttls.extend(there.ttls);
                moved.is_free_of_export &= there.is_free_of_export;
            }
            Some(there) => self.set_brake_aside(&there).await?,
            None => {}
        }
        self.save_brake(&moved).await?;
        let old = doc! { "collection_uuid": &brake.collection_uuid, "_id": { "$ne": to.namespace.to_string() } };
        self.remove(BRAKES, old).await
    }

    pub async fn watch(&self, namespace: &Namespace, key: &str) -> Result<Option<TtlWatch>, MongoError> {
        self.get(WATCHES, id(namespace, key)).await
    }

    pub async fn save_watch(&self, key: &str, watch: &TtlWatch) -> Result<(), MongoError> {
        self.put(WATCHES, id(&watch.namespace, key), watch).await
    }

    pub async fn stream_start(&self, uuid: Uuid) -> Result<Option<StreamStart>, MongoError> {
        self.get(STREAM_STARTS, uuid.to_string().into()).await
    }

    pub async fn save_stream_start(&self, start: &StreamStart) -> Result<(), MongoError> {
        self.put(STREAM_STARTS, start.read.collection_uuid.to_string().into(), start).await
    }

    pub async fn forget_stream_start(&self, uuid: Uuid) -> Result<(), MongoError> {
        self.remove(STREAM_STARTS, doc! { "_id": uuid.to_string() }).await
    }

    /// The last check of each of the collection's TTLs, with its key.
    pub async fn watches_of(&self, collection: &Identified) -> Result<Vec<(String, TtlWatch)>, MongoError> {
        let its_own = doc! { "namespace": collection.namespace.to_string(), "collection_uuid": &collection.uuid };
        let keyed = |stored: Document| {
            let key = stored.get_document("_id")?.get_str("key")?.to_owned();
            Ok((key, bson::deserialize_from_document(stored)?))
        };
        self.all::<Document>(WATCHES, its_own).await?.into_iter().map(keyed).collect()
    }

    pub async fn forget_watches(&self, namespace: &Namespace) -> Result<(), MongoError> {
        self.remove(WATCHES, on(namespace)).await
    }

    pub async fn gaps(&self) -> Result<Vec<Gap>, MongoError> {
        self.all(GAPS, doc! {}).await
    }

    /// A gap under the same `key` grows, and then needs acknowledging again.
    pub async fn add_gap(&self, key: &str, mut gap: Gap) -> Result<(), MongoError> {
        let id = id(&gap.namespace, key);
        if let Some(earlier) = self.get::<Gap>(GAPS, id.clone()).await? {
            (gap.range, gap.noticed_at) = (gap.range.joined(earlier.range), earlier.noticed_at);
            gap.is_certain |= earlier.is_certain;
        }
        self.put(GAPS, id, &gap).await
    }

    pub async fn acknowledge_gaps(&self, namespace: &Namespace) -> Result<(), MongoError> {
        let update = doc! { "q": on(namespace), "u": { "$set": { "is_acknowledged": true } }, "multi": true };
        self.write(doc! { "update": GAPS, "updates": [update] }, QUICK).await.map(drop)
    }
}
