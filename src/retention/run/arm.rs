//! From a permit to deleters. There is no other way to them.

use std::sync::Arc;

use super::facts::FactReader;
use crate::{
    model::{ControlId, TimeFormat},
    mongo::{
        catalog::Kind,
        connect::Topology,
        delete::{DeleteError, DeleteSpec, Deleter, FencedSession},
        read::{ReferenceRecheck, TimeAccess},
        write::Rollups,
    },
    retention::{
        base::{LeaseGuard, WorkError},
        holds::HoldCopies,
        permit::{Permit, PermitFacts, decide},
    },
};

const DELETERS: usize = 3;

/// Raised, so that whoever changes a hold or a pause from now on stops their deletes.
pub struct Fences(Vec<FencedSession>);

impl Fences {
    /// `control_id` is the identity that the control database had when the turn began.
    pub async fn raise(
        reader: FactReader<'_>,
        lease_guard: &LeaseGuard,
        control_id: &ControlId,
    ) -> Result<Self, WorkError> {
        let mut sessions = Vec::new();
        for number in 0..DELETERS {
            sessions.push(Deleter::fenced(reader.control, &lease_guard.lease, number).await?);
        }
        // Anyone who takes the lease after this check will find the fences, and revoke them.
        lease_guard.confirm().await?;
        let is_ours = reader.control.identity().await?.as_ref() == Some(control_id);
        if is_ours { Ok(Self(sessions)) } else { Err(DeleteError::Fenced.into()) }
    }

    /// Reads the holds and pauses again, and decides again. A blocker that has come meanwhile ends this round.
    pub async fn arm(
        self,
        reader: FactReader<'_>,
        facts: PermitFacts<'_>,
        copies: &HoldCopies,
        access: &TimeAccess,
        rollups: Option<Rollups>,
    ) -> Result<(Permit, Vec<Deleter>), WorkError> {
        let holds_and_pauses = reader.holds_and_pauses(&reader.control.holds().await?, copies).await?;
        let permit = decide(&PermitFacts { holds_and_pauses, ..facts }).map_err(|_| DeleteError::Fenced)?;
        let spec = Arc::new(spec(reader, &permit, access, rollups).await);
        Ok((permit, self.0.into_iter().map(|session| session.with_spec(spec.clone())).collect()))
    }
}

async fn spec(reader: FactReader<'_>, permit: &Permit, access: &TimeAccess, rollups: Option<Rollups>) -> DeleteSpec {
    let FactReader { info, policy, .. } = reader;
    // A bucket's measurements were checked when it was read, and its content is guarded.
    let is_as_written = access.source.is_as_written();
    DeleteSpec {
        access: access.clone(),
        collection_uuid: info.uuid,
        shard_key: info.shard_key.clone(),
        query: if is_as_written { permit.query().clone() } else { bson::Document::new() },
        references: if is_as_written { policy.references().to_vec() } else { Vec::new() },
        referrers: permit.referrers().to_vec(),
        recheck: ReferenceRecheck::new(policy.references().to_vec(), reader.config.audit.query_timeout),
        in_transactions: info.has_transactions(),
        is_collated: info.collection.is_collated(),
        has_id_index: is_as_written && info.collection.kind != Kind::Clustered,
        range_index: range_index(reader, permit, access).await,
        policy: policy.name.clone(),
        archive: policy.store().map(|archive| archive.name.clone()),
        archive_url: policy.store().map(|archive| archive.location.to_string()),
        cutoff: permit.cutoff(),
        rollups,
        sizer: <_>::default(),
    }
}

/// `None` where a range of the index may hold many documents that stay, or where the server may walk more than
/// that range: on shards, in a partial index, for times that are not dates, and once the field has held an array.
async fn range_index(reader: FactReader<'_>, permit: &Permit, access: &TimeAccess) -> Option<String> {
    let TimeAccess { namespace, field, index, topology, .. } = access;
    let takes_all = permit.query().is_empty() && reader.policy.references().is_empty();
    let is_exact = *topology != Topology::Sharded && field.format == TimeFormat::Date;
    let index = index.as_ref().filter(|index| index.scope().is_empty())?;
    if !takes_all || !is_exact || !reader.info.has_transactions() {
        return None;
    }
    let limit = reader.config.audit.query_timeout;
    let has_arrays = reader.mongo.is_multikey(namespace, index.name(), &field.path, permit.query(), limit).await;
    matches!(has_arrays, Ok(false)).then(|| index.name().to_owned())
}
