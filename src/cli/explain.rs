//! `explain`: when one document goes, or why it never will.

use super::{Exit, Failure, FormatOption, SourceOption, connect, printable, wrap};
use crate::{
    model::{Namespace, id_readings},
    retention::{ExplainError, Explanation, explain},
};

#[derive(clap::Args)]
pub struct ExplainArgs {
    #[command(flatten)]
    source: SourceOption,
    #[command(flatten)]
    format: FormatOption,
    /// The collection, such as shop.orders
    #[arg(long, value_name = "NS")]
    collection: Namespace,
    /// The document's _id: Extended JSON or as mongosh prints it, a bare string, or the digits of an ObjectId or UUID
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    id: String,
}

pub async fn run(args: &ExplainArgs) -> Result<Exit, Failure> {
    let config = args.source.load()?;
    let mongo = connect(&config).await?;
    let explanation =
        explain(&mongo, &config, &args.collection, &id_readings(&args.id)).await.map_err(|error| match error {
            ExplainError::Mongo(error) => error.into(),
            ExplainError::View(_) => Failure::usage(error),
            other => Failure::incomplete(other),
        })?;
    args.format.print(&explanation, || {
        let Explanation { namespace, id, fate, .. } = &explanation;
        let reasons: String = fate.reasons.iter().map(|reason| wrap(reason, "  - ", "    ")).collect();
        format!("{}  _id {id}\n{}{reasons}", printable(&namespace.to_string()), wrap(&fate.summary, "", ""))
    })?;
    Ok(Exit::Fine)
}
