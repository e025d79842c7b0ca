//! `archive-overdue`. It goes by the names of files and by what the daemon has read, and opens no data file.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};

use super::{
    folders::{Prunable, PruneRecords, PrunedFolder, earlier_now, how_to_cover, pruned_archives},
    plan::{Cause, PrunePlan},
    readings::{ReadBudget, Readings},
};
use crate::{
    audit::{Finding, Severity, rough_duration},
    model::{Moment, Namespace},
    mongo::{Mongo, control::Control},
    policy::{Code, Config},
    retention::base::WorkError,
};

const MOST_BATCHES: u32 = 10_000;
const BUDGET: ReadBudget = ReadBudget { names: MOST_BATCHES as usize, manifests: 100, data_files: 0, slice: None };
/// For one listing, or one folder.
const PATIENCE: Duration = Duration::from_secs(30);
/// By then a daemon that runs, or a daily timer, has had its chance.
const NEGLECT: Duration = Duration::from_secs(2 * 86_400);

const APPROVE: &str = "Run `retentiond approve`, which shows what would be pruned, or undo the edit.";
const RUN: &str =
    "Check that `retentiond run` is running, and read its log. `retentiond archive prune` shows what is due.";

async fn in_time<T>(check: impl Future<Output = Result<T, WorkError>>) -> Result<T, String> {
    match tokio::time::timeout(PATIENCE, check).await {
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
    let control = &mongo.control(&config.daemon.control_database);
    let (mut findings, mut vacant) = (Vec::new(), BTreeSet::new());
    for archive in pruned_archives(config) {
        let unreadable = |namespace: Option<Namespace>, cause: String| {
            let message =
                format!("Could not tell whether copies in `{}` are past archive_retain: {cause}.", archive.name);
            let fix = "Audit as a user who can read the archive and the control database.";
            Finding::new(Code::Unreadable, Severity::Error, namespace, message, fix)
        };
        let listing = async {
            Ok((PruneRecords::read(control, config).await?.prunable(archive, &[]).await?, earlier_now(mongo).await?))
        };
        let (Prunable { folders, disputed, former_names }, now) = match in_time(listing).await {
            Ok(listed) => listed,
            Err(cause) => {
                findings.push(unreadable(None, cause));
                continue;
            }
        };
        let mut checks = Vec::new();
        let disputed = disputed.iter().map(|(folder, why)| (folder, Some(why)));
        for (folder, dispute) in folders.iter().map(|folder| (folder, None)).chain(disputed).collect::<Vec<_>>() {
            let unreadable = |cause| Some(unreadable(Some(folder.archive.namespace.clone()), cause));
            let check = async move {
                match dispute {
                    _ if !folder.may_have_expired(now).await? => Ok(None),
                    Some(why) => Ok(Some(disputed_finding(folder, why))),
                    None => finding(control, config, folder, now).await,
                }
            };
            checks.push(async move { in_time(check).await.unwrap_or_else(unreadable) });
        }
        let found: Vec<Option<Finding>> = stream::iter(checks).buffered(config.audit.concurrency).collect().await;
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

fn disputed_finding(folder: &PrunedFolder, why: &str) -> Finding {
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
    Finding::new(Code::ArchiveOverdue, Severity::Warning, Some(name.clone()), message, fix)
}

async fn finding(
    control: &Control,
    config: &Config,
    folder: &PrunedFolder,
    now: Moment,
) -> Result<Option<Finding>, WorkError> {
    let archive = &folder.archive;
    let (context, refusal) = match folder.context(control).await {
        Err(WorkError::Refused(refusal)) => (<_>::default(), Some(refusal)),
        context => (context?, None),
    };
    let mut readings = Readings::load(control, folder, Some(MOST_BATCHES * 2)).await?;
    let plan = readings.plan(archive, &folder.criteria(now), &context, BUDGET, &|| ()).await?;
    let (mut reasons, due) = (Vec::new(), (plan.expired.len() + plan.unread.len()) as u64);
    let mut add = |severity, batches: u64, why: String, fix| reasons.push((severity, batches, why, fix));
    let why = format!("the daemon prunes only after `retentiond approve`, since {}", folder.changes());
    add(Severity::Error, plan.unapproved, why, APPROVE);
    match (refusal, folder.pause(control).await?, lateness(&plan, now, config.daemon.interval)) {
        (Some(refusal), ..) => add(Severity::Error, due, refusal.to_string(), APPROVE),
        (_, Some(_), _) => add(Severity::Warning, due, "deletion is paused".into(), "Run `retentiond resume`."),
        (_, _, Some((severity, why))) => add(severity, due, why, RUN),
        (None, None, None) => {}
    }
    let mut causes: BTreeMap<&Cause, u64> = BTreeMap::new();
    plan.kept.iter().for_each(|kept| *causes.entry(&kept.why).or_default() += 1);
    for (cause, batches) in causes {
        let (severity, fix) = advice(cause);
        add(severity, batches, cause.to_string(), fix);
    }
    let why = "it is not known yet which policy wrote it, so it may not be due";
    add(Severity::Warning, plan.doubtful, why.into(), RUN);

    reasons.retain(|(_, batches, ..)| *batches > 0);
    reasons.sort_by_key(|(severity, ..)| std::cmp::Reverse(*severity));
    let Some(&(worst, .., fix)) = reasons.first() else { return Ok(None) };
    let at_least = if plan.is_whole { "" } else { "at least " };
    let sentences = reasons.iter().map(|(_, batches, why, _)| {
        format!(" {at_least}{batches} batch{}: {why}.", if *batches == 1 { "" } else { "es" })
    });
    let message = format!("Copies in `{}` are past archive_retain.{}", archive.name(), sentences.collect::<String>());
    Ok(Some(Finding::new(Code::ArchiveOverdue, worst, Some(archive.namespace.clone()), message, fix)))
}

/// `None` while the daemon's next cycles may be all that the batches wait for.
fn lateness(plan: &PrunePlan, now: Moment, interval: Duration) -> Option<(Severity, String)> {
    let read = plan.expired.iter().map(|batch| (batch.name.id, batch.since));
    let due: Vec<_> = read.chain(plan.unread.iter().map(|(name, since)| (name.id, *since))).collect();
    let late = now.since(due.iter().map(|(_, since)| *since).min()?);
    // A document can be exported long after its copy would have expired.
    let neglected = now.since(due.iter().map(|(id, since)| id.leased_at().max(*since)).min()?);
    let severity = if neglected > NEGLECT + interval { Severity::Error } else { Severity::Warning };
    (late > interval * 3).then(|| {
        (severity, format!("the daemon has not pruned yet, and the oldest expired {} ago", rough_duration(late)))
    })
}

fn advice(cause: &Cause) -> (Severity, &'static str) {
    match cause {
        Cause::Held(_) => (Severity::Info, "Nothing. They are pruned once the hold is released."),
        Cause::LaterDate | Cause::Replaces | Cause::Parents => {
            (Severity::Info, "Nothing. `retentiond archive prune` lists them.")
        }
        Cause::Damaged => {
            (Severity::Warning, "Restore them from a backup, or run `retentiond archive prune --include-damaged`.")
        }
        Cause::Placeholders => (Severity::Warning, "Say that the dates are real, or use `retentiond archive erase`."),
    }
}
