//! A collection as the server describes it now, and how a policy's work on it has to be done.

use bson::{Document, Uuid};

use super::{Refusal, WorkError};
use crate::{
    archive::Scheme,
    mongo::{
        Mongo,
        catalog::{Collection, Index, Kind},
        scan::TimeAccess,
        server::{Server, Topology, Version},
    },
    policy::{Namespace, Policy, TimeField, shell},
};

pub struct Subject {
    pub server: Server,
    pub collection: Collection,
    pub uuid: Uuid,
    pub indexes: Vec<Index>,
    pub shard_key: Vec<String>,
}

impl Subject {
    /// `None` if there is no such collection.
    pub async fn observe(mongo: &Mongo, namespace: &Namespace) -> Result<Option<Self>, WorkError> {
        let server = mongo.server().await?;
        let Some(collection) = mongo.describe(namespace).await? else { return Ok(None) };
        let uuid = collection.uuid.ok_or(Refusal::View)?;
        let indexes = mongo.indexes(namespace).await?;
        let shard_key =
            if server.topology == Topology::Sharded { mongo.shard_key(namespace).await? } else { Vec::new() };
        Ok(Some(Self { server, collection, uuid, indexes, shard_key }))
    }

    pub fn namespace(&self) -> &Namespace {
        &self.collection.namespace
    }

    pub fn has_transactions(&self) -> bool {
        self.server.topology != Topology::Standalone && self.collection.kind != Kind::Capped
    }

    pub fn scheme(&self, policy: &Policy) -> Result<Scheme, Refusal> {
        match self.collection.kind {
            _ if self.collection.is_gridfs => return Err(Refusal::GridFs),
            Kind::TimeSeries => return Err(Refusal::TimeSeries),
            Kind::Capped if policy.delete && self.server.version < Version(6, 0) => return Err(Refusal::CappedDelete),
            _ => {}
        }
        let time_field =
            policy.time(self.collection.own_time_field()).ok_or_else(|| Refusal::NoTimeField(policy.name.clone()))?;
        Ok(Scheme { collection_uuid: self.uuid, time_field, shard_key: self.shard_key.clone() })
    }

    /// The way to the matches of `query` in the order of `field`.
    pub fn access(&self, field: &TimeField, query: &Document) -> Result<TimeAccess, Refusal> {
        let is_stored_in_order = self.collection.own_time_field() == Some(field.path.as_str());
        let index = match Index::for_time(&self.indexes, &field.path, query) {
            _ if is_stored_in_order => None,
            Some(index) => Some(index.clone()),
            None => {
                return Err(Refusal::NoTimeIndex {
                    field: field.path.clone(),
                    mend: shell::create_time_index(self.namespace(), &field.path),
                });
            }
        };
        Ok(TimeAccess {
            namespace: self.namespace().clone(),
            field: field.clone(),
            index,
            topology: self.server.topology,
        })
    }
}
