//! `plan`: what `apply` would change, and what the daemon would then do.

use std::{fs, path::PathBuf};

use super::{Exit, Failure, ReportOptions, printable, wrap};
use crate::{
    audit::{Plan, Remark, Step},
    retention,
};

#[derive(clap::Args)]
pub struct PlanArgs {
    #[command(flatten)]
    options: ReportOptions,
    /// Also save the plan, for `apply --plan FILE`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub async fn run(args: &PlanArgs) -> Result<Exit, Failure> {
    let (mongo, config) = args.options.config.connect().await?;
    let plan = retention::plan(&mongo, &config).await?;
    if let Some(path) = &args.out {
        let json = serde_json::to_string_pretty(&plan).map_err(Failure::incomplete)?;
        fs::write(path, json + "\n")
            .map_err(|error| Failure::incomplete(format!("cannot write {}: {error}", path.display())))?;
    }
    let printed = args.options.format.print(&plan, || match plan.steps.is_empty() {
        true => render(&plan),
        false => render(&plan) + &format!("Nothing was changed. To go ahead: retentiond apply --plan {}\n", plan.id),
    });
    let exit = if plan.unreadable.is_empty() { Exit::Fine } else { Exit::Incomplete };
    exit.after(printed)
}

pub fn render(plan: &Plan) -> String {
    let steps = plan.steps.iter().map(|step| {
        let refusal = step.objection.iter().map(|reason| wrap(reason, "  Would be REFUSED: ", "    "));
        section(&step.kind.to_uppercase(), &place(step), &step.description) + &refusal.collect::<String>()
    });
    let size = |bytes: u64| format!("  That is about {} before compression.\n", bytesize::ByteSize(bytes));
    let managed = plan.managed.iter().map(|work| {
        let blockers = work.blocked_by.iter().map(|why| wrap(why, "  Deletion is BLOCKED: ", "    "));
        section("MANAGED", &format!("{}  (policy `{}`)", work.namespace, work.policy), &work.description)
            + &work.bytes.filter(|bytes| *bytes > 0).map(size).unwrap_or_default()
            + &blockers.collect::<String>()
    });
    let mut sections: Vec<String> = steps.chain(managed).chain(remarks(plan)).collect();
    let is_whole = plan.obstacles.is_empty() && plan.unreadable.is_empty();
    sections.push(match plan.steps.len() {
        0 if is_whole => "Nothing to change: TTLs and time indexes match the policies.\n".into(),
        0 => "Nothing can be changed.\n".into(),
        count => format!("Plan {}: {count} step{}.\n", plan.id, if count == 1 { "" } else { "s" }),
    });
    sections.join("\n")
}

pub fn place(step: &Step) -> String {
    format!("{}  (policy `{}`)", step.namespace, step.policy)
}

pub fn remarks(plan: &Plan) -> impl Iterator<Item = String> {
    let lists = [("CANNOT", &plan.obstacles), ("UNREADABLE", &plan.unreadable), ("NOTE", &plan.notes)];
    lists.into_iter().flat_map(|(label, remarks)| {
        remarks.iter().map(move |Remark { namespace, message }| {
            section(label, &namespace.as_ref().map_or("(server)".into(), ToString::to_string), message)
        })
    })
}

pub fn section(label: &str, place: &str, text: &str) -> String {
    format!("{label}  {}\n{}", printable(place), wrap(text, "  ", "  "))
}
