//! `hold`: legal holds, which keep matching documents from deletion.

use serde::Serialize;

use super::{
    failure::{Exit, Failure},
    options::{ConfigOption, connect, not_blank},
    output::{FormatOption, line, say, table},
};
use crate::{
    model::{Filter, Namespace, Pattern},
    mongo::control::{Hold, Signature},
    retention::{HoldRequest, HoldView, Matches, Operator, Placed, list_holds, require_no_lost_holds},
};

const MOST_NAMED: usize = 5;

#[derive(clap::Subcommand)]
pub enum HoldCommand {
    /// Keep matching documents; once this returns, no delete in flight removes one
    Add {
        /// A name to release it by
        #[arg(value_parser = not_blank)]
        name: String,
        /// A collection, or a pattern such as 'shop.*', which also covers those that appear later; can be repeated
        #[arg(long, value_name = "NS", required = true)]
        collection: Vec<Pattern>,
        /// Exit with 0 even if nothing matches yet
        #[arg(long)]
        allow_empty: bool,
        /// The documents to keep, in Extended JSON or as in mongosh; all of them if left out
        #[arg(long = "where", value_name = "JSON", value_parser = Filter::parse_portable, default_value = "{}")]
        condition: Filter,
        /// The reason, for the audit trail
        #[arg(long, value_name = "TEXT", value_parser = not_blank)]
        reason: String,
        #[command(flatten)]
        config: ConfigOption,
    },
    /// List the holds in force, and how many documents each matches
    List {
        #[command(flatten)]
        config: ConfigOption,
        #[command(flatten)]
        format: FormatOption,
    },
    /// Remove a collection from a hold that covers it only because of a possible rename; the hold stays in force
    Dismiss {
        /// As `hold list` shows it
        #[arg(value_parser = not_blank)]
        name: String,
        /// The collection; it must never have had a name that the hold matches
        #[arg(long, value_name = "NS")]
        collection: Namespace,
        /// The reason, for the audit trail
        #[arg(long, value_name = "TEXT", value_parser = not_blank)]
        reason: String,
        #[command(flatten)]
        config: ConfigOption,
    },
    /// End a hold; what is past retention is then deleted
    Release {
        /// As `hold list` shows it
        #[arg(value_parser = not_blank)]
        name: String,
        /// The reason, for the audit trail
        #[arg(long, value_name = "TEXT", value_parser = not_blank)]
        reason: String,
        #[command(flatten)]
        config: ConfigOption,
    },
}

#[derive(Serialize)]
struct Holds {
    holds: Vec<HoldRow>,
}

#[derive(Serialize)]
struct HoldRow {
    #[serde(flatten)]
    hold: HoldView,
    #[serde(flatten)]
    matches: Matches,
    #[serde(skip)]
    condition: String,
}

pub async fn run(command: &HoldCommand) -> Result<Exit, Failure> {
    let (HoldCommand::Add { config, .. }
    | HoldCommand::List { config, .. }
    | HoldCommand::Dismiss { config, .. }
    | HoldCommand::Release { config, .. }) = command;
    let config = config.load()?;
    let mongo = connect(&config).await?;
    match command {
        HoldCommand::Add { name, collection, condition, reason, allow_empty, .. } => {
            let request = HoldRequest { name, patterns: collection, condition, allows_empty: *allow_empty };
            let placing = async { Operator::sign_in(&mongo, &config, reason).await?.place_hold(request).await };
            let placed = placing.await.map_err(|error| {
                Failure::incomplete(format!("{error}; the hold is not safely in force, so run this again"))
            })?;
            let placed =
                placed.ok_or_else(|| Failure::usage(format!("another hold is named {name:?}; choose another name")))?;
            report_placement(name, &placed, *allow_empty)?;
        }
        HoldCommand::List { format, .. } => {
            let row = |(hold, matches): (Hold, Matches)| {
                let condition = hold.filter().map_or_else(|error| error.to_string(), |filter| filter.to_string());
                HoldRow { hold: (&hold).into(), matches, condition }
            };
            format
                .print(&Holds { holds: list_holds(&mongo, &config).await?.into_iter().map(row).collect() }, describe)?;
            require_no_lost_holds(&mongo, &config).await?;
        }
        HoldCommand::Dismiss { name, collection, reason, .. } => {
            let shown = collection.escaped();
            if !Operator::sign_in(&mongo, &config, reason).await?.dismiss_doubt(name, collection).await? {
                return Err(Failure::usage(format!(
                    "no hold named {name:?} covers {shown} only because of a possible rename; see `retentiond hold list`"
                )));
            }
            say(&format!("The hold {name:?} no longer covers {shown}."))?;
        }
        HoldCommand::Release { name, reason, .. } => {
            let released = Operator::sign_in(&mongo, &config, reason).await?.release_hold(name).await?;
            if released.is_none() {
                require_no_lost_holds(&mongo, &config).await?;
            }
            let hold = released.ok_or_else(|| {
                Failure::usage(format!("there is no hold named {name:?}; see `retentiond hold list`"))
            })?;
            say(&format!("Released the hold {name:?} on {}.", hold.collections().join(", ")))?;
        }
    }
    Ok(Exit::Fine)
}

