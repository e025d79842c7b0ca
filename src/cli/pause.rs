//! `pause` and `resume`: the stop switch for deletion.

use super::{ConfigOption, Exit, Failure, ReasonOption, say};
use crate::{
    model::Namespace,
    mongo::Mongo,
    retention::{Mistake, Operator, discover, nearest},
};

#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    config: ConfigOption,
    /// Only this collection, as database.collection; no pattern
    #[arg(long, value_name = "NS")]
    collection: Option<Namespace>,
    #[command(flatten)]
    reason: ReasonOption,
}

fn scope(namespace: Option<&Namespace>) -> String {
    namespace.map_or_else(|| "every collection".to_owned(), ToString::to_string)
}

async fn refuse_pattern(mongo: &Mongo, collection: Option<&Namespace>, command: &str) -> Result<(), Failure> {
    // A collection can have such a character in its name.
    let Some(name) = collection.filter(|name| name.to_string().contains(['*', '?'])) else { return Ok(()) };
    mongo.describe(name).await?.map(drop).ok_or(Failure::usage(format!(
        "`{command} --collection` takes one collection's name and no pattern, so nothing was changed; \
         run it for each collection, or without --collection to pause or resume all"
    )))
}

pub async fn pause(args: &PauseArgs) -> Result<Exit, Failure> {
    let (mongo, config) = args.config.connect().await?;
    let collection = args.collection.as_ref();
    refuse_pattern(&mongo, collection, "pause").await?;
    Operator::sign_in(&mongo, &config, &args.reason.text).await?.pause(collection).await?;
    if let Some(namespace) = collection
        && mongo.describe(namespace).await?.is_none()
    {
        let worked_on = discover(&mongo, &config).await.unwrap_or_default().namespaces;
        let names: Vec<String> = worked_on.iter().map(ToString::to_string).collect();
        let near = nearest(&namespace.to_string(), &names);
        say("The pause is recorded, and covers only the archive and any later collection of that name.")?;
        return Err(Mistake::Absent { name: namespace.clone(), near }.into());
    }
    say(&format!("Deletion is paused on {}. Export and native TTL continue.", scope(collection)))?;
    Ok(Exit::Fine)
}

pub async fn resume(args: &PauseArgs) -> Result<Exit, Failure> {
    let (mongo, config) = args.config.connect().await?;
    let collection = args.collection.as_ref();
    let pauses = mongo.control(&config.daemon.control_database).pauses().await?;
    let was_paused = pauses.iter().any(|pause| pause.namespace.as_ref() == collection);
    refuse_pattern(&mongo, collection.filter(|_| !was_paused), "resume").await?;
    let remaining = Operator::sign_in(&mongo, &config, &args.reason.text).await?.resume(collection).await?;
    say(&match was_paused {
        true => format!("The pause on {} is lifted.", scope(collection)),
        false => format!("There was no pause on {} to lift.", scope(collection)),
    })?;
    for pause in remaining {
        say(&format!("A pause remains on {}: {}", scope(pause.namespace.as_ref()), pause.signature.reason))?;
    }
    Ok(Exit::Fine)
}
