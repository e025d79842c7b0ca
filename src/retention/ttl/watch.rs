//! The watch on native TTL. It needs neither the store nor the collection's lease, so that a stuck export cannot
//! keep it from recording a gap or engaging the brake.

use std::time::Duration;

use bson::Uuid;

use super::{
    brake::{Braking, release_unexported},
    brake_plan::{may_brake, whole_seconds},
    gap::{self, Loss, record_gap},
    late::LateWrites,
    margin::{Margin, Margins, Unfollowed, margins},
    tracked::TrackedTtl,
    zone::Zone,
};
use crate::{
    model::{Moment, Namespace, TimeRange},
    mongo::{
        control::{ChangesRead, StreamStart, TtlWatch},
        read::{ClusterTime, DueBy},
    },
    policy::assign,
    retention::{
        base::{CollectionInfo, Context, WorkError},
        holds,
    },
};

/// What the TTL monitor removes from one index before it turns to the next.
const MOST_TIED: u64 = 50_000;

#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    /// The smallest of the collection's margins. `None` if no TTL is at work, or one cannot be followed.
    pub margin_seconds: Option<f64>,
    pub is_braked: bool,
    /// How often the collection needs a check.
    pub check_period: Duration,
    /// How often it needs a turn.
    pub period: Duration,
}

/// The watch over one collection at a time.
#[derive(Clone, Copy)]
pub struct TtlWatcher<'a> {
    pub context: &'a Context,
    pub late: &'a LateWrites,
}

impl TtlWatcher<'_> {
    pub async fn watch(&self, namespace: &Namespace) -> Result<Outlook, WorkError> {
        let Context { mongo, config, stop, .. } = self.context;
        let interval = config.daemon.interval;
        let mut outlook = Outlook { margin_seconds: None, is_braked: false, check_period: interval, period: interval };
        let control = self.context.control();
        control.establish().await?;
        let brake = control.brake(namespace).await?;
        let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { return Ok(outlook) };
        let assignment = assign(config, namespace);
        let found = margins(mongo, &control, &info, &assignment, brake.as_ref()).await;
        // Another daemon may have archived what this one has seen.
        let reads = found.iter().flat_map(|margins| &margins.measured).map(|margin| margin.progress.changes);
        if let Some(Some(through)) = reads.map(|read| Some(read?.through)).min() {
            self.late.settle(namespace, through);
        }
        let reason = match may_brake(&assignment) && info.has_ttl_to_park() {
            true => self.brake_reason(&info, &found).await,
            false => None,
        };
        let engaged = match reason {
            Some(reason) => Braking::new(mongo, config, namespace).engage(reason).await,
            None => Ok(()),
        };

        let Margins { measured, refused } = found?;
        self.mark_stream_start(&info, &measured).await?;
        self.watch_late_writes(&info, &measured).await?;
        for margin in &measured {
            note(self.context, &info, margin).await?;
            if margin.policy.brake && margin.needs_brake() && !info.can_change(&margin.tracked.ttl) {
                let index = margin.tracked.ttl.index.as_deref();
                tracing::error!(namespace = %namespace.escaped(), index, "the brake cannot park a time series' TTL index; drop it to keep the data");
            }
            outlook.check_period = outlook.check_period.min(margin.tracked.period(&margin.progress));
            outlook.period = outlook.period.min(margin.turn_period());
        }
        for Unfollowed { policy, tracked, is_new, .. } in &refused {
            let is_stopped = reason.is_some() && engaged.is_ok() && info.can_change(&tracked.ttl);
            if !tracked.ttl.is_parked() && (*is_new || !is_stopped) {
                let loss = Loss { range: TimeRange::before(info.server.now - tracked.ttl.after), is_certain: false };
                record_gap(&control, &info, &policy.name, tracked, Moment::MIN, loss).await?;
            }
            outlook.period = outlook.period.min(tracked.leads.period);
            outlook.check_period = outlook.check_period.min(tracked.leads.period);
        }
        outlook.margin_seconds = measured.iter().map(Margin::seconds).reduce(f64::min).filter(|_| refused.is_empty());
        let mut tracked_ttls =
            measured.iter().map(|margin| &margin.tracked).chain(refused.iter().map(|one| &one.tracked));
        outlook.is_braked = reason.is_some() && engaged.is_ok() || tracked_ttls.any(TrackedTtl::is_braked);
        engaged?;
        if brake.is_some() && reason.is_none() && !stop.is_cancelled() {
            release_unexported(mongo, config, namespace).await?;
        }
        Ok(outlook)
    }

    async fn brake_reason(&self, info: &CollectionInfo, found: &Result<Margins, WorkError>) -> Option<&'static str> {
        let namespace = info.namespace();
        let holds = self.context.known_holds.get(&self.context.control()).await;
        if holds.map_or(true, |holds| holds.iter().any(|hold| hold.applies_to(namespace, Some(info.uuid)))) {
            return Some("a hold is in force, or the holds cannot be read");
        }
        let margins = match found {
            Ok(margins) => margins,
            Err(error) => {
                // Under `managed` a parked TTL stays parked, which one slow query must not cause.
                let is_undone_later = assign(&self.context.config, namespace).races_ttl();
                let is_stuck = matches!(error, WorkError::Refused(_)) || is_undone_later && !error.is_retryable();
                return is_stuck.then_some("the collection cannot be exported");
            }
        };
        let mut braking = margins.measured.iter().filter(|margin| margin.policy.brake);
        let is_stalled = |margin: &Margin| self.late.is_stalled(namespace, margin.now + margin.tracked.leads.danger());
        match braking.clone().any(Margin::needs_brake) {
            _ if margins.refused.iter().any(|one| one.policy.brake) => Some("the export cannot follow a TTL"),
            true => Some("the export's margin ran short"),
            false => braking.any(is_stalled).then_some("a late edit could not be archived in time"),
        }
    }

    /// Points the daemon's change stream at all that the export has passed.
    async fn watch_late_writes(&self, info: &CollectionInfo, margins: &[Margin]) -> Result<(), WorkError> {
        let namespace = info.namespace();
        let zone = |one: &Margin| Zone::new(&one.tracked, one.tracked.leads.export, one.exported_through, one.now);
        let is_streamed = !self.context.is_one_off && info.has_change_stream();
        let zones: Vec<Zone> = margins.iter().filter(|_| is_streamed).map(zone).collect();
        if !self.late.is_watching(namespace, &zones)
            && let Some(now) = self.context.mongo.cluster_time().await?
        {
            self.late.watch(namespace, zones, now);
        }
        Ok(())
    }

    /// The first turn may be long in coming, as when the store is down, and must still find the writes from now on.
    async fn mark_stream_start(&self, info: &CollectionInfo, margins: &[Margin]) -> Result<(), WorkError> {
        let (mongo, control) = (&self.context.mongo, self.context.control());
        let is_unread = info.has_change_stream() && margins.iter().any(|margin| margin.progress.changes.is_none());
        if is_unread
            && control.stream_start(info.uuid).await?.is_none()
            && let Some(through) = mongo.cluster_time().await?
        {
            let through = self.recreated_at(info, margins, through).await.ok().flatten().unwrap_or(through);
            let expiring = margins
                .iter()
                .map(|margin| margin.oldest.unwrap_or(Moment::MAX).min(margin.now - margin.tracked.original));
            let read =
                ChangesRead { collection_uuid: info.uuid, through, oldest: expiring.min().unwrap_or(Moment::MIN) };
            control.save_stream_start(&StreamStart { namespace: info.namespace().clone(), read }).await?;
        }
        Ok(())
    }

    /// If the collection has replaced one that was watched, TTL has been at work on it since then.
    async fn recreated_at(
        &self,
        info: &CollectionInfo,
        margins: &[Margin],
        now: ClusterTime,
    ) -> Result<Option<ClusterTime>, WorkError> {
        let control = self.context.control();
        let (namespace, Some(margin)) = (info.namespace(), margins.first()) else { return Ok(None) };
        let watch = control.watch(namespace, &margin.tracked.key()).await?;
        let former = watch.and_then(|watch| Uuid::parse_str(watch.collection_uuid).ok());
        let Some(former) = former.filter(|former| *former != info.uuid) else { return Ok(None) };
        let read = control.changes_read(namespace, former, |_| true).await?;
        let Some(read) = read.or(control.stream_start(former).await?.map(|start| start.read)) else { return Ok(None) };
        Ok(self.context.mongo.last_drop(namespace, read.through, now).await?)
    }
}

