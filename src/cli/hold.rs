//! `hold`: legal holds, which keep matching documents from deletion.

use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::{ConfigOption, Exit, Failure, ReportOptions, line, not_blank, say, table};
use crate::{
    model::{Filter, Namespace, Pattern},
    mongo::control::{Hold, Signature},
    retention::{HoldView, Matches, Operator, Placed, Refusal, WorkError, list_holds, require_no_lost_holds},
};

const MOST_NAMED: usize = 5;
/// In a table. JSON has all of it.
const LONGEST_CONDITION: usize = 200;

#[derive(clap::Subcommand)]
pub enum HoldCommand {
    /// Keep matching documents; once this returns, no delete in flight removes one
    Add {
        #[command(flatten)]
        hold: HoldOptions,
        /// A collection, or a pattern such as 'shop.*', which also covers those that appear later; can be repeated
        #[arg(long, value_name = "NS", required = true)]
        collection: Vec<Pattern>,
        /// Exit with 0 even if nothing matches yet
        #[arg(long)]
        allow_empty: bool,
        /// The documents to keep, in Extended JSON or as in mongosh; all of them if left out
        #[arg(long = "where", value_name = "JSON", value_parser = Filter::parse_portable, default_value = "{}")]
        condition: Filter,
    },
    /// List the holds in force, and how many documents each matches
    List(ReportOptions),
    /// Remove a collection from a hold that covers it only because of a possible rename; the hold stays in force
    Dismiss {
        #[command(flatten)]
        hold: HoldOptions,
        /// The collection; it must never have had a name that the hold matches
        #[arg(long, value_name = "NS")]
        collection: Namespace,
    },
    /// End a hold; what is past retention is then deleted
    Release(HoldOptions),
}

#[derive(clap::Args)]
pub struct HoldOptions {
    /// The hold's name
    #[arg(value_parser = not_blank)]
    name: String,
    /// The reason, for the audit trail
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: String,
    #[command(flatten)]
    config: ConfigOption,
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
    match command {
        HoldCommand::Add { hold: HoldOptions { name, reason, config }, collection, condition, allow_empty } => {
            let (mongo, config) = config.connect().await?;
            let placing = async {
                let operator = Operator::sign_in(&mongo, &config, reason).await?;
                operator.place_hold(operator.new_hold(name, collection, condition, *allow_empty)).await
            };
            let explain = |error| match error {
                WorkError::Refused(Refusal::TooManyHolds) => Failure::usage(error.to_string()),
                _ => Failure::incomplete(format!("{error}; the hold is not safely in force, so run this again")),
            };
            match placing.await.map_err(explain)? {
                Some(placed) => report_placement(name, &placed, *allow_empty)?,
                None => return Err(Failure::usage(format!("another hold is named {name:?}; choose another name"))),
            }
        }
        HoldCommand::List(ReportOptions { config, format }) => {
            let (mongo, config) = config.connect().await?;
            let row = |(hold, matches): (Hold, Matches)| {
                let mut condition = hold.filter().map_or_else(|error| error.to_string(), |filter| filter.to_string());
                if let Some((end, _)) = condition.char_indices().nth(LONGEST_CONDITION) {
                    condition.replace_range(end.., "…");
                }
                HoldRow { hold: (&hold).into(), matches, condition }
            };
            let holds = list_holds(&mongo, &config).await?.into_iter().map(row).collect_vec();
            format.print(&json!({ "holds": holds }), || describe(&holds))?;
            require_no_lost_holds(&mongo, &config).await?;
        }
        HoldCommand::Dismiss { hold: HoldOptions { name, reason, config }, collection } => {
            let ((mongo, config), shown) = (config.connect().await?, collection.escaped());
            if !Operator::sign_in(&mongo, &config, reason).await?.dismiss_doubt(name, collection).await? {
                let cause = format!("no hold named {name:?} covers {shown} only because of a possible rename");
                return Err(Failure::usage(cause + "; see `retentiond hold list`"));
            }
            say(&format!("The hold {name:?} no longer covers {shown}, under any name."))?;
        }
        HoldCommand::Release(HoldOptions { name, reason, config }) => {
            let (mongo, config) = config.connect().await?;
            let Some(hold) = Operator::sign_in(&mongo, &config, reason).await?.release_hold(name).await? else {
                require_no_lost_holds(&mongo, &config).await?;
                return Err(Failure::usage(format!("there is no hold named {name:?}; see `retentiond hold list`")));
            };
            say(&format!("Released the hold {name:?} on {}.", hold.collections().join(", ")))?;
        }
    }
    Ok(Exit::Fine)
}

