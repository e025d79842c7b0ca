//! The middle stages: each chunk gets into the archive, and only then goes to the removers.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{PassReport, chunker::Chunk, delete::DeleteStage};
use crate::{
    archive::{Manifest, Publisher, Record, Staged, Stager},
    model::{Moment, TimeRange},
    mongo::delete::{Target, Unit},
    retention::{base::WorkError, run::PolicyRun},
};

/// A third would only take up memory.
const STAGED_AT_ONCE: usize = 2;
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

pub async fn secure(
    run: &PolicyRun<'_>,
    mut chunks: mpsc::Receiver<Chunk>,
    stager: Option<Arc<Stager>>,
    deleters: Option<&DeleteStage>,
    passed: &mut PassReport,
) -> Result<(), WorkError> {
    let (Some(stager), Some(mut publisher)) = (stager, run.publisher()) else {
        while let Some(chunk) = chunks.recv().await {
            if let Some(deleters) = deleters {
                deleters.submit(Unit::without_copy(&run.policy, chunk.targets, deleters.unit_size)).await;
            }
            passed.through = chunk.through;
        }
        return Ok(());
    };
    let chunks = stream::poll_fn(move |context| chunks.poll_recv(context));
    let mut staging = chunks.map(|chunk| stage(run, &stager, chunk)).buffered(STAGED_AT_ONCE);
    if deleters.is_some() {
        while let Some(ready) = staging.next().await {
            publish(run, &mut publisher, vec![ready?], deleters, passed).await?;
        }
        return Ok(());
    }
    let (mut group, mut failure) = next_group(&mut staging).await;
    while !group.is_empty() {
        let next = async {
            if let Some(error) = failure { (Vec::new(), Some(error)) } else { next_group(&mut staging).await }
        };
        ((), (group, failure)) = tokio::try_join!(publish(run, &mut publisher, group, None, passed), next.map(Ok))?;
    }
    failure.map_or(Ok(()), Err)
}

fn stage(
    run: &PolicyRun<'_>,
    stager: &Arc<Stager>,
    chunk: Chunk,
) -> impl Future<Output = Result<Ready, WorkError>> + use<> {
    // The place in the order is fixed as the chunk is read.
    let (stager, id) = (stager.clone(), run.lease_guard.next_batch());
    let staging = AbortOnDropHandle::new(tokio::spawn(async move {
        let Chunk { records, targets, through } = chunk;
        let taken = records.iter().map(Record::documents).sum();
        let times = TimeRange::spanning(records.iter().map(|record| record.time));
        let staged = if records.is_empty() { None } else { Some(stager.stage(id, records, targets).await?) };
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

async fn publish(
    run: &PolicyRun<'_>,
    publisher: &mut Publisher,
    group: Vec<Ready>,
    deleters: Option<&DeleteStage>,
    passed: &mut PassReport,
) -> Result<(), WorkError> {
    let through = group.last().map_or(passed.through, |ready| ready.through);
    passed.taken += group.iter().map(|ready| ready.taken).sum::<u64>();
    passed.taken_times =
        group.iter().filter_map(|ready| ready.times).chain(passed.taken_times).reduce(TimeRange::joined);
    let staged: Vec<Staged<Target>> = group.into_iter().filter_map(|ready| ready.staged).collect();
    if staged.iter().any(Staged::has_upload) {
        // Whoever takes the lease after this finds the data files, and does not rely on anything older.
        run.lease_guard.confirm().await?;
    }
    let count = |manifest: &Manifest| {
        passed.written = Some(passed.written.unwrap_or(manifest.bounds).joined(manifest.bounds));
        passed.archived += manifest.count;
        run.tally.count_batch(manifest);
    };
    for verified in publisher.publish(staged, count).await? {
        if let Some(deleters) = deleters {
            deleters.submit(Unit::from_verified(verified, deleters.unit_size)).await;
        }
    }
    passed.through = through;
    Ok(())
}
