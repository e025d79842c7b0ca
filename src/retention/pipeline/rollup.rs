//! The stage between selecting and archiving: each bucket's share of the rollups is durable before the bucket can go.

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::mpsc::{self, Receiver};
use tokio_util::task::AbortOnDropHandle;

use super::{chunker::Chunk, source::GROUP_DOCUMENTS};
use crate::mongo::{MongoError, write::Rollups};

/// It has a task of its own, since it reads the buckets again and TTL does not wait for a slow archive.
pub fn roll_up(rollups: Option<Rollups>, mut chunks: Receiver<Chunk>) -> BoxStream<'static, Result<Chunk, MongoError>> {
    let Some(rollups) = rollups else {
        return stream::poll_fn(move |context| chunks.poll_recv(context)).map(Ok).boxed();
    };
    let (done, mut rolled_up) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(chunk) = chunks.recv().await
            && done.send(add(&rollups, chunk).await).await.is_ok()
        {}
    }));
    let next = move |context: &mut std::task::Context<'_>| {
        let _ends_with_the_stream = &task;
        rolled_up.poll_recv(context)
    };
    stream::poll_fn(next).boxed()
}

async fn add(rollups: &Rollups, chunk: Chunk) -> Result<Chunk, MongoError> {
    let (mut buckets, mut measurements) = (Vec::new(), 0);
    for (record, _) in &chunk.taken {
        buckets.extend(record.bucket.map(|bucket| bucket.id));
        measurements += record.documents();
        if measurements >= GROUP_DOCUMENTS {
            let _step = rollups.mongo.step().await;
            rollups.add(&std::mem::take(&mut buckets)).await?;
            measurements = 0;
        }
    }
    let _step = rollups.mongo.step().await;
    rollups.add(&buckets).await?;
    Ok(chunk)
}
