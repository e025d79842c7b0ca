//! `archive evidence`: a report for an auditor. `--from` and `--to` bound when things were done.

use itertools::Itertools;
use serde::Serialize;

use super::scope::ReportArgs;
use crate::{
    archive::RemovalKind,
    cli::{
        Exit, Failure,
        check::{self, CheckRow},
        connect, line, subject, table, trail,
    },
    model::Moment,
    retention::{Account, EvidenceReport, HoldView, evidence},
};

type AccountColumn = (&'static str, fn(&Account) -> String);

const COLUMNS: [AccountColumn; 10] = [
    ("COLLECTION", |account| account.namespace.to_string()),
    ("ARCHIVED", |account| account.counts.archived.to_string()),
    ("IN ARCHIVE", |account| account.counts.in_archive.to_string()),
    ("PRUNED", |account| account.counts.pruned.to_string()),
    ("ERASED", |account| account.counts.erased.to_string()),
    ("WRITTEN OFF", |account| account.counts.written_off.to_string()),
    ("DELETED", |account| account.counts.deleted.to_string()),
    ("SKIPPED", |account| account.counts.skipped.to_string()),
    ("HELD NOW", |account| account.counts.held.to_string()),
    ("RECONCILES", |account| if account.reconciles { "yes" } else { "NO" }.into()),
];

#[derive(Serialize)]
struct EvidenceOutput {
    from: Option<Moment>,
    to: Option<Moment>,
    /// As the policy file has them now.
    policies: Vec<CheckRow>,
    #[serde(flatten)]
    evidence: EvidenceReport,
}

pub async fn run(args: &ReportArgs) -> Result<Exit, Failure> {
    if args.scope.place.archive.is_some() {
        return Err(Failure::usage("deletes are compared with all archives together; use --collection, not --archive"));
    }
    let config = args.scope.place.config.load()?;
    let (period, only) = (args.scope.range()?, args.collection.as_ref());
    let archives =
        if config.archives.is_empty() { Vec::new() } else { args.scope.place.archives(&config, only).await? };
    let evidence = evidence(&connect(&config).await?, &config, &archives, only, period).await?;
    let reconciles = evidence.collections.iter().all(|account| account.reconciles);
    if let Some(name) = only.filter(|_| reconciles) {
        args.scope.place.require_on_record(&config, name, &archives).await?;
    }
    let policies = config.policies.iter().filter(|policy| only.is_none_or(|only| policy.covers(only)));
    let policies = policies.map(|policy| CheckRow::new(policy, evidence.pruning.contains(&policy.name))).collect();
    let output = EvidenceOutput { from: args.scope.from, to: args.scope.to, policies, evidence };
    args.format.print(&output, || describe(&output)).map_err(Failure::incomplete)?;
    Ok(if reconciles { Exit::Fine } else { Exit::Findings })
}

fn describe(EvidenceOutput { from, to, policies, evidence }: &EvidenceOutput) -> String {
    let from = from.map_or_else(|| "the beginning".to_owned(), |from| from.to_string());
    let section = |title: &str, body: String| format!("\n{title}\n{}", if body.is_empty() { "none\n" } else { &body });
    let problems = (evidence.collections.iter())
        .flat_map(|account| remarks(account).map(|remark| line(&format!("{}: {remark}", account.namespace))));
    let holds = evidence.holds.iter().map(|HoldView { name, collections, signature, .. }| {
        line(&format!("{name} on {} since {}: {}", collections.join(", "), signature.at, signature.reason))
    });
    let gaps = evidence.gaps.iter();
    let gaps = gaps.map(|gap| line(&format!("{}: from {} to {}", gap.namespace, gap.range.from, gap.range.to)));
    let rows = evidence.collections.iter().map(|account| COLUMNS.map(|(_, cell)| cell(account)));
    let unfinished = evidence.removals.iter().filter(|removal| !removal.finished).map(|removal| {
        let kind = if removal.kind == RemovalKind::Prune { "prune" } else { "erasure" };
        let (namespace, at, reason, remains) = (&removal.namespace, removal.at, &removal.reason, &removal.remains);
        line(&format!("{namespace}: the {kind} of {at} ({reason}) is unfinished: {}", remains.join("; ")))
    });
    let (unfinished, events) = (unfinished.dedup().join(""), trail::event_table(&evidence.events));
    [
        format!("Retention evidence from {from} to {}\n", to.unwrap_or(evidence.generated_at)),
        section("Policies", check::policy_table(policies)),
        section("Documents", table(COLUMNS.map(|(title, _)| title), rows) + &problems.collect::<String>()),
        if unfinished.is_empty() { String::new() } else { section("Unfinished removals", unfinished) },
        if evidence.subject_requests.is_empty() {
            String::new()
        } else {
            section(
                "Requests to erase a person's data",
                evidence.subject_requests.iter().map(subject::receipt_text).join("\n"),
            )
        },
        section("Holds in force", holds.collect()),
        section("Export gaps", gaps.collect()),
        section("Approvals, holds, pauses, brakes, prunes, erasures and write-offs", events),
    ]
    .concat()
}

fn remarks(Account { former_names, counts, problems, .. }: &Account) -> impl Iterator<Item = String> {
    let renamed = former_names.iter().map(|former| format!("it was renamed; what was done before is under {former}"));
    let lost = Some(counts.removed_by_lost_receipts).filter(|copies| *copies > 0).map(|copies| {
        format!(
            "according to the trail, {copies} more copies were archived and removed; their receipts were lost before a write-off"
        )
    });
    let restored = (counts.restored > 0).then(|| format!("{} documents were restored into it", counts.restored));
    problems.iter().cloned().chain(renamed).chain(lost).chain(restored)
}