/// Compares this check with the last, and stores it in its place.
async fn note(context: &Context, info: &CollectionInfo, margin: &Margin) -> Result<(), WorkError> {
    let (mongo, control) = (&context.mongo, &context.control());
    let (namespace, key) = (info.namespace(), margin.tracked.key());
    let (tracked, from) = (&margin.tracked, margin.unexported_from());
    let was_seen = margin.oldest_unexported == Some(from);
    let (access, tie) = (info.access(&tracked.field(), &tracked.query)?, TimeRange { from, to: from.next() });
    let tied =
        if was_seen { mongo.count_due(&access, tie, &tracked.query, DueBy::Earliest, MOST_TIED).await? } else { 0 };
    let watch = TtlWatch {
        namespace: namespace.clone(),
        collection_uuid: info.uuid.to_string(),
        unexported_from: from,
        was_seen,
        tied,
        ttl_seconds: whole_seconds(tracked.ttl.after),
        exposed_from: Some(margin.exposed_from()),
        is_unfollowed: false,
    };
    let is_own = |before: &TtlWatch| before.collection_uuid == watch.collection_uuid;
    let mut before = control.watch(namespace, &key).await?;
    if before.as_ref().is_some_and(|before| !is_own(before)) {
        // That check is of the last collection with this name, and has to go where that one went.
        holds::follow(mongo, control, &context.config).await?;
        before = control.watch(namespace, &key).await?.filter(is_own);
    }
    let overtaken = before.as_ref().and_then(|before| gap::between(before, margin, tied));
    let renamed = before.as_ref().and_then(|before| gap::across_rename(before, margin));
    for loss in [overtaken, renamed, gap::unseen(margin, before.is_none())].into_iter().flatten() {
        record_gap(control, info, &margin.policy.name, &margin.tracked, margin.exported_through, loss).await?;
    }
    if before.as_ref() != Some(&watch) {
        control.save_watch(&key, &watch).await?;
    }
    Ok(())
}
