//! Small reads that explain a count by the shape of the documents.

use std::{collections::BTreeSet, time::Duration};

use bson::{Bson, Document, RawBsonRef, RawDocument, doc};

use super::{position::projection, window::TimeSurvey};
use crate::{
    model::{Moment, Namespace, Placeholders, TimeFormats, all_of},
    mongo::connect::{Mongo, MongoError, number},
    policy::AuditSettings,
};

const DEEPEST_PATH: usize = 4;
const MOST_PATHS: usize = 50;
const FIRST_DOCUMENTS: i32 = 20;

impl TimeSurvey<'_> {
    /// The paths at which the examples of documents without the field do hold a time.
    pub async fn other_time_paths(&self) -> Result<BTreeSet<String>, MongoError> {
        let (ids, mut paths) = (&self.tally.missing.examples, BTreeSet::new());
        let find = doc! { "filter": { "_id": { "$in": ids } }, "limit": ids.len() as i64 };
        for document in self.mongo.find(self.namespace(), find, self.limits.query_timeout).await? {
            collect_paths(&document, &[], self.probe.time.formats, &mut paths);
        }
        Ok(paths)
    }

    /// The time of the first dated document in the order of storage, which is the order in which a cap drops them.
    pub async fn first_time(&self) -> Result<Option<Moment>, MongoError> {
        let time = &self.probe.time;
        let find = doc! { "hint": { "$natural": 1 }, "projection": projection(&time.path), "limit": FIRST_DOCUMENTS };
        let documents = self.mongo.find(self.namespace(), find, self.limits.query_timeout).await?;
        let mut dates = documents.iter().filter_map(|document| time.read(document));
        Ok(dates.find(|dates| !Placeholders::Undated.covers(*dates)).map(|dates| dates.latest))
    }
}

impl Mongo {
    /// Whether the index has ever held an array on the way to `field`. It asks the planner, and reads no document.
    pub async fn is_multikey(
        &self,
        namespace: &Namespace,
        index: &str,
        field: &str,
        answered: &Document,
        limit: Duration,
    ) -> Result<bool, MongoError> {
        let filter = all_of([answered.clone(), doc! { field: { "$lt": Moment::from_millis(0) } }]);
        let find = doc! { "find": &namespace.collection, "filter": filter, "hint": index, "limit": 1 };
        let explain = doc! { "explain": find, "verbosity": "queryPlanner" };
        Ok(has_array_on(&self.command(&namespace.database, explain, limit).await?.into(), field))
    }

    /// The sum of the lengths that a GridFS files collection lists. `None` if there are too many files to add up.
    pub async fn gridfs_length(&self, files: &Namespace, limits: &AuditSettings) -> Result<Option<u64>, MongoError> {
        let most = i64::try_from(limits.count_limit).unwrap_or(i64::MAX);
        let sums = doc! { "$group": { "_id": null, "files": { "$sum": 1 }, "length": { "$sum": "$length" } } };
        let sums = self.aggregate(files, &[doc! { "$limit": most }, sums], limits.query_timeout).await?;
        let sums = sums.into_iter().next().unwrap_or_default();
        let total = |key| number(&sums, key).unwrap_or(0);
        Ok((total("files") < most).then(|| total("length").unsigned_abs()))
    }
}

fn has_array_on(plan: &Bson, field: &str) -> bool {
    match plan {
        Bson::Document(stage) => match stage.get_document("multiKeyPaths") {
            Ok(paths) => paths.get_array(field).is_ok_and(|arrays| !arrays.is_empty()),
            Err(_) => stage.values().any(|inner| has_array_on(inner, field)),
        },
        Bson::Array(stages) => stages.iter().any(|inner| has_array_on(inner, field)),
        _ => false,
    }
}

fn collect_paths(document: &RawDocument, above: &[&str], format: TimeFormats, paths: &mut BTreeSet<String>) {
    for (key, value) in document.iter().map_while(Result::ok) {
        let path = [above, &[key.as_str()]].concat();
        let first = value.as_array().and_then(|items| items.get(0).ok().flatten());
        match first.unwrap_or(value) {
            _ if paths.len() == MOST_PATHS => return,
            RawBsonRef::Document(inner) if path.len() < DEEPEST_PATH => collect_paths(inner, &path, format, paths),
            value if format.read(value).is_some() => drop(paths.insert(path.join("."))),
            _ => {}
        }
    }
}
