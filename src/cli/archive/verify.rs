//! `archive verify`: a full read-back.

use std::path::PathBuf;

use super::scope::{ReaderOptions, ReportArgs};
use crate::{
    archive::{PublicKey, Verification, verify_archive},
    cli::{Exit, Failure, progress},
    model::TimeRange,
    policy::SecretSource,
};

#[derive(clap::Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    reader: ReaderOptions,
    /// Require a signature by this Ed25519 key, in PEM; can be repeated [default: that of `signing_key_file`]
    #[arg(long, value_name = "FILE")]
    public_key: Vec<PathBuf>,
}

pub async fn run(VerifyArgs { report: args, reader, public_key }: &VerifyArgs) -> Result<Exit, Failure> {
    let given = public_key.iter().map(|path| PublicKey::read(&SecretSource::file("--public-key", path.clone())));
    let given: Vec<PublicKey> = given.collect::<Result<_, _>>()?;
    let config = reader.load(&args.scope.place).await?;
    let range = args.scope.range()?;
    let (mut report, bar) = (Verification::default(), progress("batches"));
    let archives = args.scope.place.archives(&config, args.collection.as_ref()).await?;
    for archive in &archives {
        verify_archive(archive, range, &mut report, &|| bar.inc(1)).await?;
        let keys = if given.is_empty() { Vec::from_iter(archive.store().public_key()?) } else { given.clone() };
        if !keys.is_empty() {
            report.problems.extend(archive.verify_signatures(range, &keys).await?);
            report.signatures_checked = true;
        }
    }
    bar.finish_and_clear();
    if let Some(name) = args.collection.as_ref().filter(|_| report.batches == 0 && report.problems.is_empty()) {
        args.scope.place.require_on_record(&config, name, &archives).await?;
        if range == TimeRange::ALL {
            return Err(Failure::incomplete(format!("no archive holds {}, so nothing was verified", name.escaped())));
        }
    }
    let printed = args.format.print(&report, || {
        let Verification { batches, documents, problems, signatures_checked } = &report;
        let signed = if *signatures_checked { "signatures checked, " } else { "" };
        let listed: String = problems.iter().map(|problem| format!("{problem}\n")).collect();
        format!("{listed}{batches} batches read, {documents} documents verified, {signed}{} problems", problems.len())
    });
    if report.problems.is_empty() { Exit::Fine.after(printed) } else { Ok(Exit::Findings) }
}
