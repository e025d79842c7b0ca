//! The holds as they stand after every rename, and storing that.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream};

use super::{
    carry::{carry_approvals, carry_brakes, carry_watches},
    extension::ExtendedHold,
    lineages::Lineages,
    samples::resample,
    trace::Trace,
};
use crate::{
    model::Moment,
    mongo::{
        Mongo, MongoError,
        catalog::{Collection, Kind},
        control::{Control, Hold, Lineage},
    },
    policy::Config,
};

/// How long a collection that is gone, and not held, is looked for among new ones.
const MEMORY: Duration = Duration::from_secs(30 * 86_400);

pub struct Followed {
    pub holds: Vec<Hold>,
    /// The collections that a policy or a hold reaches, and their neighbours.
    pub collections: Vec<Collection>,
    lineages: Lineages,
}

impl Followed {
    fn new(Trace { holds, collections, lineages }: Trace) -> Self {
        Self { holds: holds.into_iter().map(|extended| extended.hold).collect(), collections, lineages }
    }

    pub fn lineages(&self) -> impl Iterator<Item = &Lineage> {
        self.lineages.updated.values()
    }

    pub fn held_by<'a>(&'a self, hold: &'a Hold) -> impl Iterator<Item = &'a Collection> {
        self.collections.iter().filter(|one| one.uuid.is_some() && hold.applies_to(&one.namespace, one.uuid))
    }
}

/// The holds, as [`follow`] would leave them. It only reads.
pub async fn as_followed(mongo: &Mongo, control: &Control, config: &Config) -> Result<Vec<Hold>, MongoError> {
    let holds = control.holds().await?;
    Ok(if holds.is_empty() { holds } else { trace(mongo, control, config, holds).await?.holds })
}

/// What [`follow`] would find. It only reads.
pub async fn trace(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    holds: Vec<Hold>,
) -> Result<Followed, MongoError> {
    Trace::read(mongo, control, config, holds, false).await.map(Followed::new)
}

/// Nothing is deleted from a collection that this has not recorded.
pub async fn follow(mongo: &Mongo, control: &Control, config: &Config) -> Result<Followed, MongoError> {
    let trace = Trace::read(mongo, control, config, control.holds().await?, true).await?;
    let Trace { holds, collections, lineages } = &trace;
    // The holds come first: once a collection is on record, nobody asks again where it came from.
    for ExtendedHold { hold, added, former_doubts, .. } in holds {
        if !added.is_empty() || hold.doubts != *former_doubts {
            control.extend_hold(hold, added).await?;
        }
        for (one, doubt) in hold.in_doubt().filter(|(_, doubt)| !former_doubts.contains(doubt)) {
            let (namespace, hold, cause) = (one.namespace.escaped(), &hold.name, &doubt.cause);
            tracing::warn!(%namespace, hold, cause, "held because of a possible rename; if it never had a name that the hold matches, run `hold dismiss`");
        }
    }
    carry_approvals(control, &lineages.renames).await?;
    carry_watches(control, &lineages.renames).await?;
    carry_brakes(control, lineages).await?;
    let held: HashSet<&String> = holds.iter().flat_map(|one| &one.hold.followed).map(|one| &one.uuid).collect();
    // Nothing expires under the brake, so samples that are taken now will last.
    let braked: HashSet<String> = control.brakes().await?.into_iter().map(|brake| brake.collection_uuid).collect();
    let needs_samples = |Lineage { current, gone_at, .. }: &Lineage| {
        let uuid = &current.uuid;
        gone_at.is_none()
            && (held.contains(uuid) || braked.contains(uuid) || !lineages.stored.contains_key(uuid))
            && collections.iter().any(|one| one.namespace == current.namespace && one.kind != Kind::TimeSeries)
    };
    let sampling: Vec<_> =
        lineages.updated.values().map(|one| resample(mongo, config, one.clone(), needs_samples(one))).collect();
    let mut changed: Vec<Lineage> = stream::iter(sampling).buffered(config.audit.concurrency).collect().await;
    changed.retain(|lineage| lineages.stored.get(&lineage.current.uuid) != Some(lineage));
    changed.sort_by_key(|lineage| lineage.gone_at);
    control.save_lineages(&changed).await?;
    // Only now, or what this check has found would seem to have come after it.
    for ExtendedHold { hold, look, .. } in holds {
        if let Some(look) = look {
            control.note_rename_look(hold, look.clone()).await?;
        }
    }
    for (uuid, lineage) in &lineages.stored {
        let is_long_gone = lineage.gone_at.is_some_and(|at| Moment::host_now().since(at) > MEMORY);
        if is_long_gone && !held.contains(uuid) || !lineages.updated.contains_key(uuid) {
            control.forget_lineage(lineage).await?;
        }
    }
    Ok(Followed::new(trace))
}
