//! What waits for approval before the daemon prunes it, and keeping the approvals in step with the policies.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    folders::{PrunedFolder, Records, pruned_archives},
    plan::{PrunePlanner, Pruning, ReadBudget},
    present,
    readings::Readings,
};
use crate::{
    model::{Moment, Namespace},
    mongo::{Mongo, MongoError, control::Control},
    policy::{Config, PruneCheck, assign},
    retention::{base::WorkError, purge::folder_holds::holds_on},
};

const EFFORT: ReadBudget = ReadBudget { names: 100_000, manifests: 2000, data_files: 500, slice: None };

/// What one policy would prune from one folder now.
#[derive(Serialize)]
pub struct PruneApproval {
    pub archive: String,
    /// The name that the folder has, if the collection has another now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_name: Option<Namespace>,
    pub batches: u64,
    pub documents: u64,
    pub bytes: u64,
    /// Otherwise further batches may go, which were not read.
    pub exact: bool,
    /// How many at most, if that is known.
    pub further_batches: Option<u64>,
    #[serde(skip)]
    pub(in crate::retention) namespace: Namespace,
    #[serde(skip)]
    pub(in crate::retention) policy: String,
    #[serde(skip)]
    pub(in crate::retention) change: String,
    #[serde(skip)]
    pub(in crate::retention) location: String,
    #[serde(skip)]
    pub(in crate::retention) check: PruneCheck,
}

/// Also gives why an archive could not be looked at. Nothing in it can be approved, since nothing can be shown.
pub async fn pending_prunes(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    live: &[Namespace],
) -> Result<(Vec<PruneApproval>, Vec<String>), WorkError> {
    let (records, now) = (Records::read(control).await?, present(mongo).await?);
    let (mut pending, mut unseen) = (Vec::new(), Vec::new());
    for archive in pruned_archives(config) {
        let listed = records.prunable(config, archive, live).await;
        for folder in listed.map_err(|error| unseen.push(error.to_string())).unwrap_or_default().folders {
            let changes = folder.check.changes();
            if changes.is_empty() {
                continue;
            }
            let plan = preview(control, &folder, now).await;
            let plan = plan.inspect_err(|error| tracing::warn!(%error, "what would be pruned cannot be counted")).ok();
            pending.extend(changes.into_iter().map(|(policy, change)| share(&folder, plan.as_ref(), policy, change)));
        }
    }
    Ok((pending, unseen))
}

async fn preview(control: &Control, folder: &PrunedFolder, now: Moment) -> Result<Pruning, WorkError> {
    // Approving may be what makes the holds known, and until then no batch can be judged.
    let (holds, effort, mut readings) = match holds_on(control, &folder.archive, folder.check.heir()).await {
        Err(WorkError::Refused(_)) => (Vec::new(), ReadBudget { data_files: 0, ..EFFORT }, Readings::default()),
        holds => (holds?, EFFORT, Readings::load(control, folder, None).await?),
    };
    Ok(PrunePlanner { approval: None, ..folder.planner(&holds, now) }.plan(&mut readings, effort, &|| ()).await?)
}

fn share(folder: &PrunedFolder, plan: Option<&Pruning>, policy: String, change: String) -> PruneApproval {
    let readings = plan.iter().flat_map(|plan| &plan.expired).map(|batch| &batch.reading);
    let rules = &folder.check.rules;
    let own: Vec<_> = readings.filter(|reading| rules.in_charge(reading.writer.as_deref()) == Some(&policy)).collect();
    let further_batches = plan.filter(|plan| plan.is_whole).map(|plan| plan.unread.len() as u64 + plan.doubtful);
    PruneApproval {
        archive: folder.archive.name().to_owned(),
        former_name: Some(folder.archive.namespace.clone()).filter(|name| name != folder.present_name()),
        batches: own.len() as u64,
        documents: own.iter().map(|reading| reading.documents).sum(),
        bytes: own.iter().map(|reading| reading.bytes).sum(),
        exact: further_batches == Some(0),
        further_batches,
        namespace: folder.present_name().clone(),
        location: folder.location.clone(),
        check: folder.check.clone(),
        policy,
        change,
    }
}

/// A longer `archive_retain`, or its end, must be on record before an edit takes it back.
pub async fn remember_rules(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    live: &[Namespace],
) -> Result<(), MongoError> {
    let grants = control.approved_prunings().await?;
    if grants.is_empty() {
        return Ok(());
    }
    let loaded_at = mongo.server().await?.now - config.loaded.elapsed();
    let mut places: BTreeSet<(&Namespace, String)> =
        grants.iter().map(|grant| (&grant.namespace, grant.location.clone())).collect();
    for namespace in live {
        let policies = assign(config, namespace).policies;
        places.extend(policies.iter().filter_map(|policy| Some((namespace, policy.store()?.location.to_string()))));
    }
    for (namespace, location) in places {
        let own = grants.iter().find(|grant| grant.namespace == *namespace && grant.location == location);
        let check = match own.and_then(|grant| grant.heir.as_ref()) {
            Some(heir) => PruneCheck::left_by(config, heir, namespace, &location, &grants),
            None => PruneCheck::new(config, namespace, &location, &grants),
        };
        // A daemon that has not been reloaded yet must not undo an approval of the new file.
        if !assign(config, check.heir().unwrap_or(namespace)).policies.is_empty()
            && let Some(grant) = check.renewed()
            && grant.approved_at < loaded_at
            && !grants.contains(&grant)
        {
            control.renew_approved_pruning(&grant).await?;
        }
    }
    Ok(())
}
