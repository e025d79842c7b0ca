//! What a server can tell about the renames since an earlier time.

use std::time::{Duration, Instant};

use bson::{Document, doc};

use super::changes::{ClusterTime, NameChange, StreamScope};
use crate::mongo::connect::{Mongo, MongoError, QUICK, Tolerate, Topology, number};

const WAIT: Duration = Duration::from_millis(100);
/// An idle shard moves a stream on every ten seconds.
const STALL_LIMIT: Duration = Duration::from_secs(60);

impl Mongo {
    /// Equal at two times only if no `renameCollection` began between them. `None` where no one process sees them
    /// all, or this user may not ask.
    pub async fn rename_counter(&self) -> Result<Option<String>, MongoError> {
        let hello = self.hello().await?;
        if Topology::of(&hello) == Topology::Sharded {
            return Ok(None);
        }
        let status = self.command("admin", doc! { "serverStatus": 1 }, QUICK).await;
        Ok(status.tolerate(MongoError::is_forbidden)?.and_then(|status| counter(&hello, &status)))
    }

    /// The renames and drops after `after`, at least up to `until`. `None` if the server, the oplog or this user's
    /// privileges do not show them.
    pub async fn name_changes(
        &self,
        scope: &StreamScope,
        after: ClusterTime,
        until: ClusterTime,
    ) -> Result<Option<Vec<NameChange>>, MongoError> {
        let stage = doc! { "$match": { "operationType": { "$in": ["rename", "drop", "invalidate"] } } };
        let reading = async {
            let (mut found, mut through, mut moved_at) = (Vec::new(), after, Instant::now());
            let mut feed = self.changes(scope, after, vec![stage.clone()], WAIT).await?;
            loop {
                let batch = feed.next().await?;
                found.extend(batch.name_changes.into_iter().filter(|change| change.at > after));
                // The end of a stream is reported as just after its last event, where another event may be.
                if batch.through > until || batch.through == until && !batch.is_last {
                    return Ok(found);
                }
                if batch.through > through {
                    (through, moved_at) = (batch.through, Instant::now());
                } else if moved_at.elapsed() > STALL_LIMIT {
                    return Err(MongoError::Deadline(STALL_LIMIT));
                }
                if batch.is_last {
                    feed = self.changes(scope, through, vec![stage.clone()], WAIT).await?;
                }
            }
        };
        reading.await.tolerate(|error| error.rules_out_change_stream() || error.is_history_lost())
    }
}

/// How many renames began between two readings of [`Mongo::rename_counter`], if they can be compared.
pub fn renames_between(earlier: &str, later: &str) -> Option<usize> {
    let ((source, before), (same, after)) = (earlier.rsplit_once('/')?, later.rsplit_once('/')?);
    after.parse::<usize>().ok()?.checked_sub(before.parse().ok()?).filter(|_| source == same)
}

/// A restart resets the count, and another primary has its own.
fn counter(hello: &Document, status: &Document) -> Option<String> {
    let process = hello.get_document("topologyVersion").ok()?.get_object_id("processId").ok()?;
    let election = hello.get_object_id("electionId").map(|id| id.to_hex()).unwrap_or_default();
    let commands = status.get_document("metrics").ok()?.get_document("commands").ok()?;
    let count = commands.get_document("renameCollection").ok().and_then(|one| number(one, "total")).unwrap_or(0);
    Some(format!("{process}/{election}/{count}"))
}
