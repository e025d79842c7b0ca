//! A collection as the server describes it now, and how a policy's work on it has to be done.

use bson::{Document, Uuid};

use super::{error::WorkError, refusal::Refusal};
use crate::{
    archive::{Claimant, Codec, Digest, Origin, Scheme, WrittenFor},
    model::{ControlId, Filter, Moment, Namespace, TimeField, may_name_position, shell},
    mongo::{
        Mongo,
        catalog::{Collection, Index, Kind, Spread, Ttl},
        connect::{Server, Topology, Version},
        control::{Control, Progress},
        read::{Series, TimeAccess, groups::GroupRules},
    },
    policy::Policy,
};

pub struct CollectionInfo {
    pub server: Server,
    pub collection: Collection,
    pub uuid: Uuid,
    pub indexes: Vec<Index>,
    pub spread: Spread,
    pub shard_key: Vec<String>,
}

impl CollectionInfo {
    /// `None` if there is no such collection.
    pub async fn observe(mongo: &Mongo, namespace: &Namespace) -> Result<Option<Self>, WorkError> {
        let server = mongo.server().await?;
        let Some(collection) = mongo.describe(namespace).await? else { return Ok(None) };
        let uuid = collection.uuid.ok_or(Refusal::View)?;
        let (indexes, spread) = mongo.layout(&server, &collection).await?;
        let shard_key =
            if server.topology == Topology::Sharded { mongo.shard_key(namespace).await? } else { Vec::new() };
        Ok(Some(Self { server, collection, uuid, indexes, spread, shard_key }))
    }

    pub fn namespace(&self) -> &Namespace {
        &self.collection.namespace
    }

    pub fn series(&self) -> Option<Series> {
        Series::of(&self.collection)
    }

    pub fn claimant<'a>(&self, control_id: &'a ControlId) -> Claimant<'a> {
        Claimant { control_id, collection_uuid: self.uuid, overhang: self.collection.bucket_span().unwrap_or_default() }
    }

    /// Each at its shortest on any shard.
    pub fn ttls(&self) -> Vec<Ttl> {
        self.spread.shortest(self.collection.working_ttls(&self.indexes, self.server.version))
    }

    /// MongoDB refuses `collMod` on the TTL index of a time series.
    pub fn can_change(&self, ttl: &Ttl) -> bool {
        self.collection.kind != Kind::TimeSeries || ttl.index.is_none()
    }

    pub fn has_ttl_to_park(&self) -> bool {
        self.ttls().iter().any(|ttl| !ttl.is_parked() && self.can_change(ttl))
    }

    pub fn origin(&self, policy: &Policy, scheme: Scheme, control_id: &ControlId, cutoff: Moment) -> Origin {
        Origin {
            codec: if scheme.dated_by_parent { Codec::of(policy).without_columns() } else { Codec::of(policy) },
            fields: policy.fields().filter(|_| !scheme.dated_by_parent).map(<[_]>::to_vec),
            control_id: control_id.to_owned(),
            namespace: self.namespace().clone(),
            scheme,
            options: self.collection.options.clone(),
            indexes: Origin::specifications(self.indexes.iter().map(|index| index.0.clone())),
            policy: policy.name.clone(),
            cutoff,
            exported_at: self.server.now,
            written_for: Some(WrittenFor::Export),
            links: <_>::default(),
            linked_by_collation: false,
        }
    }

    /// The checkpoints, as far as they can be known without the store.
    pub async fn progress(&self, control: &Control, policy: &Policy) -> Result<Progress, WorkError> {
        self.progress_under(control, policy, &self.scheme(policy)?).await
    }

    pub async fn progress_under(
        &self,
        control: &Control,
        policy: &Policy,
        scheme: &Scheme,
    ) -> Result<Progress, WorkError> {
        let location = policy.store().map(|archive| archive.location.to_string());
        let scope =
            serde_json::json!([location, scheme, policy.filter.as_ref().map(Filter::canonical), policy.fields()]);
        Ok(control.progress(self.namespace(), &policy.name, &Digest::of(scope.to_string().as_bytes()).hex()).await?)
    }

    pub fn has_change_stream(&self) -> bool {
        self.collection.kind != Kind::TimeSeries && self.server.topology != Topology::Standalone
    }

    pub fn has_transactions(&self) -> bool {
        match self.collection.kind {
            Kind::Capped => false,
            Kind::TimeSeries if self.server.version < Version(6, 0) => false,
            _ => self.server.topology != Topology::Standalone,
        }
    }

    pub fn scheme(&self, policy: &Policy) -> Result<Scheme, Refusal> {
        let own = self.collection.own_time_field();
        match self.collection.kind {
            _ if self.collection.is_gridfs && !policy.takes_bucket(self.namespace()) => return Err(Refusal::GridFs),
            Kind::TimeSeries if policy.time(own) != own.map(TimeField::date) => {
                return Err(Refusal::SeriesTime(own.unwrap_or_default().to_owned()));
            }
            kind if kind != Kind::TimeSeries && !policy.rollups.is_empty() => return Err(Refusal::RollupSource),
            Kind::Capped if policy.deletes() && self.server.version < Version(6, 0) => {
                return Err(Refusal::CappedDelete);
            }
            _ => {}
        }
        let time_field = policy.time(own).ok_or_else(|| Refusal::NoTimeField(policy.name.clone()))?;
        Ok(Scheme {
            collection_uuid: self.uuid,
            time_field,
            shard_key: self.shard_key.clone(),
            meta_field: self.collection.meta_field().map(str::to_owned),
            dated_by_parent: false,
        })
    }

    /// `None` for a policy without `retain_by` and `keep_last`.
    pub async fn group_rules(&self, mongo: &Mongo, policy: &Policy) -> Result<Option<GroupRules>, WorkError> {
        if !policy.has_group_rules() {
            return Ok(None);
        }
        let access = self.access(&self.scheme(policy)?.time_field, &policy.query())?;
        let rules = mongo.group_rules(policy, (&self.collection, &self.indexes), access, self.server.now).await?;
        Ok(rules.map_err(Refusal::Groups)?)
    }

    /// The way to the matches of `query` in the order of `field`.
    pub fn access(&self, field: &TimeField, query: &Document) -> Result<TimeAccess, Refusal> {
        if may_name_position(&field.path) {
            return Err(Refusal::TimeAtPosition(field.path.clone()));
        }
        TimeAccess::find(&self.collection, &self.indexes, self.server.topology, field, query).ok_or_else(|| {
            Refusal::NoTimeIndex { field: field.path.clone(), fix: shell::create_index(self.namespace(), &field.path) }
        })
    }
}
