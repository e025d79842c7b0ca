//! `apply`: makes TTLs and time indexes match the policy file, once someone has agreed to the plan.

use std::{
    io::{self, Write},
    path::Path,
};

use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::{Exit, Failure, ReasonOption, ReportOptions, confirm, connect, plan, wrap};
use crate::{
    audit::{Agreed, ID_DIGITS, Plan, Remark, Step},
    policy::read_text,
    retention::{self, StepOutcome},
};

/// Room for a hundred thousand steps.
const MAX_PLAN_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    options: ReportOptions,
    /// Go ahead only if this is still the plan: a file from `plan --out`, or the id that `plan` printed
    #[arg(long, value_name = "FILE|ID")]
    plan: Option<String>,
    #[command(flatten)]
    reason: ReasonOption,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

#[derive(Serialize)]
struct TakenStep<'a> {
    #[serde(flatten)]
    step: &'a Step,
    #[serde(flatten)]
    outcome: StepOutcome,
}

pub async fn run(args: &ApplyArgs) -> Result<Exit, Failure> {
    let config = args.options.config.load()?;
    let saved = args.plan.as_deref().map(read_plan).transpose()?;
    let mongo = connect(&config).await?;
    let mut plan = retention::plan(&mongo, &config).await?;
    if let Some(saved) = &saved {
        refuse_if_stale(&plan, saved)?;
    }
    if !args.yes && !plan.steps.is_empty() {
        writeln!(io::stderr(), "{}", plan::render(&plan)).map_err(Failure::incomplete)?;
        confirm("Apply this plan? What TTL removes does not come back.", "nothing was changed")?;
        // The question may have stood open for hours.
        let agreed = plan.agreed();
        plan = retention::plan(&mongo, &config).await?;
        refuse_if_stale(&plan, &agreed)?;
    }
    let announce = |step: &Step| tracing::info!(namespace = %step.namespace.escaped(), action = step.kind, "applying");
    let (outcomes, note) = retention::apply(&mongo, &config, &plan, &args.reason.text, announce).await;
    plan.notes.extend(note.map(|message| Remark { namespace: None, message }));
    let is_done = outcomes.iter().all(|outcome| *outcome == StepOutcome::Done);
    let steps = plan.steps.iter().zip(outcomes).map(|(step, outcome)| TakenStep { step, outcome }).collect_vec();
    let Plan { id, obstacles, unreadable, notes, .. } = &plan;
    let report = json!({ "id": id, "steps": steps, "obstacles": obstacles, "unreadable": unreadable, "notes": notes });
    let printed = args.options.format.print(&report, || as_text(&plan, &steps));
    if !is_done || !obstacles.is_empty() || !unreadable.is_empty() {
        return Err(Failure::incomplete("the server does not match the policy file yet; the report says what is left"));
    }
    printed?;
    Ok(Exit::Fine)
}

fn read_plan(given: &str) -> Result<Agreed, Failure> {
    let id = given.trim().to_lowercase();
    if id.len() == ID_DIGITS && id.chars().all(|digit| digit.is_ascii_hexdigit()) {
        return Ok(Agreed { id, steps: Vec::new() });
    }
    let fix = "give a file from `retentiond plan --out`, or the id that `plan` printed";
    let text = read_text(Path::new(given), MAX_PLAN_BYTES)
        .map_err(|error| Failure::usage(format!("cannot read {given}: {error}; {fix}")))?
        .ok_or_else(|| Failure::usage(format!("{given} is larger than 64 MiB; {fix}")))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| Failure::usage(format!("{given} is not a plan ({error}); {fix}")))
}

fn refuse_if_stale(plan: &Plan, agreed: &Agreed) -> Result<(), Failure> {
    let Some(cause) = plan.departure_from(agreed) else { return Ok(()) };
    Err(Failure::incomplete(format!("the plan is stale: {cause}. Nothing was changed; run `retentiond plan` again")))
}

fn as_text(plan: &Plan, taken: &[TakenStep<'_>]) -> String {
    if taken.is_empty() {
        return plan::render(plan);
    }
    let steps = taken.iter().map(|TakenStep { step, outcome }| {
        let (label, reason) = match outcome {
            StepOutcome::Done => return plan::section("DONE", &plan::place(step), &step.description),
            StepOutcome::Refused(reason) => ("REFUSED", reason),
            StepOutcome::Failed(reason) => ("FAILED", reason),
            StepOutcome::Skipped(reason) => ("SKIPPED", reason),
        };
        plan::section(label, &plan::place(step), &step.action.to_string()) + &wrap(reason, "  Why: ", "       ")
    });
    let done = taken.iter().filter(|taken| taken.outcome == StepOutcome::Done).count();
    let verdict = format!("Plan {}: {done} of {} done.\n", plan.id, taken.len());
    steps.chain(plan::remarks(plan)).chain([verdict]).join("\n")
}
