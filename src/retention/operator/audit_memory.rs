//! Spares the daemon's audit from reading, in every cycle, the old documents that a filter or a hold keeps.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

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
    tallies: Mutex<HashMap<Digest, (Instant, Remembered)>>,
    orphans: Mutex<HashMap<Namespace, (Instant, OrphanedChunks)>>,
}

fn worth_remembering(plan: &CountPlan, tally: &TimeTally) -> Option<Remembered> {
    let is_plain = [&tally.mistyped.group, &tally.too_early, &tally.placeholder].iter().all(|group| group.is_empty());
    match tally.overdue.size.exact {
        _ if tally.is_cut_short => None,
        _ if matches!(plan.reason, CountReason::Held) => Some(Remembered::Whole(tally.clone().into())),
        true => is_plain.then(|| Remembered::ClearBefore(tally.oldest.unwrap_or(plan.probe.cutoff))),
        false => tally.overdue.is_empty().then(|| Remembered::Whole(tally.clone().into())),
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

    pub(super) async fn tally(
        &self,
        mongo: &Mongo,
        target: ProbeTarget<'_>,
        plan: &CountPlan,
        limits: &AuditSettings,
    ) -> Result<TimeTally, MongoError> {
        let Probe { time, scope, not_overdue, not_undated, goes_by_latest, is_early_only, .. } = &plan.probe;
        let is_large = target.storage.and_then(|storage| storage.documents) >= Some(FEWEST_DOCUMENTS);
        if !is_large || *is_early_only || time.format != TimeFormat::Date || scope.is_empty() && not_overdue.is_empty()
        {
            return mongo.tally(target, &plan.probe, limits).await;
        }
        let question = (target.collection.uuid, time, scope, not_overdue, not_undated, goes_by_latest, plan.retain);
        let key = Digest::of(format!("{question:?}").as_bytes());
        let known = locked(&self.tallies).get(&key).filter(|(at, _)| at.elapsed() < REMEMBERED_FOR).cloned();
        let (read_at, clear_before) = match known {
            Some((_, Remembered::Whole(tally))) => return Ok(*tally),
            Some((at, Remembered::ClearBefore(time))) => (at, time),
            None => (Instant::now(), Moment::MIN),
        };
        let tally = mongo.tally(target, &Probe { clear_before, ..plan.probe.clone() }, limits).await?;
        let mut all = locked(&self.tallies);
        all.retain(|_, (at, _)| at.elapsed() < REMEMBERED_FOR);
        all.extend(worth_remembering(plan, &tally).map(|remembered| (key, (read_at, remembered))));
        Ok(tally)
    }
}
