//! `archive-overdue`. It goes by the names of files and by what the daemon has read, and opens no data file.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};

use super::{
    folders::{Folder, folders, pruned_archives},
    plan::{Cause, Effort, Pruning},
    present,
    readings::Readings,
    unreached::{former_shelves, how_to_cover, is_covered},
};
use crate::{
    audit::{Code, Finding, Severity, rough_duration},
    mongo::{Mongo, control::Control},
    policy::{Config, Moment, Namespace},
    retention::{WorkError, custody::holds_on},
};

const MOST_BATCHES: u32 = 10_000;
const EFFORT: Effort = Effort { names: MOST_BATCHES as usize, manifests: 100, data_files: 0, slice: None };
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
    let mut former_names = BTreeSet::new();
    for archive in pruned_archives(config) {
        let unreadable = |namespace: Option<Namespace>, cause: String| {
            let message =
                format!("Could not tell whether copies in `{}` are past archive_retain: {cause}.", archive.name);
            let fix = "Audit as a user who can read the archive and the control database.";
            Finding::new(Code::Unreadable, Severity::Error, namespace, message, fix)
        };
        let listing = async {
            let grants = control.prune_grants().await?;
            Ok((folders(config, archive, &grants, &[]).await?, present(mongo).await?))
        };
        let (folders, now) = match in_time(listing).await {
            Ok(listed) => listed,
            Err(cause) => {
                findings.push(unreadable(None, cause));
                continue;
            }
        };
        let mut looks = Vec::new();
        for folder in &folders {
            let unreadable = |cause| Overdue {
                findings: vec![unreadable(Some(folder.shelf.namespace.clone()), cause)],
                ..Overdue::default()
            };
            let both = async move {
                let own = look(control, config, folder, now).await?;
                let mut overdue = look_back(mongo, config, folder, now).await?;
                overdue.findings.extend(own);
                Ok(overdue)
            };
            looks.push(async move { in_time(both).await.unwrap_or_else(unreadable) });
        }
        let found: Vec<Overdue> = stream::iter(looks).buffered(config.audit.concurrency).collect().await;
        // Several collections can have had one name.
        let mut told = BTreeSet::new();
        for overdue in found {
            findings.extend(overdue.findings.into_iter().filter(|finding| told.insert(finding.namespace.clone())));
            former_names.extend(overdue.former_names);
        }
    }
    Overdue { findings, former_names }
}

/// Judges the batches under the collection's former names by the rules of its present one.
async fn look_back(mongo: &Mongo, config: &Config, present: &Folder, now: Moment) -> Result<Overdue, WorkError> {
    let mut overdue = Overdue::default();
    for shelf in former_shelves(&present.shelf).await? {
        let name = shelf.namespace.clone();
        let is_vacant = matches!(mongo.describe(&name).await, Ok(None));
        if is_covered(config, &shelf) {
            overdue.former_names.extend(is_vacant.then_some(name));
            continue;
        }
        let folder = Folder { shelf, location: present.location.clone(), check: present.check.clone() };
        let plan = folder.planner(&[], now).plan(&mut Readings::default(), EFFORT, &|| ()).await?;
        let due = plan.unapproved + plan.unread.len() as u64;
        let batches = due + plan.doubtful;
        if batches == 0 {
            continue;
        }
        let is_shared = folder.shelf.collections().await?.is_some_and(|uuids| uuids.len() > 1);
        let message = format!(
            "Copies in `{}` are past the archive_retain of {}, which had this name before. {}{batches} batch{}: no policy \
             for this archive covers the name, so nothing prunes them.{}",
            folder.shelf.archive(),
            present.shelf.namespace.escaped(),
            if plan.is_whole { "" } else { "At least " },
            if batches == 1 { "" } else { "es" },
            if is_shared { " Some may be those of another collection that had the name." } else { "" },
        );
        let cover = how_to_cover(&name);
        let fix = match is_vacant && !is_shared {
            true => format!("To prune them, {cover}, and run `retentiond approve`."),
            false => format!(
                "Another collection has or had this name, and a policy on it covers that one's documents and batches \
                 too. If that is right, {cover}, and run `retentiond approve`. If not, run `retentiond archive erase` \
                 under the present name, with a --where on the time field."
            ),
        };
        let severity = if is_shared || due == 0 { Severity::Warning } else { Severity::Error };
        overdue.findings.push(Finding::new(Code::ArchiveOverdue, severity, Some(name), message, fix));
    }
    Ok(overdue)
}

