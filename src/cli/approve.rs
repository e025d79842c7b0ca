//! `approve`: accepts a policy that deletes or prunes more than the one before it.

use serde_json::json;

use super::{Exit, Failure, ReasonOption, ReportOptions, confirm, connect, line};
use crate::{
    model::Namespace,
    retention::{Approval, HoldView, Operator, pending_approvals},
};

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// Only this policy
    policy: Option<String>,
    #[command(flatten)]
    options: ReportOptions,
    /// Only this collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Option<Namespace>,
    #[command(flatten)]
    reason: ReasonOption,
    /// Only show what needs approval
    #[arg(long)]
    dry_run: bool,
    /// Do not ask; needed when there is no terminal
    #[arg(long)]
    yes: bool,
    /// Also take over the collection's folder from another cluster, after a migration
    #[arg(long, requires = "collection")]
    adopt_archive: bool,
}

pub async fn run(args: &ApproveArgs) -> Result<Exit, Failure> {
    let config = args.options.config.load()?;
    if let Some(name) = args.policy.as_ref().filter(|name| config.policies.iter().all(|policy| policy.name != **name)) {
        return Err(Failure::usage(format!("the policy file has no policy named {name:?}")));
    }
    let mongo = connect(&config).await?;
    let mut pending = pending_approvals(&mongo, &config, args.adopt_archive).await?;
    // The archive of a collection that was dropped can wait too.
    if let Some(namespace) = &args.collection
        && pending.approvals.iter().all(|approval| approval.namespace != *namespace)
        && mongo.describe(namespace).await?.is_none()
    {
        let name = namespace.escaped();
        return Err(Failure::usage(format!("there is no collection {name}; give one name, not a pattern")));
    }
    pending.approvals.retain(|approval| {
        args.policy.as_ref().is_none_or(|name| *name == approval.policy)
            && args.collection.as_ref().is_none_or(|namespace| *namespace == approval.namespace)
    });
    let lost_holds: Vec<HoldView> = pending.lost_holds.iter().flatten().map(HoldView::from).collect();
    let report = json!({ "approvals": pending.approvals, "lost_holds": lost_holds });
    args.options.format.print(&report, || describe(&pending.approvals, &lost_holds)).map_err(Failure::incomplete)?;
    if let Some(damage) = pending.lost_holds.iter().find_map(|lost| lost.as_ref().err()) {
        return Err(Failure::incomplete(format!(
            "the copy of a lost hold cannot be read: {damage}; add that hold again, remove the file, and run this again"
        )));
    }
    for cause in &pending.unseen {
        tracing::error!(cause, "what `archive_retain` would prune there is unknown, and cannot be approved");
    }
    let exit = if pending.unseen.is_empty() { Exit::Fine } else { Exit::Incomplete };
    if args.dry_run || pending.approvals.is_empty() && pending.lost_holds.is_empty() {
        return Ok(exit);
    }
    if !args.yes {
        confirm("Approve?", "nothing was approved")?;
    }
    Operator::sign_in(&mongo, &config, &args.reason.text).await?.approve(&pending, args.collection.is_none()).await?;
    tracing::info!("approved; the work resumes at the next cycle");
    Ok(exit)
}

fn describe(approvals: &[Approval], lost_holds: &[HoldView]) -> String {
    let one = |approval: &Approval| {
        let changes = approval.changes.iter().map(|change| line(&format!("  - {change}")));
        let blockers = approval.blocked_by.iter().map(|why| line(&format!("  Deletion is BLOCKED: {why}")));
        line(&format!("{}: the policy `{}` {}", approval.namespace, approval.policy, approval.effect()))
            + &changes.chain(blockers).collect::<String>()
    };
    let lost = lost_holds.iter().map(|HoldView { name, collections, .. }| {
        let on = collections.join(", ");
        line(&format!("The hold {name:?} on {on} is missing from the control database, and is restored"))
    });
    let text: String = lost.chain(approvals.iter().map(one)).collect();
    if text.is_empty() { "Nothing waits for approval.".into() } else { text }
}
