//! A collection with nothing to do takes no turns: no lease, and no write. A few reads in each cycle tell when it has.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};

use super::{facts::referrers, search::DueSearch, steps::export_age_cutoff};
use crate::{
    model::{ControlId, Moment, Namespace, TimeRange},
    mongo::{
        MongoError,
        control::{Control, HoldsStamp},
        read::DueBy,
    },
    policy::{ReferrerState, assign},
    retention::base::{CollectionInfo, Context, WorkError},
};

/// What one daemon remembers of a collection between its turns. Without it, a turn only reads more.
#[derive(Clone, Default)]
pub struct TurnMemory {
    /// Of each policy that deletes.
    pub(super) searches: BTreeMap<String, DueSearch>,
    pub rest: Option<Rest>,
}

#[derive(Clone)]
pub struct Rest {
    /// The slow rounds over its archive want a turn after this, whatever is due.
    pub period: Duration,
    pub(super) searches: BTreeMap<String, DueSearch>,
    pub(super) seen: Surroundings,
}

/// What a turn acts on besides the documents. It must be read before the turn reads any of it.
#[derive(Clone, PartialEq)]
pub(super) struct Surroundings {
    control: ControlStamp,
    referrers: Vec<ReferrerState>,
}

type ControlStamp = (Option<ControlId>, HoldsStamp);

async fn stamp(control: &Control) -> Result<ControlStamp, MongoError> {
    let holds = control.holds_stamp().await?;
    Ok((control.identity().await?, holds))
}

impl Surroundings {
    pub async fn read(context: &Context, namespace: &Namespace) -> Result<Self, MongoError> {
        Self::with(context, namespace, stamp(&context.control()).await?).await
    }

    async fn with(context: &Context, namespace: &Namespace, control: ControlStamp) -> Result<Self, MongoError> {
        Ok(Self { control, referrers: referrers(&context.mongo, &assign(&context.config, namespace)).await? })
    }
}

impl TurnMemory {
    /// What the searches have read meanwhile is kept for the turn.
    pub(super) fn wake(&mut self) {
        let searched = self.rest.take().into_iter().flat_map(|rest| rest.searches);
        self.searches.extend(searched.filter(|(_, search)| search.is_for_deletion()));
    }
}

async fn goes_on(
    context: &Context,
    namespace: &Namespace,
    rest: &mut Rest,
    (now, stamp): (Moment, ControlStamp),
) -> Result<bool, MongoError> {
    for search in rest.searches.values_mut() {
        if search.finds_any(now).await? {
            return Ok(false);
        }
    }
    Ok(Surroundings::with(context, namespace, stamp).await? == rest.seen)
}

/// Ends the rest of each collection that has work, or cannot be read: its turn then reports why.
pub async fn check_rests(context: &Context, mut resting: Vec<(Namespace, TurnMemory)>) -> Vec<(Namespace, TurnMemory)> {
    let control = context.control();
    let present = tokio::try_join!(context.mongo.server(), stamp(&control)).map(|(server, stamp)| (server.now, stamp));
    let check = async |(namespace, memory): &mut (Namespace, TurnMemory)| {
        let (Ok(present), Some(rest)) = (present.clone(), &mut memory.rest) else { return memory.wake() };
        if !matches!(goes_on(context, namespace, rest, present).await, Ok(true)) {
            memory.wake();
        }
    };
    let checks: Vec<_> = resting.iter_mut().map(check).collect();
    stream::iter(checks).for_each_concurrent(context.config.audit.concurrency, |check| check).await;
    resting
}

/// Whether a collection that has had no turn yet has old documents. It only orders the first turns.
pub async fn looks_due(context: &Context, namespace: &Namespace) -> Result<bool, WorkError> {
    let _step = context.mongo.step().await;
    let Some(info) = CollectionInfo::observe(&context.mongo, namespace).await? else { return Ok(false) };
    for policy in assign(&context.config, namespace).policies.iter().filter(|policy| policy.has_work()) {
        let (query, now) = (policy.query(), info.server.now);
        let access = info.access(&info.scheme(policy)?.time_field, &query)?;
        let range = TimeRange::before(export_age_cutoff(policy, now).unwrap_or(policy.cutoff(now)));
        if context.mongo.count_due(&access, range, &query, DueBy::Earliest, 1).await? > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
