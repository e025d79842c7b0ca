//! Whether documents are still in their collection, and whether they were deleted meanwhile.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use bson::{Bson, Document, RawDocumentBuf, doc};

use super::{
    Mongo, MongoError,
    changes::{ClusterTime, DocumentId, StreamScope},
    client::QUICK,
};
use crate::policy::{Moment, Namespace};

const IDS_AT_ONCE: usize = 2_000;
const ID_BYTES_AT_ONCE: usize = 4 << 20;
const POLL: Duration = Duration::from_millis(50);

/// In parts that each fit one command.
fn values(ids: &[DocumentId], most: usize) -> impl Iterator<Item = Vec<Bson>> {
    let largest = ids.iter().map(DocumentId::size).max().unwrap_or(1);
    ids.chunks((ID_BYTES_AT_ONCE / largest).clamp(1, most))
        .map(|part| part.iter().filter_map(DocumentId::value).collect())
}

impl Mongo {
    /// The documents that have these `_id`s, with only the fields in which `paths` start.
    pub async fn parts_of(
        &self,
        namespace: &Namespace,
        ids: &[DocumentId],
        paths: impl Iterator<Item = &String>,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let fields = paths.filter_map(|path| path.split('.').next()).chain(["_id"]);
        let projection: Document = fields.map(|field| (field.to_owned(), Bson::Int32(1))).collect();
        let mut found = Vec::new();
        for part in values(ids, IDS_AT_ONCE) {
            let find =
                doc! { "find": &namespace.collection, "filter": { "_id": { "$in": part } }, "projection": &projection };
            found.extend(self.collect_raw(&namespace.database, find, QUICK).await?);
        }
        Ok(found)
    }

    /// When each of these `_id`s was first deleted from `since` on. `None` if the oplog does not show that in time.
    pub async fn first_deletes(
        &self,
        namespace: &Namespace,
        ids: &[DocumentId],
        since: Moment,
        patience: Duration,
    ) -> Result<Option<HashMap<DocumentId, Moment>>, MongoError> {
        let Some(until) = self.cluster_time().await? else { return Ok(None) };
        let (scope, wanted) = (StreamScope::Collection(namespace.clone()), ids.iter().collect::<HashSet<_>>());
        let reading = async {
            let mut deletes = HashMap::new();
            for part in values(ids, usize::MAX) {
                let stages = vec![doc! { "$match": { "operationType": "delete", "documentKey._id": { "$in": part } } }];
                let mut feed = self.changes(&scope, ClusterTime::at(since).min(until), stages, POLL).await?;
                loop {
                    let batch = feed.next().await?;
                    for change in batch.changes.into_iter().filter(|change| wanted.contains(&change.id)) {
                        deletes.entry(change.id).or_insert(change.at.moment());
                    }
                    if batch.is_last || batch.through >= until {
                        break;
                    }
                }
            }
            Ok::<_, MongoError>(deletes)
        };
        match tokio::time::timeout(patience, reading).await {
            Ok(Err(error)) if !error.rules_out_change_stream() && !error.is_history_lost() => Err(error),
            read => Ok(read.ok().and_then(Result::ok)),
        }
    }
}
