//! `hold`: legal holds, which keep matching documents from deletion.

use serde::Serialize;

use super::{
    Exit, Failure,
    options::{ConfigOption, connect, not_blank},
    output::{FormatOption, say, table},
};
use crate::{
    mongo::control::Hold,
    policy::{Filter, Namespace, format_duration},
    retention::{Operator, Placed},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep matching documents; once this returns, no delete in flight removes one
    Add {
        /// A name to release it by
        #[arg(value_parser = not_blank)]
        name: String,
        /// The collection, as database.collection
        #[arg(long, value_name = "NS")]
        collection: Namespace,
        /// The documents to keep, as Extended JSON; all of them if left out
        #[arg(long = "where", value_name = "JSON", value_parser = Filter::parse_portable, default_value = "{}")]
        condition: Filter,
        /// Why, for the trail
        #[arg(long, value_name = "TEXT", value_parser = not_blank)]
        reason: String,
        #[command(flatten)]
        config: ConfigOption,
    },
    /// List the holds in force
    List {
        #[command(flatten)]
        config: ConfigOption,
        #[command(flatten)]
        format: FormatOption,
    },
    /// End a hold; what is past retention is then deleted
    Release {
        /// As `hold list` shows it
        #[arg(value_parser = not_blank)]
        name: String,
        /// Why, for the trail
        #[arg(long, value_name = "TEXT", value_parser = not_blank)]
        reason: String,
        #[command(flatten)]
        config: ConfigOption,
    },
}

#[derive(Serialize)]
struct Holds {
    holds: Vec<Hold>,
}

pub async fn run(command: &Command) -> Result<Exit, Failure> {
    let (Command::Add { config, .. } | Command::List { config, .. } | Command::Release { config, .. }) = command;
    let config = config.load()?;
    let mongo = connect(&config).await?;
    match command {
        Command::Add { name, collection, condition, reason, .. } => {
            let placing = async {
                Operator::sign_in(&mongo, &config, reason).await?.place_hold(name, collection, condition).await
            };
            let placed = placing.await.map_err(|error| {
                Failure::incomplete(format!("{error}; the hold is not safely in force, so run this again"))
            })?;
            report_placement(name, collection, placed)?;
        }
        Command::List { format, .. } => {
            let holds = mongo.control(&config.daemon.control_database).holds().await?;
            format.print(&Holds { holds }, |Holds { holds }| match holds.is_empty() {
                true => "No holds.".into(),
                false => table(["NAME", "COLLECTION", "WHERE", "SINCE", "BY", "REASON"], holds.iter().map(cells)),
            })?;
        }
        Command::Release { name, reason, .. } => {
            let released = Operator::sign_in(&mongo, &config, reason).await?.release_hold(name).await?;
            let hold = released.ok_or_else(|| {
                Failure::usage(format!("there is no hold named {name:?}; see `retentiond hold list`"))
            })?;
            say(&format!("Released the hold {name:?} on {}.", hold.namespace))?;
        }
    }
    Ok(Exit::Fine)
}

fn cells(hold: &Hold) -> [String; 6] {
    let condition = hold.filter().map_or_else(|error| error.to_string(), |filter| filter.to_string());
    let signature = hold.signature.clone();
    [hold.name.clone(), hold.namespace.to_string(), condition, signature.at.to_string(), signature.by, signature.reason]
}

fn report_placement(name: &str, collection: &Namespace, placed: Placed) -> Result<(), Failure> {
    match placed {
        Placed::NameTaken => Err(Failure::usage(format!("another hold is named {name:?}; choose another name"))),
        Placed::Exposed { ttls, can_brake } => {
            let mend = match can_brake {
                true => {
                    "set brake = true on the collection's policy and run this again, or hand it over to expiry = \"managed\""
                }
                false => {
                    "the brake cannot stop the TTL index of a time series, nor save dates that are 68 years old, so drop the index and run this again"
                }
            };
            let ttls: Vec<String> =
                ttls.iter().map(|ttl| format!("{} on {:?}", format_duration(ttl.after), ttl.field)).collect();
            Err(Failure::incomplete(format!(
                "the hold is recorded, but native TTL ({}) heeds no hold and can still remove these documents; {mend}",
                ttls.join(", ")
            )))
        }
        Placed::Safe { collection_exists, is_braked } => {
            let note = match (collection_exists, is_braked) {
                (false, _) => " No such collection exists now: check the name, unless the hold is for its archive.",
                (true, true) => " The brake has parked its TTL until the hold is released.",
                (true, false) => "",
            };
            Ok(say(&format!("The hold {name:?} is in force on {collection}.{note}"))?)
        }
    }
}
