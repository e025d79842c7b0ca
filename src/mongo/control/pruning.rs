//! What the daemon may prune, what it has read of the expired batches that stay, and where it failed.

use bson::doc;
use serde::{Deserialize, Serialize};

use super::database::{Control, id};
use crate::{
    archive::Digest,
    model::{Moment, Namespace},
    mongo::connect::{MongoError, QUICK},
    policy::ApprovedPruning,
};

const APPROVED: &str = "prune_grants";
const READINGS: &str = "batch_readings";
const ERRORS: &str = "prune_errors";
/// Keeps a command far below the server's limits.
const PER_WRITE: usize = 1000;

/// What decides when a batch may be pruned. A batch never changes under its name, so this saves reading it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchReading {
    pub batch: String,
    pub at: Moment,
    /// `None` if the manifest is damaged.
    pub writer: Option<String>,
    pub path: String,
    pub documents: u64,
    pub bytes: u64,
    pub exported_at: Option<Moment>,
    /// `None` if only the manifest was read.
    pub contents: Option<BatchContents>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchContents {
    /// A digest of the holds that it was compared with.
    pub holds: String,
    pub held_by: Option<String>,
    /// `None` if it is held or damaged.
    pub latest: Option<Moment>,
}

/// Why the daemon's last round did not prune a folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PruneError {
    pub archive: String,
    /// `None` if the archive could not be listed.
    pub namespace: Option<Namespace>,
    pub at: Moment,
    pub error: String,
}

#[derive(Serialize, Deserialize)]
struct PruneErrors {
    errors: Vec<PruneError>,
}

/// The `_id`s of one folder's readings begin with this.
fn prefix(namespace: &Namespace, location: &str) -> String {
    Digest::of(format!("{namespace}\0{location}").as_bytes()).hex()
}

impl Control {
    pub async fn approved_prunings(&self) -> Result<Vec<ApprovedPruning>, MongoError> {
        self.all(APPROVED, doc! {}).await
    }

    pub async fn save_approved_pruning(&self, approved: &ApprovedPruning) -> Result<(), MongoError> {
        self.put(APPROVED, id(&approved.namespace, &approved.location), approved).await
    }

    /// The same, unless an approval has come since it was read.
    pub async fn renew_approved_pruning(&self, approved: &ApprovedPruning) -> Result<(), MongoError> {
        let renewed = bson::serialize_to_document(approved)?;
        let same =
            doc! { "_id": id(&approved.namespace, &approved.location), "approved_at": renewed.get("approved_at") };
        self.modify(APPROVED, same, renewed, true).await.map(drop)
    }

    pub async fn prune_errors(&self, location: &str) -> Result<Vec<PruneError>, MongoError> {
        Ok(self.get::<PruneErrors>(ERRORS, location.into()).await?.map(|stored| stored.errors).unwrap_or_default())
    }

    /// It writes nothing while all is well.
    pub async fn set_prune_errors(&self, location: &str, mut errors: Vec<PruneError>) -> Result<(), MongoError> {
        if errors.is_empty() && self.prune_errors(location).await?.is_empty() {
            return Ok(());
        }
        errors.truncate(PER_WRITE);
        self.put(ERRORS, location.into(), &PruneErrors { errors }).await
    }

    /// The first `most`, in the order of their batches' names.
    pub async fn batch_readings(
        &self,
        namespace: &Namespace,
        location: &str,
        most: Option<u32>,
    ) -> Result<Vec<BatchReading>, MongoError> {
        let prefix = prefix(namespace, location);
        let mut find =
            self.find(READINGS, doc! { "_id": { "$gt": format!("{prefix}/"), "$lt": format!("{prefix}0") } });
        find.extend(doc! { "sort": { "_id": 1 }, "limit": i64::from(most.unwrap_or(0)) });
        let found = self.mongo.collect(&self.database, find, QUICK).await?;
        // One that cannot be decoded is made again.
        Ok(found.into_iter().filter_map(|one| bson::deserialize_from_document(one).ok()).collect())
    }

    pub async fn update_batch_readings(
        &self,
        namespace: &Namespace,
        location: &str,
        new: &[BatchReading],
        gone: &[String],
    ) -> Result<(), MongoError> {
        let prefix = prefix(namespace, location);
        let id = |batch: &String| format!("{prefix}/{batch}");
        for readings in new.chunks(PER_WRITE) {
            let keyed: Vec<_> = readings.iter().map(|reading| (id(&reading.batch).into(), reading)).collect();
            self.put_all(READINGS, keyed).await?;
        }
        for batches in gone.chunks(PER_WRITE) {
            let ids: Vec<String> = batches.iter().map(id).collect();
            self.remove(READINGS, doc! { "_id": { "$in": ids } }).await?;
        }
        Ok(())
    }
}
