//! `archive verify`: a full read-back.

use super::scope::ReportArgs;
use crate::{
    archive::{Verification, verify_archive},
    cli::{Exit, Failure, progress},
    model::TimeRange,
};

pub async fn run(args: &ReportArgs) -> Result<Exit, Failure> {
    let config = args.scope.place.config.load()?;
    let range = args.scope.range()?;
    let (mut report, bar) = (Verification::default(), progress("batches"));
    let archives = args.scope.place.archives(&config, args.collection.as_ref()).await?;
    for archive in &archives {
        verify_archive(archive, range, &mut report, &|| bar.inc(1)).await?;
    }
    bar.finish_and_clear();
    if let Some(name) = args.collection.as_ref().filter(|_| report.batches == 0 && report.problems.is_empty()) {
        args.scope.place.require_on_record(&config, name, &archives).await?;
        if range == TimeRange::ALL {
            return Err(Failure::incomplete(format!("no archive holds {}, so nothing was verified", name.escaped())));
        }
    }
    let printed = args.format.print(&report, || {
        let Verification { batches, documents, problems } = &report;
        let listed: String = problems.iter().map(|problem| format!("{problem}\n")).collect();
        format!("{listed}{batches} batches read, {documents} documents verified, {} problems", problems.len())
    });
    if report.problems.is_empty() { Exit::Fine.after(printed) } else { Ok(Exit::Findings) }
}