fn describe(holds: &[HoldRow]) -> String {
    if holds.is_empty() {
        return "No holds.".into();
    }
    let cells = |HoldRow { hold, matches, condition }: &HoldRow| {
        let Signature { at, by, reason } = hold.signature.clone();
        let (live, archived) = (matches.live.to_string(), matches.archived.to_string());
        [hold.name.clone(), hold.collections.join(", "), condition.clone(), live, archived, at.to_string(), by, reason]
    };
    let mut notes = Vec::new();
    for HoldRow { hold: HoldView { name, also_covers, in_doubt, until, .. }, matches, .. } in holds {
        notes.extend(until.map(|until| format!("{name} ends by itself at {until}")));
        let is_certain = |name: &&Namespace| in_doubt.iter().all(|doubt| doubt.namespace != **name);
        let others = also_covers.iter().filter(is_certain).join(", ");
        notes.extend((!others.is_empty()).then(|| format!("{name} also covers {others}, through a rename")));
        let fix = "If it never had a name that the hold matches, run `retentiond hold dismiss`";
        let doubts = in_doubt.iter().map(|one| format!("{}, in doubt: {}", one.namespace, one.cause));
        notes.extend(doubts.map(|doubt| format!("{name} also covers {doubt}. {fix}")));
        notes.extend(matches.mistyped.iter().map(|cause| format!("a value of {name} matches nothing: {cause}")));
        notes.extend(matches.unmatched.iter().map(|cause| format!("{name} matches nothing: {cause}")));
    }
    let header = ["NAME", "COLLECTION", "WHERE", "LIVE", "ARCHIVED", "SINCE", "BY", "REASON"];
    table(header, holds.iter().map(cells)) + "\n" + &notes.iter().map(|note| line(note)).collect::<String>()
}

pub fn report_placement(name: &str, placed: &Placed, allows_empty: bool) -> Result<(), Failure> {
    let Placed { collections, braked, matches, exposures, failures } = placed;
    let listed = |names: &[Namespace]| match names {
        [] => "no collection that exists now".to_owned(),
        few if few.len() <= MOST_NAMED => few.iter().join(", "),
        many => format!("{} collections", many.len()),
    };
    let Matches { live, archived, unmatched, mistyped } = matches;
    let on = listed(collections);
    say(&format!("The hold {name:?} is recorded on {on}. It matches {live} live and {archived} archived documents."))?;
    if !braked.is_empty() {
        let names = listed(braked);
        say(&format!("The brake has parked the TTL of {names}: nothing expires there until the hold is released."))?;
    }
    let exposed = exposures.iter().take(MOST_NAMED).map(|(namespace, exposure)| {
        format!("its matches in {} can still be removed: {exposure}; {}", namespace.escaped(), exposure.fix())
    });
    let failed = failures.iter().map(|failure| format!("{failure}; then run this again"));
    let causes = [("it matches nothing", unmatched), ("a value matches nothing", mistyped)];
    let fix = "If that is a mistake, add the right hold under another name, then release this one. If not, add \
               --allow-empty";
    let empty = causes.iter().filter_map(|(what, cause)| Some(format!("{what}: {}\n{fix}", cause.as_ref()?)));
    let problems = exposed.chain(failed).chain(empty.filter(|_| !allows_empty)).join("\nAlso, ");
    if problems.is_empty() { Ok(()) } else { Err(Failure::incomplete(format!("the hold is recorded, but {problems}"))) }
}
