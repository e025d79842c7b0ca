//! The stop switch.

use bson::{Bson, doc};
use serde::{Deserialize, Serialize};

use super::{database::Control, trail::Signature};
use crate::{model::Namespace, mongo::connect::MongoError};

const PAUSES: &str = "pauses";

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
}
