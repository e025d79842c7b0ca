//! From a permit to deleters. There is no other way to them.

use std::sync::Arc;

use super::facts::FactReader;
use crate::{
    model::{ControlId, Namespace},
    mongo::{
        catalog::Kind,
        connect::Topology,
        delete::{DeleteError, DeleteSpec, Deleter, FamilySpec, FencedSession},
        read::{ReferenceRecheck, Source, TimeAccess, family::Member},
    },
    policy::{Reference, ReferrerState},
    retention::{
        base::WorkError,
        holds::HoldCopies,
        permit::{Permit, PermitFacts, decide},
        pipeline::Pipeline,
    },
};

const DELETERS: usize = 3;

/// What it takes to get deleters for a pass, once nothing has blocked the policy.
pub struct Arming<'a> {
    pub pipeline: &'a Pipeline<'a>,
    pub reader: FactReader<'a>,
    pub facts: PermitFacts<'a>,
    pub copies: &'a HoldCopies,
    /// The identity that the control database had when the turn began.
    pub control_id: &'a ControlId,
}

/// Raised, so that whoever changes a hold or a pause from now on stops their deletes.
struct Fences(Vec<FencedSession>);

impl Arming<'_> {
    /// For the documents of one member of the family. The policy's own collection is the first.
    pub async fn arm(&self, head: usize) -> Result<(Permit, Vec<Deleter>), WorkError> {
        let Self { pipeline, reader, .. } = self;
        for member in pipeline.members() {
            if let Some(destination) = &member.destination {
                destination.bind(reader.control).await?;
            }
        }
        if pipeline.family.is_some() {
            reader.control.prepare_intents().await?;
        }
        self.decide_behind(self.raise_fences().await?, head).await
    }

    async fn raise_fences(&self) -> Result<Fences, WorkError> {
        let (pipeline, control, mut sessions) = (self.pipeline, self.reader.control, Vec::new());
        let children: Vec<Namespace> = pipeline.children.iter().map(|child| child.info.namespace().clone()).collect();
        for number in 0..DELETERS {
            sessions.push(Deleter::fenced(control, &pipeline.lease_guard.lease, &children, number).await?);
        }
        // Anyone who takes a lease after this check will find the fences, and revoke them.
        for member in pipeline.members() {
            member.lease_guard.confirm().await?;
        }
        let is_ours = control.identity().await?.as_ref() == Some(self.control_id);
        if is_ours { Ok(Fences(sessions)) } else { Err(DeleteError::Fenced.into()) }
    }

    /// Reads the holds and pauses again, and decides again. A blocker that has come meanwhile ends this round.
    async fn decide_behind(&self, fences: Fences, head: usize) -> Result<(Permit, Vec<Deleter>), WorkError> {
        let holds_and_pauses = self.reader.holds_and_pauses(&self.reader.control.holds().await?, self.copies).await?;
        let permit =
            decide(&PermitFacts { holds_and_pauses, ..self.facts.clone() }).map_err(|_| DeleteError::Fenced)?;
        let spec = Arc::new(self.spec(&permit, head).await?);
        Ok((permit, fences.0.into_iter().map(|session| session.with_spec(spec.clone())).collect()))
    }

    async fn spec(&self, permit: &Permit, head: usize) -> Result<DeleteSpec, WorkError> {
        let (Self { pipeline, reader, .. }, access) = (self, self.pipeline.access()?);
        let (info, policy) = (&pipeline.member(head).info, reader.policy);
        // A bucket's measurements were checked when it was read, and its content is guarded.
        let is_as_written = access.source.is_as_written();
        let family = pipeline.family.as_ref().map(|family| Arc::new(family.under_holds(permit.held_children())));
        let links = family.iter().flat_map(|family| family.all_links.iter()).filter(|link| !link.leads_to_chunks());
        let own = policy.references().iter().map(|reference| (access.namespace.clone(), reference.clone()));
        let searched = own.chain(links.flat_map(Reference::within)).collect();
        let spec = DeleteSpec {
            collection_uuid: info.uuid,
            shard_key: info.shard_key.clone(),
            query: if is_as_written { permit.query().clone() } else { bson::Document::new() },
            references: if is_as_written { policy.references().to_vec() } else { Vec::new() },
            referrers: permit.referrers().to_vec(),
            recheck: ReferenceRecheck::new(searched, reader.config.audit.query_timeout),
            in_transactions: info.has_transactions(),
            is_collated: info.collection.is_collated(),
            has_id_index: is_as_written && info.collection.kind != Kind::Clustered,
            range_index: if head == 0 { range_index(*reader, permit, &access).await } else { None },
            access,
            policy: policy.name.clone(),
            archive: policy.store().map(|archive| archive.name.clone()),
            archive_url: policy.store().map(|archive| archive.location.to_string()),
            cutoff: permit.cutoff(),
            groups: permit.groups().cloned(),
            rollups: pipeline.rollups.clone(),
            sizer: <_>::default(),
            family: family.map(|family| FamilySpec { family, head }),
        };
        Ok(if head == 0 { spec } else { for_orphans(spec) })
    }
}

/// Children go for want of a parent, and not for their time.
fn for_orphans(spec: DeleteSpec) -> DeleteSpec {
    let Some(FamilySpec { family, head }) = spec.family.clone() else { return spec };
    let own = &family.members[head];
    let parents = family.links.iter().filter(|link| link.child == head).map(|link| &family.members[link.parent]);
    let referrer = |parent: &Member| ReferrerState {
        namespace: parent.namespace.clone(),
        uuid: parent.uuid.to_string(),
        is_empty: false,
    };
    DeleteSpec {
        access: TimeAccess { namespace: own.namespace.clone(), index: None, source: Source::Children, ..spec.access },
        query: own.unheld(),
        groups: None,
        references: Vec::new(),
        referrers: parents.map(referrer).collect(),
        ..spec
    }
}

/// `None` where a range of the index may hold many documents that stay, or where the server may walk more than
/// that range: on shards, in a partial index, for times that are not dates, and once the field has held an array.
async fn range_index(reader: FactReader<'_>, permit: &Permit, access: &TimeAccess) -> Option<String> {
    let TimeAccess { namespace, field, index, topology, .. } = access;
    let takes_all = permit.query().is_empty() && reader.policy.references().is_empty() && permit.groups().is_none();
    let is_exact = *topology != Topology::Sharded && field.is_date();
    let index = index.as_ref().filter(|index| index.scope().is_empty())?;
    if !takes_all || !is_exact || !reader.info.has_transactions() {
        return None;
    }
    let limit = reader.config.audit.query_timeout;
    let has_arrays = reader.mongo.is_multikey(namespace, index.name(), &field.path, permit.query(), limit).await;
    matches!(has_arrays, Ok(false)).then(|| index.name().to_owned())
}