fn describe(Holds { holds }: &Holds) -> String {
    if holds.is_empty() {
        return "No holds.".into();
    }
    let cells = |HoldRow { hold, matches, condition }: &HoldRow| {
        let Signature { at, by, reason } = hold.signature.clone();
        let (live, archived) = (matches.live.to_string(), matches.archived.to_string());
        [hold.name.clone(), hold.collections.join(", "), condition.clone(), live, archived, at.to_string(), by, reason]
    };
    let notes = holds.iter().flat_map(|HoldRow { hold, matches, .. }| {
        let is_certain = |name: &&Namespace| hold.in_doubt.iter().all(|doubt| doubt.namespace != **name);
        let others: Vec<String> = hold.also_covers.iter().filter(is_certain).map(ToString::to_string).collect();
        let doubts = hold.in_doubt.iter().map(move |doubt| {
            let (name, namespace, cause) = (&hold.name, &doubt.namespace, &doubt.cause);
            format!("{name} also covers {namespace}, in doubt: {cause}. If it never had a name that the hold matches, run `retentiond hold dismiss`")
        });
        let renamed =
            (!others.is_empty()).then(|| format!("{} also covers {}, through a rename", hold.name, others.join(", ")));
        let mistyped =
            matches.mistyped.as_ref().map(|cause| format!("a value of {} matches nothing: {cause}", hold.name));
        renamed
            .into_iter()
            .chain(doubts)
            .chain(mistyped)
            .chain(matches.unmatched.as_ref().map(|cause| format!("{} matches nothing: {cause}", hold.name)))
    });
    let header = ["NAME", "COLLECTION", "WHERE", "LIVE", "ARCHIVED", "SINCE", "BY", "REASON"];
    table(header, holds.iter().map(cells)) + "\n" + &notes.map(|note| line(&note)).collect::<String>()
}

fn report_placement(name: &str, placed: &Placed, allows_empty: bool) -> Result<(), Failure> {
    let Placed { collections, braked, matches, exposures, failures } = placed;
    let listed = |names: &[Namespace]| match names {
        [] => "no collection that exists now".to_owned(),
        few if few.len() <= MOST_NAMED => few.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        many => format!("{} collections", many.len()),
    };
    let Matches { live, archived, unmatched, mistyped } = matches;
    say(&format!(
        "The hold {name:?} is recorded on {}. It matches {live} live and {archived} archived documents.",
        listed(collections)
    ))?;
    if !braked.is_empty() {
        say(&format!(
            "The brake has parked the TTL of {}: nothing expires there until the hold is released.",
            listed(braked)
        ))?;
    }
    let exposed = exposures.iter().take(MOST_NAMED).map(|(namespace, exposure)| {
        format!("its matches in {} can still be removed: {exposure}; {}", namespace.escaped(), exposure.fix())
    });
    let failed = failures.iter().map(|failure| format!("{failure}; then run this again"));
    let causes = [("it matches nothing", unmatched), ("a value matches nothing", mistyped)];
    let empty = causes.iter().filter_map(|(what, cause)| Some((what, cause.as_ref()?))).filter(|_| !allows_empty).map(|(what, cause)| {
        format!("{what}: {cause}\nIf that is a mistake, add the right hold under another name, then release this one. If not, add --allow-empty")
    });
    let problems: Vec<String> = exposed.chain(failed).chain(empty).collect();
    if problems.is_empty() {
        return Ok(());
    }
    Err(Failure::incomplete(format!("the hold is recorded, but {}", problems.join("\nAlso, "))))
}
