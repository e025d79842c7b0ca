//! `pause` and `resume`: the stop switch for deletion.

use super::{
    Exit, Failure,
    options::{ConfigOption, connect},
    output::say,
};
use crate::{policy::Namespace, retention::Operator};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigOption,
    /// Only this collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Option<Namespace>,
    /// Why, for the trail
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,
}

fn scope(namespace: Option<&Namespace>) -> String {
    namespace.map_or_else(|| "every collection".to_owned(), ToString::to_string)
}

pub async fn pause(args: &Args) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    let mongo = connect(&config).await?;
    let collection = args.collection.as_ref();
    Operator::sign_in(&mongo, &config, &args.reason).await?.pause(collection).await?;
    say(&format!("Deletion is paused on {}. Export goes on, and so does native TTL.", scope(collection)))?;
    if let Some(namespace) = collection
        && mongo.describe(namespace).await?.is_none()
    {
        say("No such collection exists now: check the name.")?;
    }
    Ok(Exit::Fine)
}

pub async fn resume(args: &Args) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    let mongo = connect(&config).await?;
    let remaining = Operator::sign_in(&mongo, &config, &args.reason).await?.resume(args.collection.as_ref()).await?;
    say(&format!("The pause on {} is lifted.", scope(args.collection.as_ref())))?;
    for pause in remaining {
        say(&format!("A pause remains on {}: {}", scope(pause.namespace.as_ref()), pause.signature.reason))?;
    }
    Ok(Exit::Fine)
}
