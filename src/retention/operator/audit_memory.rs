//! Spares the daemon's audit from reading, in every cycle, the old documents that a filter or a hold keeps.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use super::audit_tally::Tallier;
use crate::{
    archive::Digest,
    audit::{CountPlan, CountReason},
    model::{Link, Moment, Namespace, TimeFormat},
    mongo::{
        Mongo, MongoError,
        connect::locked,
        read::observe::{OrphanedChunks, Probe, ProbeTarget, TimeTally},
    },
    policy::AuditSettings,
};

/// Then they are all read again.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
/// A smaller collection costs little to read.
const FEWEST_DOCUMENTS: u64 = 10_000;
/// Fewer overdue documents are only those that wait for their batch.
const BACKLOG: u64 = 1000;
const FEWEST_CHUNKS: u64 = 500;

#[derive(Clone)]
enum Remembered {
    /// Only what is later needs reading.
    ClearBefore(Moment),
    /// A count of held documents, or a sample with nothing overdue, which another reading would only repeat.
    Whole(Box<TimeTally>),
}

/// A new one remembers nothing, so a single audit reads everything.
#[derive(Default)]
pub struct AuditMemory {
    /// Each with the time until which it counts.
    tallies: Mutex<HashMap<Digest, (Instant, Remembered)>>,
    orphans: Mutex<HashMap<Namespace, (Instant, OrphanedChunks)>>,
}

/// With the time for which it is.
fn worth_remembering(plan: &CountPlan, tally: &TimeTally) -> Option<(Duration, Remembered)> {
    let is_plain = [&tally.mistyped.group, &tally.too_early, &tally.placeholder].iter().all(|group| group.is_empty());
    let whole = |lasts| Some((lasts, Remembered::Whole(tally.clone().into())));
    let recounted = plan.policy().filter(|policy| policy.has_group_rules() || !plan.probe.time.is_date());
    match recounted {
        _ if tally.is_cut_short || tally.group_flaw.is_some() => None,
        _ if matches!(plan.reason, CountReason::Held | CountReason::Uncovered) => whole(REMEMBERED_FOR),
        Some(_) if tally.overdue.is_empty() && tally.tenant_doubts.is_empty() => whole(REMEMBERED_FOR),
        Some(policy) if tally.overdue.size.count < BACKLOG => whole(policy.batch_age.min(REMEMBERED_FOR)),
        Some(_) => None,
        None if tally.overdue.size.exact => {
            is_plain.then(|| (REMEMBERED_FOR, Remembered::ClearBefore(tally.oldest.unwrap_or(plan.probe.cutoff))))
        }
        None => whole(REMEMBERED_FOR).filter(|_| tally.overdue.is_empty()),
    }
}

impl AuditMemory {
    pub(super) async fn orphans(
        &self,
        mongo: &Mongo,
        chunks: ProbeTarget<'_>,
        link: &Link,
        now: Moment,
        limits: &AuditSettings,
    ) -> Result<OrphanedChunks, MongoError> {
        locked(&self.orphans).retain(|_, (at, _)| at.elapsed() < REMEMBERED_FOR);
        if let Some((_, known)) = locked(&self.orphans).get(&link.child) {
            return Ok(*known);
        }
        let found = mongo.orphaned_chunks(link, chunks.indexes, now, limits).await?;
        let is_large = chunks.storage.and_then(|storage| storage.documents) >= Some(FEWEST_CHUNKS);
        locked(&self.orphans).extend(is_large.then(|| (link.child.clone(), (Instant::now(), found))));
        Ok(found)
    }

    pub(super) async fn tally(&self, tallier: Tallier<'_>, plan: &CountPlan) -> Result<TimeTally, MongoError> {
        let Probe { time, scope, not_overdue, not_undated, goes_by_latest, is_early_only, .. } = &plan.probe;
        let target = tallier.target;
        let is_large = target.storage.and_then(|storage| storage.documents) >= Some(FEWEST_DOCUMENTS);
        let of_groups = plan.policy().filter(|policy| policy.has_group_rules());
        let reads_what_stays = of_groups.is_some()
            || time.formats.includes(TimeFormat::DotnetTicks)
            || time.is_date() && !(scope.is_empty() && not_overdue.is_empty());
        if !is_large || *is_early_only || !reads_what_stays {
            return tallier.tally(plan, &plan.probe).await;
        }
        let rules = of_groups.map(|policy| (&policy.retain_by, &policy.keep_last));
        let question =
            (target.collection.uuid, time, scope, not_overdue, not_undated, goes_by_latest, &plan.retain, rules);
        let key = Digest::of(format!("{question:?}").as_bytes());
        let known = locked(&self.tallies).get(&key).filter(|(until, _)| Instant::now() < *until).cloned();
        let (until, clear_before) = match known {
            Some((_, Remembered::Whole(tally))) => return Ok(*tally),
            Some((until, Remembered::ClearBefore(time))) => (Some(until), time),
            None => (None, Moment::MIN),
        };
        let tally = tallier.tally(plan, &Probe { clear_before, ..plan.probe.clone() }).await?;
        let mut all = locked(&self.tallies);
        all.retain(|_, (until, _)| Instant::now() < *until);
        if let Some((lasts, remembered)) = worth_remembering(plan, &tally) {
            all.insert(key, (until.unwrap_or(Instant::now() + lasts), remembered));
        }
        Ok(tally)
    }
}
