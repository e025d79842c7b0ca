//! `acknowledge`: takes note of export gaps. They stay in every audit, as `info`.

use super::{ConfigOption, Exit, Failure, not_blank, say};
use crate::{model::Namespace, retention::Operator};

#[derive(clap::Args)]
pub struct AcknowledgeArgs {
    #[command(flatten)]
    config: ConfigOption,
    /// The collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Namespace,
    /// What was done about the gaps, for the audit trail
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: String,
}

pub async fn run(args: &AcknowledgeArgs) -> Result<Exit, Failure> {
    let (mongo, config) = args.config.connect().await?;
    let gaps = Operator::sign_in(&mongo, &config, &args.reason).await?.acknowledge(&args.collection).await?;
    for gap in &gaps {
        say(&format!("Acknowledged the gap from {} to {}.", gap.range.from, gap.range.to))?;
    }
    if gaps.is_empty() {
        say(&format!("{} has no open gap.", args.collection))?;
    }
    Ok(Exit::Fine)
}
