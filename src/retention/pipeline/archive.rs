//! The middle stage: each chunk gets into the archive, and only then goes to the deleters.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::try_join_all, stream::BoxStream};
use itertools::Itertools;
use tokio_util::task::AbortOnDropHandle;

use super::{chunker::Chunk, delete::DeleteStage, destination::Destination, memory, report::PassReport};
use crate::{
    archive::{BatchId, Manifest, Processor, Publisher, Record, Staged, Stager, VerifiedBatch},
    model::{Moment, TimeRange},
    mongo::{
        Mongo,
        control::Control,
        delete::{ChildCopy, Target, Unit},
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

/// One collection's records of a chunk, of which the new ones are uploaded and read back.
struct Uploaded<T> {
    staged: Staged<T>,
    taken: u64,
    times: Option<TimeRange>,
}

struct Ready {
    heads: Option<Uploaded<Target>>,
    /// By member.
    children: Vec<(usize, Uploaded<ChildCopy>)>,
    through: Moment,
}

pub type Chunks<'a> = BoxStream<'a, Result<Chunk, WorkError>>;

/// The way into one collection's folder.
pub struct FolderWriter<'a> {
    pub stager: Arc<Stager>,
    pub publisher: Publisher,
    pub lease_guard: &'a LeaseGuard,
    pub tally: &'a Tally,
    /// Until the first batch has put it on record.
    pub unrecorded: Option<(&'a Destination, Control)>,
}

pub struct ArchiveStage<'a> {
    /// One for each member of the family.
    pub writers: Vec<FolderWriter<'a>>,
    /// The member that the chunks are of.
    pub head: usize,
    /// `None` where TTL is being raced.
    pub paced_by: Option<&'a Mongo>,
}

impl ArchiveStage<'_> {
    pub async fn run(
        mut self,
        chunks: Chunks<'_>,
        deleting: Option<&DeleteStage>,
        report: &mut PassReport,
    ) -> Result<(), WorkError> {
        let folders = self.writers.iter().map(|writer| (writer.stager.clone(), writer.lease_guard)).collect_vec();
        let (head, paced_by) = (self.head, self.paced_by);
        // The place in the order is fixed as the chunk is read.
        let batches = move || folders.iter().map(|(stager, lease)| (stager.clone(), lease.next_batch())).collect();
        let mut staging =
            chunks.map(move |chunk| stage(batches(), head, chunk, processor(paced_by))).buffered(STAGED_AT_ONCE);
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
        let (heads, children): (Vec<_>, Vec<_>) = group.into_iter().map(|ready| (ready.heads, ready.children)).unzip();
        // Children first, so that the archive never has a parent without them.
        let mut copies = Vec::new();
        for (member, uploads) in children.into_iter().flatten().into_group_map() {
            copies.extend(self.writers[member].publish(uploads, report.of_children(member)).await?);
        }
        for verified in self.writers[self.head].publish(heads.into_iter().flatten().collect(), report).await? {
            if let Some(stage) = deleting {
                stage.submit(Unit::from_verified(verified, std::mem::take(&mut copies), stage.unit_size)).await;
            }
        }
        report.through = through;
        Ok(())
    }
}

impl FolderWriter<'_> {
    async fn publish<T>(
        &mut self,
        uploads: Vec<Uploaded<T>>,
        report: &mut PassReport,
    ) -> Result<Vec<VerifiedBatch<T>>, WorkError> {
        report.taken += uploads.iter().map(|one| one.taken).sum::<u64>();
        report.taken_times =
            uploads.iter().filter_map(|one| one.times).chain(report.taken_times).reduce(TimeRange::joined);
        let staged: Vec<Staged<T>> = uploads.into_iter().map(|one| one.staged).collect();
        if staged.iter().any(Staged::has_upload) {
            if let Some((destination, control)) = self.unrecorded.take() {
                destination.note_export(&control, &self.lease_guard.lease).await?;
            }
            // Whoever takes the lease after this finds the data files, and does not rely on anything older.
            self.lease_guard.confirm().await?;
        }
        let count = |manifest: &Manifest| {
            report.written = Some(report.written.unwrap_or(manifest.bounds).joined(manifest.bounds));
            report.archived += manifest.count;
            self.tally.count_batch(manifest);
        };
        Ok(self.publisher.publish(staged, count).await?)
    }
}

fn processor(paced_by: Option<&Mongo>) -> Processor {
    let Some(mongo) = paced_by.filter(|mongo| mongo.pace_ratio() < 1.0).cloned() else { return Processor::AtOnce };
    Processor::InTurn(Arc::new(move || {
        let mongo = mongo.clone();
        async move { Box::new(mongo.step_on_host().await) as _ }.boxed()
    }))
}

async fn upload<T>(
    (stager, id): &(Arc<Stager>, BatchId),
    records: Vec<(Record, Option<T>)>,
    processor: &Processor,
) -> Result<Uploaded<T>, WorkError> {
    let taken = records.iter().map(|(record, _)| record.documents()).sum();
    let times = TimeRange::spanning(records.iter().map(|(record, _)| record.time));
    Ok(Uploaded { staged: stager.stage(*id, records, processor).await?, taken, times })
}

/// `batches` has the next batch of each member.
fn stage(
    batches: Vec<(Arc<Stager>, BatchId)>,
    head: usize,
    chunk: Result<Chunk, WorkError>,
    processor: Processor,
) -> impl Future<Output = Result<Ready, WorkError>> {
    let staging = AbortOnDropHandle::new(tokio::spawn(async move {
        let Chunk { taken, children, through, taken_up } = chunk?;
        let records = taken.iter().map(|(record, _)| record).chain(children.iter().map(|child| &child.record));
        let bytes: usize = records.map(|record| record.bytes.len()).sum();
        let _room = memory::claim(COPIES * bytes).await;
        let (processor, batches) = (if bytes < FELT_BYTES { &Processor::AtOnce } else { &processor }, &batches);
        drop(taken_up);
        let copies = children.into_iter().map(|child| {
            let copy = (child.member, child.record.content);
            (child.member, (child.record, Some(copy)))
        });
        let children = copies.into_group_map().into_iter().map(|(member, records)| async move {
            Ok::<_, WorkError>((member, upload(&batches[member], records, processor).await?))
        });
        let heads = async {
            if taken.is_empty() { Ok(None) } else { upload(&batches[head], taken, processor).await.map(Some) }
        };
        let (heads, children) = tokio::try_join!(heads, try_join_all(children))?;
        Ok(Ready { heads, children, through })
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
