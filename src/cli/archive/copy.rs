//! `archive copy`: makes a verified copy of an archive, or brings one up to date.

use std::path::Path;

use bytesize::ByteSize;

use super::scope::SERVER_PATIENCE;
use crate::{
    archive::Copied,
    cli::{ConfigOption, Exit, Failure, FormatOption, connect, line, progress},
    policy::{ArchiveConfig, Config},
    retention::ArchiveCopy,
};

#[derive(clap::Args)]
pub struct CopyArgs {
    /// The archive of the policy file to copy
    #[arg(long, value_name = "NAME")]
    archive: String,
    /// The archive of the policy file to copy it into
    #[arg(long, value_name = "NAME")]
    into: String,
    /// Allow an encrypted archive to be copied into one without `encryption`
    #[arg(long)]
    decrypt: bool,
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    format: FormatOption,
}

pub fn named<'a>(config: &'a Config, name: &str) -> Result<&'a ArchiveConfig, Failure> {
    let unknown = || Failure::usage(format!("the policy file has no [archives.{name}]; add it, with its `url`"));
    config.archives.get(name).map(AsRef::as_ref).ok_or_else(unknown)
}

pub async fn run(args: &CopyArgs) -> Result<Exit, Failure> {
    let config = &args.config.load()?;
    let (from, into) = (named(config, &args.archive)?, named(config, &args.into)?);
    let [here, there] = [from, into].map(|archive| archive.location.to_string());
    let [here, there] = [&here, &there].map(|url| Path::new(url).canonicalize().unwrap_or_else(|_| url.into()));
    if here.starts_with(&there) || there.starts_with(&here) {
        return Err(Failure::usage(
            "the two archives are in one place, or one lies in the other; give the copy another `url`",
        ));
    }
    if from.encryption.is_some() && into.encryption.is_none() && !args.decrypt {
        return Err(Failure::usage(format!(
            "`{}` is encrypted, and the copy would not be; set `encryption` for `{}`, or add --decrypt",
            from.name, into.name
        )));
    }
    let control = async {
        let control = connect(config).await.ok()?.control(&config.daemon.control_database);
        control.identity().await.ok().map(|_| control)
    };
    let control = tokio::time::timeout(SERVER_PATIENCE, control).await.ok().flatten();
    let (mut report, bar) = (Copied::default(), progress("batches"));
    let copied = ArchiveCopy { config, control, from, into, tick: &|| bar.inc(1) }.run(&mut report).await;
    bar.finish_and_clear();
    let done = report.batches;
    if !copied.map_err(|error| {
        Failure::incomplete(format!("{error}; {done} batches were copied, and the next run goes on from there"))
    })? {
        return Err(Failure::incomplete(format!("`{}` holds nothing to copy; is its disk mounted?", from.name)));
    }
    let printed = args.format.print(&report, || {
        let Copied { batches, documents, bytes, already_present, removed, rewritten, problems } = &report;
        let mut text: String = problems.iter().map(|problem| line(&problem.to_string())).collect();
        text += &format!("{batches} batches of {documents} documents copied and verified, {}", ByteSize(*bytes));
        text += &format!("; {already_present} were there already; {} problems", problems.len());
        let passed_on =
            format!("\nAs in `{}`, {removed} batches were removed and {rewritten} lost erased documents.", from.name);
        text + if removed + rewritten > 0 { &passed_on } else { "" }
    });
    if report.problems.is_empty() { Exit::Fine } else { Exit::Incomplete }.after(printed)
}
