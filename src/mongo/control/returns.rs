//! How many documents were restored into the collection that they came from. They can be deleted once more.

use bson::{doc, oid::ObjectId};
use serde::Deserialize;

use super::database::Control;
use crate::{
    model::{Moment, Namespace},
    mongo::connect::MongoError,
};

pub const RETURNS: &str = "restored";

#[derive(Deserialize)]
pub struct Returned {
    pub namespace: Namespace,
    pub at: Moment,
    pub documents: i64,
}

/// The count of one restore.
pub struct ReturnCounter {
    control: Control,
    id: ObjectId,
    namespace: Namespace,
    at: Moment,
}

impl ReturnCounter {
    /// Add all that is about to be inserted, and take off afterwards what was refused: a crash then counts too many
    /// of one batch, and no delete is ever left unexplained.
    pub async fn add(&self, documents: i64) -> Result<(), MongoError> {
        let first = doc! { "namespace": self.namespace.to_string(), "at": self.at.to_string() };
        let update = doc! { "$inc": { "documents": documents }, "$setOnInsert": first };
        if documents != 0 {
            self.control.modify(RETURNS, doc! { "_id": self.id }, update, true).await?;
        }
        Ok(())
    }
}

impl Control {
    /// `None` where there is no control database, which has no deletes to explain.
    pub async fn return_counter(&self, namespace: &Namespace) -> Result<Option<ReturnCounter>, MongoError> {
        let (at, namespace) = (self.mongo.server().await?.now, namespace.clone());
        Ok(self.identity().await?.map(|_| ReturnCounter { control: self.clone(), id: ObjectId::new(), namespace, at }))
    }

    pub async fn returns(&self) -> Result<Vec<Returned>, MongoError> {
        self.all(RETURNS, doc! {}).await
    }
}
