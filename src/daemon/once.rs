//! `run --once`: one cycle that finishes all the work that was due when it began.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    DaemonError, announce, progress_bar,
    signals::{Request, Requests},
};
use crate::{
    model::{Moment, Namespace},
    mongo::Mongo,
    policy::Config,
    retention::{
        Context, Outlook, Runner, Survey, Tally, TurnOutcome, TurnReport, WorkError, audit, check_archived_holds,
        prune_round, survey, waits,
    },
};

/// Rounds for documents that change under the work. One that never rests is left for the next cycle.
const MOST_ROUNDS: usize = 3;
const MOST_RETRIES: u32 = 5;
const LEASE_POLL: Duration = Duration::from_millis(200);
/// A live daemon gives the lease back after each turn, so only a stuck one keeps it this long.
const LEASE_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Serialize)]
pub struct Cycle {
    pub collections: Vec<Finished>,
    /// What stood in the way of the cycle as a whole.
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct Finished {
    pub namespace: Namespace,
    pub archived: u64,
    pub deleted: u64,
    pub kept_buckets: u64,
    /// What went with its documents.
    pub children: Vec<FinishedChildren>,
    pub error: Option<String>,
    /// Copies that were past `archive_retain`.
    pub pruned: u64,
    /// Why work is left for later.
    pub waiting: Vec<String>,
    pub result: RunVerdict,
}

#[derive(Serialize)]
pub struct FinishedChildren {
    pub namespace: Namespace,
    pub archived: u64,
    pub deleted: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunVerdict {
    Done,
    Waiting,
    Failed,
}

impl Finished {
    fn idle(namespace: Namespace) -> Self {
        Self {
            namespace,
            archived: 0,
            deleted: 0,
            kept_buckets: 0,
            children: Vec::new(),
            error: None,
            pruned: 0,
            waiting: Vec::new(),
            result: RunVerdict::Done,
        }
    }
}

pub async fn run_once(config: Config) -> Result<Cycle, DaemonError> {
    let stop = CancellationToken::new();
    let mut requests = Requests::listen()?;
    let stopping = stop.clone();
    tokio::spawn(async move {
        while requests.next().await != Request::Stop {}
        stopping.cancel();
    });
    let mongo = Mongo::connect(&config.uri.read()?).await?.paced(config.daemon.pace);
    let began = mongo.server().await?.now;
    let Survey { discovery, racing, guarded, failures, .. } = survey(&mongo, &config).await?;
    let unlisted = |(database, error): &(String, _)| format!("cannot list the collections of {database:?}: {error}");
    let mut errors: Vec<String> = discovery.unreadable.iter().map(unlisted).collect();
    let context = Context { mongo, config: Arc::new(config), known_holds: Arc::default(), stop, is_one_off: true };
    let runner = Runner { context, late: Arc::default(), silent: Arc::default() };
    errors.extend(failures.iter().map(|error| format!("policies and holds could not be brought up to date: {error}")));
    for namespace in guarded.iter().filter(|namespace| !racing.contains(namespace)) {
        errors.extend(runner.watch_ttl(namespace).await.err().map(|error| format!("{}: {error}", namespace.escaped())));
    }
    let checks_stop = runner.context.stop.child_token();
    let (namespaces, ttl_checks) = by_urgency(&runner, discovery.namespaces, &racing, &checks_stop).await;
    let tallies: BTreeMap<Namespace, Arc<Tally>> = namespaces.iter().map(|one| (one.clone(), Arc::default())).collect();
    let turns = namespaces.iter().map(|one| finish(&runner, racing.contains(one), one.clone(), began, &tallies[one]));
    let turns = stream::iter(turns).buffer_unordered(runner.context.config.daemon.concurrency).collect();
    let turns = async {
        tokio::select! {
            finished = turns => finished,
            never = progress_bar::show(&runner.context, &tallies) => match never {},
        }
    };
    let (mut collections, checked): (Vec<Finished>, _) =
        tokio::join!(turns, runner.context.stop.run_until_cancelled(check_archived_holds(&runner)));
    errors.extend(checked.and_then(Result::err).map(|error| error.to_string()));
    errors.extend(conclude(&runner, &racing, began, &mut collections).await);
    checks_stop.cancel();
    ttl_checks.join_all().await;
    collections.sort_by(|a, b| a.namespace.cmp(&b.namespace));
    if runner.context.stop.is_cancelled() {
        errors.push("a signal stopped it; run it again".into());
    } else {
        match audit(&runner.context.mongo, &runner.context.config, &<_>::default()).await {
            Ok(report) => announce::changes(None, &report),
            Err(error) => errors.push(format!("the audit failed: {error}")),
        }
    }
    Ok(Cycle { collections, errors })
}

/// Prunes, and finds what is left waiting. Returns the errors that are no one collection's.
async fn conclude(
    runner: &Runner,
    racing: &[Namespace],
    began: Moment,
    collections: &mut Vec<Finished>,
) -> Vec<String> {
    let mut errors = Vec::new();
    let sound: Vec<Namespace> =
        collections.iter().filter(|one| one.error.is_none()).map(|one| one.namespace.clone()).collect();
    match waits(&runner.context, &sound, began).await {
        Ok(mut waits) => {
            collections.iter_mut().for_each(|one| one.waiting.extend(waits.remove(&one.namespace).unwrap_or_default()))
        }
        Err(error) => errors.push(format!("cannot tell whether deletion waits: {error}")),
    }
    for pruned in prune_round(&runner.context, racing).await {
        let (waiting, error) = match pruned.outcome {
            Ok(waiting) => (waiting, None),
            Err(error) => (None, Some(format!("pruning stopped: {error}"))),
        };
        let Some(namespace) = pruned.namespace else {
            errors.extend(error);
            continue;
        };
        if pruned.documents == 0 && waiting.is_none() && error.is_none() {
            continue;
        }
        error.iter().for_each(|error| tracing::error!(namespace = %namespace.escaped(), %error, "work stopped"));
        let at = collections.iter().position(|one| one.namespace == namespace).unwrap_or_else(|| {
            collections.push(Finished::idle(namespace));
            collections.len() - 1
        });
        let one = &mut collections[at];
        one.pruned += pruned.documents;
        one.waiting.extend(waiting.map(|why| format!("pruning: {why}")));
        one.error = one.error.take().or(error);
    }
    for one in collections {
        one.result = match &one.error {
            Some(_) => RunVerdict::Failed,
            None if one.waiting.is_empty() => RunVerdict::Done,
            None => RunVerdict::Waiting,
        };
    }
    errors
}

/// Puts the smallest margin first, and keeps watch on each TTL while its collection waits or works.
async fn by_urgency(
    runner: &Runner,
    namespaces: Vec<Namespace>,
    racing: &[Namespace],
    stop: &CancellationToken,
) -> (Vec<Namespace>, JoinSet<()>) {
    let (mut ranked, mut ttl_checks) = (Vec::new(), JoinSet::new());
    for namespace in namespaces {
        // The collection's turn checks again, and reports an error.
        let outlook = if racing.contains(&namespace) { runner.watch_ttl(&namespace).await.ok() } else { None };
        ranked.push((outlook.and_then(|outlook| outlook.margin_seconds).unwrap_or(f64::MAX), namespace.clone()));
        if let Some(Outlook { check_period: period, .. }) = outlook {
            let (runner, stop) = (runner.clone(), stop.clone());
            ttl_checks.spawn(async move {
                while stop.run_until_cancelled(tokio::time::sleep(period)).await.is_some() {
                    let _ = runner.watch_ttl(&namespace).await;
                }
            });
        }
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    (ranked.into_iter().map(|(_, namespace)| namespace).collect(), ttl_checks)
}

async fn finish(runner: &Runner, is_racing: bool, namespace: Namespace, began: Moment, tally: &Arc<Tally>) -> Finished {
    let report = take_turns(runner, &namespace, is_racing, began, tally).await;
    let (error, is_unsettled) = (report.error(), report.outcome() == TurnOutcome::Unsettled);
    if let Some(error) = &error {
        tracing::error!(namespace = %namespace.escaped(), %error, "work stopped");
    }
    let of_children = |(namespace, own): (Namespace, Arc<Tally>)| FinishedChildren {
        namespace,
        archived: own.archived.get(),
        deleted: own.deleted.get(),
    };
    Finished {
        children: tally.children().into_iter().map(of_children).collect(),
        archived: tally.archived.get(),
        deleted: tally.deleted.get(),
        kept_buckets: tally.kept_buckets(),
        error,
        waiting: Vec::from_iter(is_unsettled.then(|| {
            "documents kept changing, or the log says why they cannot be deleted; they are left for the next cycle"
                .into()
        })),
        ..Finished::idle(namespace)
    }
}

/// Goes on for as long as any policy on the collection gets further.
async fn take_turns(
    runner: &Runner,
    namespace: &Namespace,
    is_racing: bool,
    began: Moment,
    tally: &Arc<Tally>,
) -> TurnReport {
    let (mut rounds, mut retries, mut report) = (0, 0, TurnReport::default());
    let mut waiting_since: Option<Instant> = None;
    while !runner.context.stop.is_cancelled() {
        report = runner.work_on(namespace, is_racing, began, tally, &report).await;
        let waited = waiting_since.take();
        let pause = match report.outcome() {
            TurnOutcome::More => Duration::ZERO,
            TurnOutcome::Unsettled if rounds + 1 < MOST_ROUNDS => {
                rounds += 1;
                Duration::ZERO
            }
            TurnOutcome::Busy => {
                let since = *waiting_since.insert(waited.unwrap_or_else(|| {
                    tracing::info!(namespace = %namespace.escaped(), "waiting for another holder's lease");
                    Instant::now()
                }));
                if since.elapsed() > LEASE_PATIENCE + runner.context.config.daemon.lease {
                    report.fail(WorkError::LeaseHeld);
                    return report;
                }
                LEASE_POLL
            }
            _ if report.may_pass() && retries < MOST_RETRIES => {
                tracing::warn!(namespace = %namespace.escaped(), error = report.error(), "starting over");
                retries += 1;
                Duration::from_millis(100) * 2_u32.pow(retries)
            }
            TurnOutcome::Done | TurnOutcome::Unsettled => return report,
        };
        runner.context.stop.run_until_cancelled(tokio::time::sleep(pause)).await;
    }
    report.fail(WorkError::Interrupted);
    report
}
