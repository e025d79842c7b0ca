//! `archive protect`: encrypts and signs what was archived before the keys were set. Without `--yes` it only counts.

use serde::Serialize;

use super::copy::named;
use crate::{
    archive::{Store, Unprotected},
    cli::{ConfigOption, Exit, Failure, FormatOption, ReasonOption, connect, line, progress},
    retention::{Operator, unprotected},
};

#[derive(clap::Args)]
pub struct ProtectArgs {
    /// The archive of the policy file
    #[arg(long, value_name = "NAME")]
    archive: String,
    /// Write the files again, rather than only count them
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    reason: ReasonOption,
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    format: FormatOption,
}

#[derive(Serialize)]
struct ProtectReport {
    preview: bool,
    #[serde(flatten)]
    files: Unprotected,
}

pub async fn run(args: &ProtectArgs) -> Result<Exit, Failure> {
    let config = &args.config.load()?;
    let settings = named(config, &args.archive)?;
    if settings.encryption.is_none() && settings.signing_key.is_none() {
        return Err(Failure::usage(format!("`{}` has no keys; set `encryption` or `signing_key_file`", settings.name)));
    }
    let (store, bar) = (Store::open(settings).await?, progress("batches"));
    let files = match args.yes {
        true => {
            let mongo = connect(config).await?;
            Operator::sign_in(&mongo, config, &args.reason.text).await?.protect(&store, &|| bar.inc(1)).await?
        }
        false => unprotected(&store, &|| bar.inc(1)).await?,
    };
    bar.finish_and_clear();
    let report = ProtectReport { preview: !args.yes, files };
    let printed = args.format.print(&report, || describe(&report));
    if report.files.problems.is_empty() { Exit::Fine } else { Exit::Incomplete }.after(printed)
}

fn describe(ProtectReport { preview, files }: &ProtectReport) -> String {
    let Unprotected { unencrypted, unsigned, signed_with_another_key: other, problems } = files;
    let [encrypt, sign] = if *preview { ["Would encrypt", "sign"] } else { ["Encrypted", "signed"] };
    let mut text: String = problems.iter().map(|problem| line(&format!("Left as it is: {problem}"))).collect();
    text += &format!(
        "{encrypt} {unencrypted} files, and {sign} {unsigned} without a signature and {other} with another key's.\n"
    );
    if *preview && unsigned + other > 0 {
        text += "A signature vouches for a file as it is now. Go ahead only if the signing key is new.\n";
    }
    text + if *preview { "This was a preview. Add --yes to write them." } else { "" }
}
