//! The retention that each tenant had when deletion was last allowed, to which an edit of the lookup is compared.

use std::collections::HashMap;

use bson::{Binary, doc, spec::BinarySubtype};
use serde::{Deserialize, Serialize};

use super::database::{Control, id};
use crate::{
    archive::Digest,
    model::{Moment, Namespace, Period},
    mongo::connect::MongoError,
};

const LOOKUPS: &str = "lookups";

/// A digest of its key, so that the record names nobody.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId([u8; 8]);

impl TenantId {
    pub fn of(key: &[u8]) -> Self {
        Self(Digest::of(key).prefix())
    }
}

/// What edits have made due without an approval since a certain time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shortenings {
    pub since: Moment,
    pub tenants: u32,
    pub documents: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovedLookup {
    pub namespace: Namespace,
    pub policy: String,
    periods: Vec<Period>,
    /// For each tenant, its digest and the position of its period.
    tenants: Binary,
    pub recent: Shortenings,
    /// When an edit last made old documents due.
    pub shortened_at: Moment,
}

impl ApprovedLookup {
    /// `tenants` are in order, and give positions in `periods`.
    pub fn new(namespace: &Namespace, policy: &str, periods: Vec<Period>, tenants: &[(TenantId, usize)]) -> Self {
        let entry = |(id, period): &(TenantId, usize)| id.0.into_iter().chain((*period as u32).to_le_bytes());
        let tenants = Binary { subtype: BinarySubtype::Generic, bytes: tenants.iter().flat_map(entry).collect() };
        let (namespace, policy) = (namespace.clone(), policy.to_owned());
        Self { namespace, policy, periods, tenants, recent: <_>::default(), shortened_at: Moment::MIN }
    }

    pub fn under(&self, policy: &str) -> Self {
        Self { policy: policy.to_owned(), ..self.clone() }
    }

    /// Later edits are counted afresh.
    pub fn approved(self) -> Self {
        Self { recent: <_>::default(), ..self }
    }

    pub fn periods(&self) -> HashMap<TenantId, &Period> {
        let entry = |bytes: &[u8; 12]| {
            let (id, position) = (bytes.first_chunk()?, u32::from_le_bytes(*bytes.last_chunk()?));
            Some((TenantId(*id), self.periods.get(position as usize)?))
        };
        self.tenants.bytes.as_chunks().0.iter().filter_map(entry).collect()
    }
}

impl Control {
    pub async fn approved_lookups(&self, namespace: &Namespace) -> Result<Vec<ApprovedLookup>, MongoError> {
        self.all(LOOKUPS, doc! { "namespace": namespace.to_string() }).await
    }

    /// Unless its policy has one by now.
    pub async fn start_lookup(&self, lookup: &ApprovedLookup) -> Result<(), MongoError> {
        let mut stored = doc! { "_id": id(&lookup.namespace, &lookup.policy) };
        stored.extend(bson::serialize_to_document(lookup)?);
        self.insert_new(LOOKUPS, stored).await.map(drop)
    }

    /// It replaces those of the policies in `gone` too.
    pub async fn save_lookup(&self, lookup: &ApprovedLookup, gone: &[String]) -> Result<(), MongoError> {
        self.put(LOOKUPS, id(&lookup.namespace, &lookup.policy), lookup).await?;
        if gone.is_empty() {
            return Ok(());
        }
        self.remove(LOOKUPS, doc! { "namespace": lookup.namespace.to_string(), "policy": { "$in": gone } }).await
    }
}
