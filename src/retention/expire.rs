//! Managed expiry. There is no checkpoint to trust here: whatever is still there and eligible is unfinished work.

use std::sync::Arc;

use super::{
    WorkError,
    job::Outcome,
    pace::Pacer,
    pass::{Limits, Mode, Pass},
    task::Task,
};
use crate::{
    archive::Check,
    mongo::{
        catalog::Kind,
        control::Progress,
        delete::{DeleteError, Deleter, FencedSession, Order, largest_unit},
        scan::{DueBy, TimeAccess},
        server::Topology,
    },
    policy::{Assignment, Moment, TimeFormat, TimeRange},
};

const DELETERS: usize = 3;

impl Task<'_> {
    pub(super) async fn expire(&self, assignment: &Assignment, progress: &mut Progress) -> Result<Outcome, WorkError> {
        let cutoff = self.retention_cutoff();
        let range = TimeRange { from: progress.deleting_from.unwrap_or(Moment::MIN), to: cutoff };
        let is_new_round = progress.deleting_from.is_none();
        if is_new_round {
            let query = self.deletable(assignment).await?;
            // A bucket that is only partly due still gets a pass, which counts it.
            let by = if self.access.series.is_some() { DueBy::Earliest } else { DueBy::Latest };
            if self.mongo.count_due(&self.access, range, &query, by, 1).await? == 0
                || self.should_gather(progress.last_expiry_batch_at, range, &query, DueBy::Latest).await?
            {
                return Ok(Outcome::Done);
            }
        }
        let mut pacer = Pacer::new(
            self.mongo.clone(),
            self.policy.load.clone(),
            largest_unit(self.subject.has_transactions()),
            self.job.config.daemon.max_replication_lag,
            self.mongo.server().await?.now,
        );
        pacer.wait_for_secondaries().await?;
        self.anchor_archive().await?;
        // Holds and pauses count only when read after the fences are up.
        let sessions = self.raise_fences().await?;
        let query = self.deletable(assignment).await?;
        if self.pause().await?.is_some() {
            return Err(DeleteError::Fenced.into());
        }
        let order = Arc::new(self.order(query.clone(), cutoff, self.range_index(&query).await));
        let deleters = sessions.into_iter().map(|session| session.with_order(order.clone())).collect();
        // A budget is for one cycle, so it is spent in one turn.
        let has_budget = self.policy.load.max_per_cycle.is_some();
        let limits = if has_budget { Limits::default() } else { self.job.limits() };
        let mode = Mode::Delete { deleters, pacer: Box::new(pacer) };
        let passed =
            Pass { access: self.access.clone(), range, query, check: Check::ReadBack, mode, limits }.run(self).await;
        progress.deleting_from = Some(passed.through).filter(|through| !passed.is_complete && *through > Moment::MIN);
        progress.last_expiry_batch_at = passed.written.map(|_| self.now).or(progress.last_expiry_batch_at);
        match self.conclude(passed, progress)? {
            _ if has_budget => Ok(Outcome::Done),
            // The stretch before the resume point has not been looked at for a while.
            Outcome::Done if !is_new_round => Ok(Outcome::Unsettled),
            outcome => Ok(outcome),
        }
    }

    /// `None` where a range of the index may hold many documents that stay, or where the server may walk more than
    /// that range: on shards, in a partial index, for times that are not dates, and once the field has held an array.
    async fn range_index(&self, query: &bson::Document) -> Option<String> {
        let TimeAccess { namespace, field, index, topology, .. } = &self.access;
        let takes_all = query.is_empty() && self.policy.references.is_empty();
        let is_exact = *topology != Topology::Sharded && field.format == TimeFormat::Date;
        let index = index.as_ref().filter(|index| index.partial_filter().is_none())?;
        if !takes_all || !is_exact || !self.subject.has_transactions() {
            return None;
        }
        let limit = self.job.config.audit.query_timeout;
        let has_arrays = self.mongo.is_multikey(namespace, index.name(), &field.path, query, limit).await;
        matches!(has_arrays, Ok(false)).then(|| index.name().to_owned())
    }

    fn order(&self, query: bson::Document, cutoff: Moment, range_index: Option<String>) -> Order {
        // A bucket's measurements were checked when it was read, and its content is guarded.
        let is_series = self.access.series.is_some();
        Order {
            access: self.access.clone(),
            collection_uuid: self.subject.uuid,
            shard_key: self.subject.shard_key.clone(),
            query: if is_series { bson::Document::new() } else { query },
            references: if is_series { Vec::new() } else { self.policy.references.clone() },
            in_transactions: self.subject.has_transactions(),
            is_collated: self.subject.collection.is_collated(),
            has_id_index: !is_series && self.subject.collection.kind != Kind::Clustered,
            range_index,
            policy: self.policy.name.clone(),
            archive: self.policy.store().map(|archive| archive.name.clone()),
            cutoff,
        }
    }

    async fn raise_fences(&self) -> Result<Vec<FencedSession>, WorkError> {
        let lease = &self.tenure.lease;
        let mut sessions = Vec::new();
        for number in 0..DELETERS {
            sessions.push(Deleter::fenced(&self.control, lease, number).await?);
        }
        // Anyone who takes the lease after this check will find the fences, and revoke them.
        self.tenure.confirm().await?;
        let is_ours = self.control.identity().await?.as_deref() == Some(self.cluster);
        if is_ours { Ok(sessions) } else { Err(DeleteError::Fenced.into()) }
    }
}
