//! What waits for approval before the daemon prunes it.

use serde::Serialize;

use super::{
    family::{Foregone, PruneContext},
    folders::{PruneRecords, PrunedFolder, earlier_now, pruned_archives},
    plan::{PruneCriteria, PrunePlan},
    readings::{ReadBudget, Readings},
};
use crate::{
    model::{Moment, Namespace},
    mongo::{Mongo, control::Control},
    policy::{Config, PruneCheck},
    retention::base::WorkError,
};

const BUDGET: ReadBudget = ReadBudget { names: 100_000, manifests: 2000, data_files: 500, slice: None };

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

/// Also gives why an archive could not be listed. Nothing in it can be approved, since nothing can be shown.
pub async fn pending_prunes(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    live: &[Namespace],
) -> Result<(Vec<PruneApproval>, Vec<String>), WorkError> {
    let (records, now) = (PruneRecords::read(control, config).await?, earlier_now(mongo).await?);
    let (mut pending, mut unseen) = (Vec::new(), Vec::new());
    for archive in pruned_archives(config) {
        let mut foregone = Foregone::new();
        let listed = records.prunable(archive, live).await;
        for folder in listed.map_err(|error| unseen.push(error.to_string())).unwrap_or_default().folders {
            let changes = folder.check.changes();
            if changes.is_empty() {
                continue;
            }
            let plan = preview(control, &folder, now, &foregone).await;
            let plan = plan.inspect_err(|error| tracing::warn!(%error, "what would be pruned cannot be counted")).ok();
            let (name, namespace) = (folder.archive.name(), &folder.archive.namespace);
            let expired = plan.iter().flat_map(|plan| &plan.expired);
            foregone.extend(expired.map(|batch| (name.to_owned(), namespace.clone(), batch.name.id)));
            pending.extend(changes.into_iter().map(|(policy, change)| share(&folder, plan.as_ref(), policy, change)));
        }
    }
    Ok((pending, unseen))
}

async fn preview(
    control: &Control,
    folder: &PrunedFolder,
    now: Moment,
    foregone: &Foregone,
) -> Result<PrunePlan, WorkError> {
    // Approving may be what makes the holds known, and until then no batch can be judged.
    let (mut context, budget, mut readings) = match folder.context(control).await {
        Err(WorkError::Refused(_)) => {
            (PruneContext::default(), ReadBudget { data_files: 0, ..BUDGET }, Readings::default())
        }
        context => (context?, BUDGET, Readings::load(control, folder, None).await?),
    };
    context.foregone.clone_from(foregone);
    let criteria = PruneCriteria { approval: None, ..folder.criteria(now) };
    Ok(readings.plan(&folder.archive, &criteria, &context, budget, &|| ()).await?)
}

fn share(folder: &PrunedFolder, plan: Option<&PrunePlan>, policy: String, change: String) -> PruneApproval {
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