/// Why some batches are still there.
struct Reason {
    severity: Severity,
    batches: u64,
    why: String,
    fix: &'static str,
}

async fn look(control: &Control, config: &Config, folder: &Folder, now: Moment) -> Result<Option<Finding>, WorkError> {
    let shelf = &folder.shelf;
    if !folder.may_have_expired(now).await? {
        return Ok(None);
    }
    let (holds, refusal) = match holds_on(control, shelf).await {
        Err(WorkError::Refused(refusal)) => (Vec::new(), Some(refusal)),
        holds => (holds?, None),
    };
    let mut readings = Readings::load(control, folder, Some(MOST_BATCHES * 2)).await?;
    let plan = folder.planner(&holds, now).plan(&mut readings, EFFORT, &|| ()).await?;
    let why = format!("the daemon prunes only after `retentiond approve`, since {}", folder.changes());
    let mut reasons = vec![Reason { severity: Severity::Error, batches: plan.unapproved, why, fix: APPROVE }];
    let batches = (plan.expired.len() + plan.unread.len()) as u64;
    reasons.extend(match (refusal, control.pause_on(&shelf.namespace).await?) {
        (Some(refusal), _) => {
            Some(Reason { severity: Severity::Error, batches, why: refusal.to_string(), fix: APPROVE })
        }
        (_, Some(_)) => Some(Reason {
            severity: Severity::Warning,
            batches,
            why: "deletion is paused".into(),
            fix: "Run `retentiond resume`.",
        }),
        _ => lateness(&plan, now, config.daemon.interval).map(|(severity, why)| Reason {
            severity,
            batches,
            why,
            fix: RUN,
        }),
    });
    reasons.extend(kept(&plan));
    let (why, batches) = ("it is not known yet which policy wrote it, so it may not be due".into(), plan.doubtful);
    reasons.push(Reason { severity: Severity::Warning, batches, why, fix: RUN });
    reasons.retain(|reason| reason.batches > 0);
    reasons.sort_by_key(|reason| std::cmp::Reverse(reason.severity));
    let Some(worst) = reasons.first() else { return Ok(None) };
    let at_least = if plan.is_whole { "" } else { "at least " };
    let sentences = reasons.iter().map(|Reason { batches, why, .. }| {
        format!(" {at_least}{batches} batch{}: {why}.", if *batches == 1 { "" } else { "es" })
    });
    let message = format!("Copies in `{}` are past archive_retain.{}", shelf.archive(), sentences.collect::<String>());
    Ok(Some(Finding::new(Code::ArchiveOverdue, worst.severity, Some(shelf.namespace.clone()), message, worst.fix)))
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

fn kept(plan: &Pruning) -> impl Iterator<Item = Reason> {
    let mut causes: BTreeMap<&Cause, u64> = BTreeMap::new();
    plan.kept.iter().for_each(|kept| *causes.entry(&kept.why).or_default() += 1);
    causes.into_iter().map(|(cause, batches)| {
        let (severity, fix) = match cause {
            Cause::Held(_) => (Severity::Info, "Nothing. They are pruned once the hold is released."),
            Cause::LaterDate | Cause::Replaces => (Severity::Info, "Nothing. `retentiond archive prune` lists them."),
            Cause::Damaged => (Severity::Warning, "Mend them, or run `retentiond archive prune --include-damaged`."),
            Cause::Placeholders => {
                (Severity::Warning, "Say that the dates are real, or use `retentiond archive erase`.")
            }
        };
        Reason { severity, batches, why: cause.to_string(), fix }
    })
}
