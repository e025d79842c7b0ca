//! The middle stage: each chunk gets into the archive, and only then goes to the deleters.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
use tokio_util::task::AbortOnDropHandle;

use super::{chunker::Chunk, delete::DeleteStage, destination::Destination, memory, report::PassReport};
use crate::{
    archive::{BatchId, Manifest, Processor, Publisher, Staged, Stager},
    model::{Moment, TimeRange},
    mongo::{
        Mongo,
        control::Control,
        delete::{Target, Unit},
    },
    retention::base::{LeaseGuard, Tally, WorkError},
};

/// A third would only take up memory.
const STAGED_AT_ONCE: usize = 2;
/// A batch is in memory as it was read, as its file, and as it is read back.
const COPIES: usize = 3;
/// A smaller batch is compressed in a millisecond.
const FELT_BYTES: usize = 256 << 10;
/// Where no deleter waits for them, batches that follow closely share one check of the lease and one write of `_head`.
const LARGEST_GROUP: usize = 16;
const GROUP_PATIENCE: Duration = Duration::from_millis(500);

/// A chunk whose new records are uploaded and read back.
struct Ready {
    staged: Option<Staged<Target>>,
    taken: u64,
    times: Option<TimeRange>,
    through: Moment,
}

pub type Chunks<'a> = BoxStream<'a, Result<Chunk, WorkError>>;

pub struct ArchiveStage<'a> {
    pub stager: Arc<Stager>,
    pub publisher: Publisher,
    pub lease_guard: &'a LeaseGuard,
    pub tally: &'a Tally,
    /// `None` where TTL is being raced.
    pub paced_by: Option<&'a Mongo>,
    /// Until the first batch has put it on record.
    pub unrecorded: Option<(&'a Destination, Control)>,
}

impl ArchiveStage<'_> {
    pub async fn run(
        mut self,
        chunks: Chunks<'_>,
        deleting: Option<&DeleteStage>,
        report: &mut PassReport,
    ) -> Result<(), WorkError> {
        let (stager, lease_guard) = (self.stager.clone(), self.lease_guard);
        let paced_by = self.paced_by;
        // The place in the order is fixed as the chunk is read.
        let mut staging = chunks
            .map(move |chunk| stage(stager.clone(), lease_guard.next_batch(), chunk, processor(paced_by)))
            .buffered(STAGED_AT_ONCE);
        if deleting.is_some() {
            while let Some(ready) = staging.next().await {
                self.publish(vec![ready?], deleting, report).await?;
            }
            return Ok(());
        }
        let (mut group, mut failure) = next_group(&mut staging).await;
        while !group.is_empty() {
            let next = async {
                if let Some(error) = failure { (Vec::new(), Some(error)) } else { next_group(&mut staging).await }
            };
            ((), (group, failure)) = tokio::try_join!(self.publish(group, None, report), next.map(Ok))?;
        }
        failure.map_or(Ok(()), Err)
    }

    async fn publish(
        &mut self,
        group: Vec<Ready>,
        deleting: Option<&DeleteStage>,
        report: &mut PassReport,
    ) -> Result<(), WorkError> {
        let through = group.last().map_or(report.through, |ready| ready.through);
        report.taken += group.iter().map(|ready| ready.taken).sum::<u64>();
        report.taken_times =
            group.iter().filter_map(|ready| ready.times).chain(report.taken_times).reduce(TimeRange::joined);
        let staged: Vec<Staged<Target>> = group.into_iter().filter_map(|ready| ready.staged).collect();
        if staged.iter().any(Staged::has_upload) {
            if let Some((destination, control)) = self.unrecorded.take() {
                destination.note_export(&control).await?;
            }
            // Whoever takes the lease after this finds the data files, and does not rely on anything older.
            self.lease_guard.confirm().await?;
        }
        let count = |manifest: &Manifest| {
            report.written = Some(report.written.unwrap_or(manifest.bounds).joined(manifest.bounds));
            report.archived += manifest.count;
            self.tally.count_batch(manifest);
        };
        for verified in self.publisher.publish(staged, count).await? {
            if let Some(stage) = deleting {
                stage.submit(Unit::from_verified(verified, stage.unit_size)).await;
            }
        }
        report.through = through;
        Ok(())
    }
}

fn processor(paced_by: Option<&Mongo>) -> Processor {
    let Some(mongo) = paced_by.filter(|mongo| mongo.pace_ratio() < 1.0).cloned() else { return Processor::AtOnce };
    Processor::InTurn(Arc::new(move || {
        let mongo = mongo.clone();
        async move { Box::new(mongo.step_on_host().await) as _ }.boxed()
    }))
}

fn stage(
    stager: Arc<Stager>,
    id: BatchId,
    chunk: Result<Chunk, WorkError>,
    processor: Processor,
) -> impl Future<Output = Result<Ready, WorkError>> {
    let staging = AbortOnDropHandle::new(tokio::spawn(async move {
        let Chunk { taken: records, through, taken_up } = chunk?;
        let bytes: usize = records.iter().map(|(record, _)| record.bytes.len()).sum();
        let _room = memory::claim(COPIES * bytes).await;
        let processor = if bytes < FELT_BYTES { &Processor::AtOnce } else { &processor };
        drop(taken_up);
        let taken = records.iter().map(|(record, _)| record.documents()).sum();
        let times = TimeRange::spanning(records.iter().map(|(record, _)| record.time));
        let staged = if records.is_empty() { None } else { Some(stager.stage(id, records, processor).await?) };
        Ok(Ready { staged, taken, times, through })
    }));
    async { staging.await? }
}

/// It ends before the first chunk that failed, whose error comes with it.
async fn next_group(
    staging: &mut (impl Stream<Item = Result<Ready, WorkError>> + Unpin),
) -> (Vec<Ready>, Option<WorkError>) {
    let (mut group, mut next) = (Vec::new(), staging.next().await);
    let deadline = tokio::time::Instant::now() + GROUP_PATIENCE;
    while let Some(Ok(ready)) = next {
        group.push(ready);
        next = match group.len() {
            LARGEST_GROUP => None,
            _ => tokio::time::timeout_at(deadline, staging.next()).await.unwrap_or(None),
        };
    }
    (group, next.and_then(Result::err))
}
