//! `archive-overdue`. It goes by the names of files and by what the daemon has read, and opens no data file.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};

use super::{
    folders::{Prunable, PrunedFolder, Records, present, pruned_archives},
    plan::{Cause, Pruning, ReadBudget},
    readings::Readings,
    unreached::how_to_cover,
};
use crate::{
    audit::{Finding, Severity, rough_duration},
    model::{Moment, Namespace},
    mongo::{Mongo, control::Control},
    policy::{Code, Config},
    retention::{base::WorkError, purge::folder_holds::holds_on},
};

const MOST_BATCHES: u32 = 10_000;
const EFFORT: ReadBudget = ReadBudget { names: MOST_BATCHES as usize, manifests: 100, data_files: 0, slice: None };
/// For one look at a store.
const PATIENCE: Duration = Duration::from_secs(30);
/// By then a daemon that runs, or a daily timer, has had its chance.
const NEGLECT: Duration = Duration::from_secs(2 * 86_400);

const APPROVE: &str = "Run `retentiond approve`, which shows what would be pruned, or undo the edit.";
const RUN: &str =
    "Check that `retentiond run` is running, and read its log. `retentiond archive prune` shows what is due.";

async fn in_time<T>(look: impl Future<Output = Result<T, WorkError>>) -> Result<T, String> {
    match tokio::time::timeout(PATIENCE, look).await {
        Ok(seen) => seen.map_err(|error| error.to_string()),
        Err(_) => Err(format!("there was no answer within {}s", PATIENCE.as_secs())),
    }
}

#[derive(Default)]
pub struct Overdue {
    pub findings: Vec<Finding>,
    /// Former names that no collection has, and that a policy needs for the batches under them.
    pub former_names: BTreeSet<Namespace>,
}

pub async fn overdue_copies(mongo: &Mongo, config: &Config) -> Overdue {
    let (control, mut findings) = (&mongo.control(&config.daemon.control_database), Vec::new());
    let mut vacant = BTreeSet::new();
    for archive in pruned_archives(config) {
        let unreadable = |namespace: Option<Namespace>, cause: String| {
            let message =
                format!("Could not tell whether copies in `{}` are past archive_retain: {cause}.", archive.name);
            let fix = "Audit as a user who can read the archive and the control database.";
            Finding::new(Code::Unreadable, Severity::Error, namespace, message, fix)
        };
        let listing =
            async { Ok((Records::read(control).await?.prunable(config, archive, &[]).await?, present(mongo).await?)) };
        let (Prunable { folders, disputed, former_names }, now) = match in_time(listing).await {
            Ok(listed) => listed,
            Err(cause) => {
                findings.push(unreadable(None, cause));
                continue;
            }
        };
        let mut looks = Vec::new();
        let disputed = disputed.iter().map(|(folder, why)| (folder, Some(why)));
        for (folder, dispute) in folders.iter().map(|folder| (folder, None)).chain(disputed).collect::<Vec<_>>() {
            let unreadable = |cause| Some(unreadable(Some(folder.archive.namespace.clone()), cause));
            let finding = async move {
                match dispute {
                    Some(why) => look_at_disputed(folder, why, now).await,
                    None => look(control, config, folder, now).await,
                }
            };
            looks.push(async move { in_time(finding).await.unwrap_or_else(unreadable) });
        }
        let found: Vec<Option<Finding>> = stream::iter(looks).buffered(config.audit.concurrency).collect().await;
        findings.extend(found.into_iter().flatten());
        for name in former_names {
            if folders.iter().any(|folder| *folder.present_name() == name)
                && matches!(mongo.describe(&name).await, Ok(None))
            {
                vacant.insert(name);
            }
        }
    }
    Overdue { findings, former_names: vacant }
}

async fn look_at_disputed(folder: &PrunedFolder, why: &str, now: Moment) -> Result<Option<Finding>, WorkError> {
    if !folder.may_have_expired(now).await? {
        return Ok(None);
    }
    let (name, archive) = (&folder.archive.namespace, folder.archive.name());
    let message = format!(
        "Copies in `{archive}` are past the archive_retain of {}, which left them there. They stay, since {why}.",
        folder.present_name().escaped()
    );
    let fix = format!(
        "If all batches under this name may go, {} and `archive = {archive:?}`, and run `retentiond approve`; it covers any \
         collection of that name too. If not, run `retentiond archive erase` under the present name, with a --where on \
         the time field.",
        how_to_cover(name)
    );
    Ok(Some(Finding::new(Code::ArchiveOverdue, Severity::Warning, Some(name.clone()), message, fix)))
}

