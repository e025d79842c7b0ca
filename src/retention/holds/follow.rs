//! Stores where collections have been renamed to. Holds, approvals, watches and brakes go along.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream};

use super::{
    extension::HoldExtension, lineages::Lineages, succession::resample, trace::Followed, watches::carry_watches,
};
use crate::{
    model::Moment,
    mongo::{
        Mongo, MongoError,
        catalog::Kind,
        control::{Control, Identified, Lineage},
    },
    policy::{Approved, Config},
};

/// How long a collection that is gone, and not held, is looked for among new ones.
const MEMORY: Duration = Duration::from_secs(30 * 86_400);

/// Nothing is deleted from a collection that this has not recorded.
pub async fn follow(mongo: &Mongo, control: &Control, config: &Config) -> Result<Followed, MongoError> {
    let (followed, extensions) = Followed::read(mongo, control, config, control.holds().await?, true).await?;
    let Followed { holds, collections, lineages } = &followed;
    // The holds come first: once a collection is on record, nobody asks again where it came from.
    for (hold, HoldExtension { added, former_doubts, .. }) in holds.iter().zip(&extensions) {
        if !added.is_empty() || hold.doubts != *former_doubts {
            control.extend_hold(hold, added).await?;
        }
        for (one, doubt) in hold.in_doubt().filter(|(_, doubt)| !former_doubts.contains(doubt)) {
            let (namespace, hold, cause) = (one.namespace.escaped(), &hold.name, &doubt.cause);
            tracing::warn!(%namespace, hold, cause, "held because of a possible rename; if it never had a name that the hold matches, run `hold dismiss`");
        }
    }
    carry_approvals(control, &lineages.renames).await?;
    carry_watches(mongo, control, lineages).await?;
    carry_brakes(control, lineages).await?;
    let held: HashSet<&String> = holds.iter().flat_map(|hold| &hold.followed).map(|one| &one.uuid).collect();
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
    for (hold, extension) in holds.iter().zip(extensions) {
        if let Some(check) = extension.check {
            control.note_rename_check(hold, check).await?;
        }
    }
    for (uuid, lineage) in &lineages.stored {
        let is_long_gone = lineage.gone_at.is_some_and(|at| Moment::host_now().since(at) > MEMORY);
        if is_long_gone && !held.contains(uuid) || !lineages.updated.contains_key(uuid) {
            control.forget_lineage(lineage).await?;
        }
    }
    Ok(followed)
}

/// What was protected stays protected. A name that has its own approval keeps it, or each rotation would need approval.
async fn carry_approvals(control: &Control, renames: &[(Identified, Identified)]) -> Result<(), MongoError> {
    if renames.is_empty() {
        return Ok(());
    }
    let records = control.approval_records().await?;
    let approved_for = |one: &Identified| records.approvals.iter().find(|approved| approved.namespace == one.namespace);
    for (from, to) in renames.iter().filter(|(from, to)| from.namespace != to.namespace) {
        for shield in records.shields.iter().filter(|shield| shield.namespace == from.namespace) {
            control.save_shield(&shield.under(&to.namespace)).await?;
        }
        if let (Some(approved), None) = (approved_for(from), approved_for(to)) {
            control.save_approved(&Approved { namespace: to.namespace.clone(), ..approved.clone() }).await?;
        }
    }
    Ok(())
}

/// A parked TTL goes along with its collection, and so must the record of its value.
async fn carry_brakes(control: &Control, lineages: &Lineages) -> Result<(), MongoError> {
    for brake in control.brakes().await? {
        let moved = lineages.renames.iter().find(|(from, _)| from.uuid == brake.collection_uuid).map(|(_, to)| to);
        let live = || lineages.live();
        // A guess is safe, since a record applies only to a TTL that is parked on the same index and field.
        let found = (live().find(|lineage| lineage.current.uuid == brake.collection_uuid))
            .or_else(|| live().find(|lineage| lineage.former.iter().any(|one| one.uuid == brake.collection_uuid)))
            .or_else(|| live().find(|lineage| lineage.current.namespace == brake.last_name()));
        let is_elsewhere =
            |now: &&Identified| (&now.namespace, &now.uuid) != (&brake.namespace, &brake.collection_uuid);
        if let Some(now) = moved.or(found.map(|lineage| &lineage.current)).filter(is_elsewhere) {
            control.move_brake(&brake, now).await?;
        }
    }
    Ok(())
}
