//! What operators set to stop or allow deletion: holds, pauses and grants.

use bson::{Bson, Uuid, doc};
use serde::{Deserialize, Serialize};

use super::{Control, Signature};
use crate::{
    mongo::MongoError,
    policy::{Filter, Grant, Namespace},
};

const HOLDS: &str = "holds";
const PAUSES: &str = "pauses";
const GRANTS: &str = "grants";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub name: String,
    pub namespace: Namespace,
    /// So that the hold follows the collection through a rename.
    pub collection_uuid: Option<String>,
    #[serde(rename = "where")]
    pub condition: String,
    #[serde(flatten)]
    pub signature: Signature,
}

impl Hold {
    pub fn filter(&self) -> Result<Filter, MongoError> {
        Filter::parse_portable(&self.condition)
            .map_err(|_| MongoError::Reply(format!("the condition of the hold {:?} is damaged", self.name)))
    }

    pub fn applies_to(&self, namespace: &Namespace, uuid: Option<Uuid>) -> bool {
        self.namespace == *namespace || uuid.is_some_and(|uuid| self.collection_uuid == Some(uuid.to_string()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    /// `None` is every collection.
    pub namespace: Option<Namespace>,
    #[serde(flatten)]
    pub signature: Signature,
}

impl Pause {
    pub fn applies_to(&self, namespace: &Namespace) -> bool {
        self.namespace.as_ref().is_none_or(|paused| paused == namespace)
    }

    fn id(namespace: Option<&Namespace>) -> Bson {
        namespace.map_or_else(|| "*".to_owned(), ToString::to_string).into()
    }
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

    pub async fn remove_hold(&self, name: &str) -> Result<(), MongoError> {
        self.remove(HOLDS, doc! { "_id": name }).await
    }

    pub async fn pauses(&self) -> Result<Vec<Pause>, MongoError> {
        self.all(PAUSES, doc! {}).await
    }

    /// One that covers the collection, if any does.
    pub async fn pause_on(&self, namespace: &Namespace) -> Result<Option<Pause>, MongoError> {
        Ok(self.pauses().await?.into_iter().find(|pause| pause.applies_to(namespace)))
    }

    pub async fn add_pause(&self, pause: &Pause) -> Result<(), MongoError> {
        self.put(PAUSES, Pause::id(pause.namespace.as_ref()), pause).await
    }

    pub async fn remove_pause(&self, namespace: Option<&Namespace>) -> Result<(), MongoError> {
        self.remove(PAUSES, doc! { "_id": Pause::id(namespace) }).await
    }

    pub async fn grants(&self) -> Result<Vec<Grant>, MongoError> {
        self.all(GRANTS, doc! {}).await
    }

    pub async fn grant(&self, namespace: &Namespace) -> Result<Option<Grant>, MongoError> {
        self.get(GRANTS, namespace.to_string().into()).await
    }

    pub async fn save_grant(&self, grant: &Grant) -> Result<(), MongoError> {
        self.put(GRANTS, grant.namespace.to_string().into(), grant).await
    }
}
