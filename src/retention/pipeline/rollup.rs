//! The stage between selecting and archiving: each bucket's share of the rollups is durable before the bucket can go.

use super::{chunker::Chunk, source::GROUP_DOCUMENTS};
use crate::mongo::{MongoError, write::Rollups};

pub async fn roll_up(rollups: Option<&Rollups>, chunk: Chunk) -> Result<Chunk, MongoError> {
    let Some(rollups) = rollups else { return Ok(chunk) };
    let (mut buckets, mut measurements) = (Vec::new(), 0);
    for (record, _) in &chunk.taken {
        buckets.extend(record.bucket.map(|bucket| bucket.id));
        measurements += record.documents();
        if measurements >= GROUP_DOCUMENTS {
            rollups.add(&std::mem::take(&mut buckets)).await?;
            measurements = 0;
        }
    }
    rollups.add(&buckets).await?;
    Ok(chunk)
}
