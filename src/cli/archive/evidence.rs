//! `archive evidence`: a report for an auditor. `--from` and `--to` bound when things were done.

use serde::Serialize;

use super::scope::Review;
use crate::{
    archive::RemovalKind,
    cli::{
        Exit, Failure,
        check::{self, CheckRow},
        options::connect,
        output::{line, table},
        trail,
    },
    model::Moment,
    retention::{Account, EvidenceReport, evidence},
};

#[derive(Serialize)]
struct EvidenceOutput {
    from: Option<Moment>,
    to: Option<Moment>,
    /// As the policy file has them now.
    policies: Vec<CheckRow>,
    #[serde(flatten)]
    evidence: EvidenceReport,
}

pub async fn run(args: &Review) -> Result<Exit, Failure> {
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
        args.scope.place.require_known(&config, name, &archives).await?;
    }
    let policies = config
        .policies
        .iter()
        .filter(|policy| only.is_none_or(|only| policy.covers(only)))
        .map(|policy| CheckRow::new(policy).approved_to_prune(evidence.pruning.contains(&policy.name)))
        .collect();
    args.format
        .print(&EvidenceOutput { from: args.scope.from, to: args.scope.to, policies, evidence }, describe)
        .map_err(Failure::incomplete)?;
    Ok(if reconciles { Exit::Fine } else { Exit::Findings })
}

fn describe(EvidenceOutput { from, to, policies, evidence }: &EvidenceOutput) -> String {
    let from = from.map_or_else(|| "the beginning".to_owned(), |from| from.to_string());
    let section = |title: &str, body: String| format!("\n{title}\n{}", if body.is_empty() { "none\n" } else { &body });
    let header = [
        "COLLECTION",
        "ARCHIVED",
        "IN ARCHIVE",
        "PRUNED",
        "ERASED",
        "WRITTEN OFF",
        "DELETED",
        "SKIPPED",
        "HELD NOW",
        "RECONCILES",
    ];
    let problems = evidence
        .collections
        .iter()
        .flat_map(|account| remarks(account).map(|remark| line(&format!("{}: {remark}", account.namespace))));
    let holds = evidence.holds.iter().map(|hold| {
        line(&format!(
            "{} on {} since {}: {}",
            hold.name,
            hold.collections.join(", "),
            hold.signature.at,
            hold.signature.reason
        ))
    });
    let gaps = evidence
        .gaps
        .iter()
        .map(|gap| line(&format!("{}: from {} to {}", gap.namespace, gap.range.from, gap.range.to)));
    let mut unfinished: Vec<String> = (evidence.removals.iter().filter(|removal| !removal.finished))
        .map(|removal| {
            let kind = if removal.kind == RemovalKind::Prune { "prune" } else { "erasure" };
            let (namespace, at, reason, remains) = (&removal.namespace, removal.at, &removal.reason, &removal.remains);
            line(&format!("{namespace}: the {kind} of {at} ({reason}) is unfinished: {}", remains.join("; ")))
        })
        .collect();
    unfinished.dedup();
    [
        format!("Retention evidence from {from} to {}\n", to.unwrap_or(evidence.generated_at)),
        section("Policies", check::policy_table(policies)),
        section("Documents", table(header, evidence.collections.iter().map(cells)) + &problems.collect::<String>()),
        if unfinished.is_empty() { String::new() } else { section("Unfinished removals", unfinished.concat()) },
        section("Holds in force", holds.collect()),
        section("Export gaps", gaps.collect()),
        section(
            "Approvals, holds, pauses, brakes, prunes, erasures and write-offs",
            trail::event_table(&evidence.events),
        ),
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
    problems.iter().cloned().chain(renamed).chain(lost)
}

fn cells(Account { namespace, counts, reconciles, .. }: &Account) -> [String; 10] {
    let [archived, kept, pruned, erased, written_off, deleted, skipped, held] = [
        counts.archived,
        counts.in_archive,
        counts.pruned,
        counts.erased,
        counts.written_off,
        counts.deleted,
        counts.skipped,
        counts.held,
    ]
    .map(|count| count.to_string());
    [
        namespace.to_string(),
        archived,
        kept,
        pruned,
        erased,
        written_off,
        deleted,
        skipped,
        held,
        if *reconciles { "yes" } else { "NO" }.into(),
    ]
}