/// Why some batches are still there.
struct OverdueReason {
    severity: Severity,
    batches: u64,
    why: String,
    fix: &'static str,
}

async fn look(
    control: &Control,
    config: &Config,
    folder: &PrunedFolder,
    now: Moment,
) -> Result<Option<Finding>, WorkError> {
    let archive = &folder.archive;
    if !folder.may_have_expired(now).await? {
        return Ok(None);
    }
    let (holds, refusal) = match holds_on(control, archive, folder.check.heir()).await {
        Err(WorkError::Refused(refusal)) => (Vec::new(), Some(refusal)),
        holds => (holds?, None),
    };
    let mut readings = Readings::load(control, folder, Some(MOST_BATCHES * 2)).await?;
    let plan = folder.planner(&holds, now).plan(&mut readings, EFFORT, &|| ()).await?;
    let why = format!("the daemon prunes only after `retentiond approve`, since {}", folder.changes());
    let mut reasons = vec![OverdueReason { severity: Severity::Error, batches: plan.unapproved, why, fix: APPROVE }];
    let batches = (plan.expired.len() + plan.unread.len()) as u64;
    reasons.extend(match (refusal, folder.pause(control).await?) {
        (Some(refusal), _) => {
            Some(OverdueReason { severity: Severity::Error, batches, why: refusal.to_string(), fix: APPROVE })
        }
        (_, Some(_)) => Some(OverdueReason {
            severity: Severity::Warning,
            batches,
            why: "deletion is paused".into(),
            fix: "Run `retentiond resume`.",
        }),
        _ => lateness(&plan, now, config.daemon.interval).map(|(severity, why)| OverdueReason {
            severity,
            batches,
            why,
            fix: RUN,
        }),
    });
    reasons.extend(kept(&plan));
    let (why, batches) = ("it is not known yet which policy wrote it, so it may not be due".into(), plan.doubtful);
    reasons.push(OverdueReason { severity: Severity::Warning, batches, why, fix: RUN });
    reasons.retain(|reason| reason.batches > 0);
    reasons.sort_by_key(|reason| std::cmp::Reverse(reason.severity));
    let Some(worst) = reasons.first() else { return Ok(None) };
    let at_least = if plan.is_whole { "" } else { "at least " };
    let sentences = reasons.iter().map(|OverdueReason { batches, why, .. }| {
        format!(" {at_least}{batches} batch{}: {why}.", if *batches == 1 { "" } else { "es" })
    });
    let message = format!("Copies in `{}` are past archive_retain.{}", archive.name(), sentences.collect::<String>());
    Ok(Some(Finding::new(Code::ArchiveOverdue, worst.severity, Some(archive.namespace.clone()), message, worst.fix)))
}

/// `None` while the daemon's next cycles may be all that the batches wait for.
fn lateness(plan: &Pruning, now: Moment, interval: Duration) -> Option<(Severity, String)> {
    let read = plan.expired.iter().map(|batch| (batch.removed.batch, batch.since));
    let due: Vec<_> = read.chain(plan.unread.iter().map(|(name, since)| (name.id, *since))).collect();
    let late = now.since(due.iter().map(|(_, since)| *since).min()?);
    // A document can be exported long after its copy would have expired.
    let written = |epoch: u64| Moment::from_millis(i64::try_from(epoch).unwrap_or(i64::MAX));
    let neglected = now.since(due.iter().map(|(id, since)| written(id.epoch).max(*since)).min()?);
    let severity = if neglected > NEGLECT + interval { Severity::Error } else { Severity::Warning };
    (late > interval * 3).then(|| {
        (severity, format!("the daemon has not pruned yet, and the oldest expired {} ago", rough_duration(late)))
    })
}

fn kept(plan: &Pruning) -> impl Iterator<Item = OverdueReason> {
    let mut causes: BTreeMap<&Cause, u64> = BTreeMap::new();
    plan.kept.iter().for_each(|kept| *causes.entry(&kept.why).or_default() += 1);
    causes.into_iter().map(|(cause, batches)| {
        let (severity, fix) = match cause {
            Cause::Held(_) => (Severity::Info, "Nothing. They are pruned once the hold is released."),
            Cause::LaterDate | Cause::Replaces => (Severity::Info, "Nothing. `retentiond archive prune` lists them."),
            Cause::Damaged => {
                (Severity::Warning, "Restore them from a backup, or run `retentiond archive prune --include-damaged`.")
            }
            Cause::Placeholders => {
                (Severity::Warning, "Say that the dates are real, or use `retentiond archive erase`.")
            }
        };
        OverdueReason { severity, batches, why: cause.to_string(), fix }
    })
}
