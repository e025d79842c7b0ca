//! `roles`: the least-privilege role for the policy file, without the network.

use serde_json::json;

use super::{Exit, Failure, ReportOptions, database_name, wrap};
use crate::{
    model::{Namespace, one_line, quote},
    mongo::{
        catalog::RAW_DATA_SINCE,
        connect::Version,
        write::{AtlasRole, Privileges, Use},
    },
};

#[derive(clap::Args)]
pub struct RolesArgs {
    #[command(flatten)]
    options: ReportOptions,
    /// What the role is for. Each is enough by itself
    #[arg(long = "for", value_enum, ignore_case = true, value_name = "USE", default_value = "daemon")]
    purpose: RolePurpose,
    /// The target of `archive restore`, with --for restore
    #[arg(long, value_name = "NS")]
    into: Option<Namespace>,
    /// The same for a restore of whole families
    #[arg(long, value_name = "DB", conflicts_with = "into", value_parser = database_name)]
    into_database: Option<String>,
    /// The role's name [default: retentiond, or retentiond-USE]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The oldest MongoDB that the role is for. Time series on 9.0 need a role for 8.3 or later
    #[arg(long, value_name = "VERSION", default_value = "5.0")]
    server_version: Version,
    /// Print only the custom role for Atlas: a command for the Atlas CLI, or with --format json a body for its API
    #[arg(long)]
    atlas: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RolePurpose {
    /// `run`, and the commands that control it
    Daemon,
    /// `audit`, `plan` and `explain`; it writes nothing
    Audit,
    /// `apply`
    Apply,
    /// `archive restore`, with --into or --into-database
    Restore,
    /// `archive restore --in-place`, for every collection that a policy archives
    InPlace,
    /// `subject show`, `hold` and `erase`
    Subject,
}

pub fn run(args: &RolesArgs) -> Result<Exit, Failure> {
    // In a role, no name stands for any collection.
    let into = args.into.clone().or(args.into_database.as_ref().map(|database| Namespace::new(database, "")));
    let (purpose, usual_name) = match (args.purpose, &into) {
        (RolePurpose::Restore, Some(into)) => (Use::RestoreInto(into.clone()), "retentiond-restore"),
        (RolePurpose::Restore, None) | (_, Some(_)) => {
            let example = "--for restore --into shop.restored";
            return Err(Failure::usage(format!("--for restore and --into go together, as in {example}")));
        }
        (RolePurpose::Daemon, None) => (Use::Daemon, "retentiond"),
        (RolePurpose::InPlace, None) => (Use::RestoreInPlace, "retentiond-in-place"),
        (RolePurpose::Subject, None) => (Use::Subject, "retentiond-subject"),
        (RolePurpose::Audit, None) => (Use::Audit, "retentiond-audit"),
        (RolePurpose::Apply, None) => (Use::Apply, "retentiond-apply"),
    };
    let (privileges, name) =
        (Privileges::needed(&args.options.config.load()?, &purpose), args.name.as_deref().unwrap_or(usual_name));
    let atlas = AtlasRole::new(name, &privileges);
    if args.atlas {
        args.options.format.print(&atlas.to_json(), || for_atlas(&atlas, "# ", ""))?;
        return Ok(Exit::Fine);
    }
    let privileges = privileges.for_server(args.server_version);
    let command = json!({ "createRole": name, "privileges": privileges.to_json(), "roles": [] });
    let as_text = || for_atlas(&atlas, "// ", "// ") + "\n" + &script(name, &privileges, args.server_version);
    args.options.format.print(&command, as_text)?;
    Ok(Exit::Fine)
}

/// `remark` starts each line of prose, and `lead` the command.
fn for_atlas(role: &AtlasRole<'_>, remark: &str, lead: &str) -> String {
    let mut prose = String::from("Atlas refuses createRole, and takes a custom role.");
    if role.lacks_buckets {
        prose += " For time series that a pattern matches, its user also needs readWriteAnyDatabase.";
    }
    let command = role.command().map(|command| format!("{lead}{command}\n"));
    prose += match command {
        Some(_) => " This makes it with the Atlas CLI:",
        None => " The Atlas CLI cannot take these names: `--atlas --format json` prints it for the Administration API.",
    };
    wrap(&prose, remark, remark) + &command.unwrap_or_default()
}

fn script(name: &str, privileges: &Privileges, version: Version) -> String {
    let comment = |text: &str| wrap(&one_line(text), "// ", "// ");
    let mut text =
        comment("Paste into mongosh, then give the role to a user. Print it again when the policies change.");
    if version < RAW_DATA_SINCE {
        text += &comment("For time series on MongoDB 9.0 or later, print it with --server-version 9.0.");
    }
    text.extend(privileges.widened.iter().map(|pattern| {
        comment(&format!("A role cannot hold a pattern, so this one reaches further than {}.", quote(pattern)))
    }));
    let lines: Vec<String> = privileges.to_json().iter().map(|privilege| format!("    {privilege}")).collect();
    let (name, lines) = (quote(name), lines.join(",\n"));
    text + &format!(
        "db.getSiblingDB(\"admin\").createRole({{\n  \"role\": {name},\n  \"privileges\": [\n{lines}\n  ],\n  \"roles\": []\n}});\n"
    )
}
