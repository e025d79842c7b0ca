//! The keys of parents that are being deleted, so that any daemon can find the children that they leave.

use std::time::Duration;

use bson::{Binary, Bson, Document, RawArrayBuf, RawDocument, Uuid, doc, oid::ObjectId, rawdoc, spec::BinarySubtype};
use serde::{Deserialize, Serialize};

use super::database::Control;
use crate::{
    model::{Link, Moment, Namespace},
    mongo::{
        connect::{MongoError, QUICK},
        read::family::{Family, FamilyLink},
    },
};

pub const INTENTS: &str = "intents";
/// An intent is checked once more after this, by when any transaction that saw the parent has ended.
pub const INTENT_GRACE: Duration = Duration::from_secs(120);
const PAGE: i32 = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    #[serde(rename = "_id")]
    pub id: ObjectId,
    /// The collection that the policy covers.
    pub namespace: Namespace,
    collection_uuid: String,
    pub policy: String,
    pub link: Link,
    /// Of the link's two collections, which may be renamed.
    uuids: [String; 2],
    /// When it was first seen to have no children left.
    pub clear_since: Option<bson::DateTime>,
    /// BSON, so that no key is taken for an operator.
    keys: Binary,
}

/// The intents of one link whose children are still there.
#[derive(Deserialize)]
pub struct OpenIntents {
    pub namespace: Namespace,
    pub policy: String,
    pub link: Link,
}

fn uuids(family: &Family, link: &FamilyLink) -> [String; 2] {
    [link.parent, link.child].map(|member| family.members[member].uuid.to_string())
}

impl Intent {
    /// Each key comes with the time of its family.
    pub(in crate::mongo) fn new(
        family: &Family,
        link: &FamilyLink,
        policy: &str,
        keys: Vec<(Moment, Bson)>,
    ) -> Result<Self, MongoError> {
        let mut pairs = RawArrayBuf::new();
        for (time, key) in keys {
            pairs.push(rawdoc! { "t": time.millis(), "k": bson::RawBson::try_from(key)? });
        }
        let root = &family.members[0];
        Ok(Self {
            id: ObjectId::new(),
            namespace: root.namespace.clone(),
            collection_uuid: root.uuid.to_string(),
            policy: policy.to_owned(),
            link: link.link.clone(),
            uuids: uuids(family, link),
            clear_since: None,
            keys: Binary { subtype: BinarySubtype::Generic, bytes: pairs.as_bytes().to_vec() },
        })
    }

    pub fn keys(&self) -> Result<Vec<(Moment, Bson)>, MongoError> {
        let pair = |entry: bson::raw::RawBsonRef<'_>| {
            let pair = entry.as_document()?;
            Some((Moment::from_millis(pair.get_i64("t").ok()?), pair.get("k").ok()??.try_into().ok()?))
        };
        let pairs = RawDocument::from_bytes(&self.keys.bytes)?.iter().map(|entry| pair(entry.ok()?.1));
        pairs.collect::<Option<_>>().ok_or_else(|| MongoError::Reply(format!("a document in {INTENTS} is damaged")))
    }

    /// The position of its link in `family`, unless the policy has lost it or one of its collections was replaced.
    pub fn link_in(&self, family: &Family) -> Option<usize> {
        let is_same = |one: &FamilyLink| {
            uuids(family, one) == self.uuids && (&one.link.key, &one.link.field) == (&self.link.key, &self.link.field)
        };
        family.links.iter().position(is_same)
    }
}

impl Control {
    /// A transaction cannot create the collection that it writes to.
    pub async fn prepare_intents(&self) -> Result<(), MongoError> {
        let indexes = [doc! { "key": { "collection_uuid": 1, "_id": 1 }, "name": "collection_uuid_1__id_1" }];
        self.write(doc! { "createIndexes": INTENTS, "indexes": &indexes[..] }, QUICK).await.map(drop)
    }

    /// The next of a collection's intents that have not been seen clear since `clear_before`.
    pub async fn intents(
        &self,
        root: Uuid,
        clear_before: Moment,
        after: Option<ObjectId>,
    ) -> Result<Vec<Intent>, MongoError> {
        let mut query =
            doc! { "collection_uuid": root.to_string(), "clear_since": { "$not": { "$gte": clear_before } } };
        query.extend(after.map(|after| ("_id".to_owned(), doc! { "$gt": after }.into())));
        let mut find = self.find(INTENTS, query);
        find.extend(doc! { "sort": { "_id": 1 }, "limit": PAGE });
        let found = self.mongo.collect(&self.database, find, QUICK).await?;
        Ok(found.into_iter().map(bson::deserialize_from_document).collect::<Result<_, _>>()?)
    }

    pub async fn has_intents(&self, root: Uuid) -> Result<bool, MongoError> {
        let query = doc! { "collection_uuid": root.to_string() };
        self.mongo.has_match(&Namespace::new(&self.database, INTENTS), query, QUICK).await
    }

    pub async fn has_intents_under(&self, root: &Namespace) -> Result<bool, MongoError> {
        self.mongo
            .has_match(&Namespace::new(&self.database, INTENTS), doc! { "namespace": root.to_string() }, QUICK)
            .await
    }

    pub async fn note_clear(&self, ids: &[ObjectId]) -> Result<(), MongoError> {
        self.change_intents(ids, doc! { "$currentDate": { "clear_since": true } }).await
    }

    pub async fn note_open(&self, ids: &[ObjectId]) -> Result<(), MongoError> {
        self.change_intents(ids, doc! { "$unset": { "clear_since": 1 } }).await
    }

    async fn change_intents(&self, ids: &[ObjectId], change: Document) -> Result<(), MongoError> {
        if ids.is_empty() {
            return Ok(());
        }
        let update = doc! { "q": { "_id": { "$in": ids } }, "u": change, "multi": true };
        self.write(doc! { "update": INTENTS, "updates": [update] }, QUICK).await.map(drop)
    }

    pub async fn remove_intents(&self, ids: &[ObjectId]) -> Result<(), MongoError> {
        if ids.is_empty() { Ok(()) } else { self.remove(INTENTS, doc! { "_id": { "$in": ids } }).await }
    }

    /// Of those that were recorded before `before`.
    pub async fn open_intents(&self, before: Moment) -> Result<Vec<OpenIntents>, MongoError> {
        let seconds = u32::try_from(before.millis() / 1000).unwrap_or(0);
        let pipeline = [
            doc! { "$match": { "_id": { "$lt": ObjectId::from_parts(seconds, [0; 5], [0; 3]) }, "clear_since": null } },
            doc! { "$group": { "_id": { "namespace": "$namespace", "policy": "$policy", "link": "$link" } } },
            doc! { "$replaceWith": "$_id" },
        ];
        let found = self.mongo.aggregate(&Namespace::new(&self.database, INTENTS), &pipeline, QUICK).await?;
        Ok(found.into_iter().map(bson::deserialize_from_document).collect::<Result<_, _>>()?)
    }
}
