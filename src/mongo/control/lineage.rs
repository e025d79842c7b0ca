//! The collections that retentiond has met, by UUID, so that it knows one again after a rename.

use std::collections::BTreeSet;

use bson::{Bson, doc};
use serde::{Deserialize, Serialize};

use super::database::Control;
use crate::{
    model::{Moment, Namespace},
    mongo::connect::MongoError,
};

const LINEAGES: &str = "lineages";
const LINEAGES_PER_WRITE: usize = 200;

/// A collection under one name and one UUID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identified {
    pub namespace: Namespace,
    pub uuid: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub current: Identified,
    /// What it was, or may have been, before.
    pub former: Vec<Identified>,
    /// The UUIDs among those whose documents it was seen to have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proven: Vec<String>,
    /// A rename into another database gives a collection a new UUID, and only its documents show what it was.
    pub samples: Vec<Sample>,
    /// When it was first missed.
    pub gone_at: Option<Moment>,
}

impl Lineage {
    /// The other names that it is sure to have had.
    pub fn former_names(&self) -> BTreeSet<Namespace> {
        let sure = self.former.iter().filter(|one| one.uuid == self.current.uuid || self.proven.contains(&one.uuid));
        sure.map(|one| one.namespace.clone()).filter(|name| *name != self.current.namespace).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub id: Bson,
    pub sha256: String,
}

impl Control {
    pub async fn lineages(&self) -> Result<Vec<Lineage>, MongoError> {
        self.all(LINEAGES, doc! {}).await
    }

    pub async fn lineage(&self, uuid: bson::Uuid) -> Result<Option<Lineage>, MongoError> {
        self.get(LINEAGES, uuid.to_string().into()).await
    }

    /// In their order.
    pub async fn save_lineages(&self, lineages: &[Lineage]) -> Result<(), MongoError> {
        for part in lineages.chunks(LINEAGES_PER_WRITE) {
            let keyed: Vec<_> = part.iter().map(|one| (Bson::from(&one.current.uuid), one)).collect();
            self.put_all(LINEAGES, keyed).await?;
        }
        Ok(())
    }

    pub async fn forget_lineage(&self, lineage: &Lineage) -> Result<(), MongoError> {
        self.forget_export_spans(&lineage.current.uuid).await?;
        self.remove(LINEAGES, doc! { "_id": &lineage.current.uuid }).await
    }
}
