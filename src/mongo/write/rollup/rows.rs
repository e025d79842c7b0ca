//! Finds and removes what a time series has in rollups, by group, for an erase.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bson::{Bson, Document, doc};

use super::parts::per_command;
use crate::{
    model::{Namespace, all_of, shell},
    mongo::connect::{Mongo, MongoError, QUICK, Tolerate, number},
    policy::Rollup,
};

/// No index serves a group, and someone asked for it.
const SCAN_LIMIT: Duration = Duration::from_secs(3600);

/// All windows with one `by`.
#[derive(Default)]
pub struct RollupGroup {
    pub by: Document,
    /// Rows and parts.
    pub documents: u64,
    /// The most that its windows of any one length count.
    pub measurements: u64,
}

/// The rows and parts of one time series in one rollup.
pub struct RollupRows<'a> {
    pub mongo: &'a Mongo,
    pub source: &'a Namespace,
    pub into: Namespace,
}

impl RollupRows<'_> {
    /// Each collection with the start of the paths to its windows. The parts come first: a row can be made again
    /// from them.
    fn collections(&self) -> [(Namespace, &'static str); 2] {
        [(Rollup::parts_of(&self.into), "window."), (self.into.clone(), "")]
    }

    fn ours(&self, window: &str, query: Document) -> Document {
        all_of([doc! { format!("{window}source"): self.source.to_string() }, query])
    }

    pub async fn groups(&self) -> Result<Vec<RollupGroup>, MongoError> {
        let mut groups: BTreeMap<Vec<u8>, RollupGroup> = BTreeMap::new();
        for (namespace, window) in self.collections() {
            let id = doc! { "by": format!("${window}by"), "every": format!("${window}every") };
            let group = doc! { "_id": id, "documents": { "$sum": 1 }, "count": { "$sum": "$count" } };
            for row in self.mongo.grouped(&namespace, self.ours(window, doc! {}), group, SCAN_LIMIT).await? {
                let Ok(by) = row.get_document("_id").and_then(|id| id.get_document("by")) else { continue };
                let group =
                    groups.entry(by.to_vec()?).or_insert_with(|| RollupGroup { by: by.clone(), ..Default::default() });
                let count = |name| number(&row, name).unwrap_or(0).unsigned_abs();
                group.documents += count("documents");
                group.measurements = group.measurements.max(count("count"));
            }
        }
        Ok(groups.into_values().collect())
    }

    /// How many rows or parts of each group match one of `queries`.
    pub async fn matching(&self, queries: &[Document]) -> Result<Vec<(Bson, u64)>, MongoError> {
        let mut found = Vec::new();
        for (namespace, window) in self.collections().into_iter().filter(|_| !queries.is_empty()) {
            let group = doc! { "_id": format!("${window}by"), "documents": { "$sum": 1 } };
            let matching = self.ours(window, doc! { "$or": queries });
            for mut row in self.mongo.grouped(&namespace, matching, group, SCAN_LIMIT).await? {
                found.extend(row.remove("_id").zip(number(&row, "documents").map(i64::unsigned_abs)));
            }
        }
        Ok(found)
    }

    pub async fn remove(&self, groups: &[Bson]) -> Result<(), MongoError> {
        for (namespace, window) in self.collections() {
            for groups in per_command(groups) {
                let query = self.ours(window, doc! { format!("{window}by"): { "$in": groups } });
                self.mongo.remove_rows(&namespace, query, SCAN_LIMIT).await?;
            }
        }
        Ok(())
    }

    /// For mongosh: removes `groups`, and whatever outside `spared` matches one of `queries`.
    pub fn removal_command(&self, groups: &[Bson], queries: &[Document], spared: &[Bson]) -> String {
        let command = |(namespace, window): (Namespace, &str)| {
            let by = format!("{window}by");
            let mut any: Vec<Document> = queries.to_vec();
            any.extend((!groups.is_empty()).then(|| doc! { &by: { "$in": groups } }));
            let mut query = doc! { "$or": any };
            query.extend((!spared.is_empty()).then(|| (by, doc! { "$nin": spared }.into())));
            let json = Bson::from(self.ours(window, query)).into_canonical_extjson().to_string();
            let (collection, json) = (shell::collection(&namespace), shell::quote(&json));
            format!("{collection}.deleteMany(EJSON.parse({json}, {{relaxed: false}}))")
        };
        self.collections().map(command).join("; ")
    }
}

impl Mongo {
    /// The rollups that this user can see, known by the indexes of their parts. No policy need name them any more.
    pub async fn visible_rollups(&self) -> Result<BTreeSet<Namespace>, MongoError> {
        let mut rollups = BTreeSet::new();
        for database in self.databases().await? {
            let list = doc! {
                "listCollections": 1, "nameOnly": true, "authorizedCollections": true,
                "filter": { "name": { "$regex": r"\.parts$" }, "type": "collection" },
            };
            let listed = self.collect(&database, list, QUICK).await.tolerate(MongoError::is_forbidden)?;
            for entry in listed.unwrap_or_default() {
                let parts = Namespace::new(&database, entry.get_str("name")?);
                let indexes = self.indexes(&parts).await.tolerate(MongoError::is_forbidden)?.unwrap_or_default();
                let has = |name| indexes.iter().any(|index| index.name() == name);
                let into = parts.collection.strip_suffix(".parts").filter(|_| has("window_1") && has("bucket_1"));
                rollups.extend(into.map(|into| Namespace::new(&database, into)));
            }
        }
        Ok(rollups)
    }
}
