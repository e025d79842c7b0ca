//! The times of the newest documents of each group. A document goes only if enough of them were seen to be newer.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    time::{Duration, Instant},
};

use bson::{Bson, Document, RawBson, RawDocument, RawDocumentBuf, doc};
use itertools::Itertools;
use tokio::sync::Mutex;

use crate::{
    model::{Dates, Moment, Placeholders, TimeField, TimeRange, all_of, equality_key, values_at},
    mongo::{
        catalog::{Collection, Index, Kind},
        connect::{Mongo, MongoError, QUICK, Tolerate, number},
        read::access::TimeAccess,
    },
    policy::KeepLast,
};

/// Without an index, all documents are read to find the newest.
pub const MOST_UNINDEXED: u64 = 1_000_000;
const QUERY_LIMIT: Duration = Duration::from_secs(60);
/// For one command. The application feels a longer one.
const MOST_SEARCHES: usize = 100;
const MOST_TIMES: usize = 50_000;
const MOST_REMEMBERED: usize = 200_000;
/// Of one document, whose fields may be arrays.
const MOST_GROUPS: usize = 1000;
/// What was read is used for ten times as long as it took to read, within these bounds.
const FRESH_FOR: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// The times of a full set of a group's newest documents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Newest {
    pub oldest: Moment,
    pub latest: Moment,
}

/// The latest so many times, of those that it is given.
#[derive(Default)]
struct LatestTimes(BinaryHeap<Reverse<Moment>>);

impl LatestTimes {
    fn add(&mut self, time: Moment, count: usize) {
        self.0.push(Reverse(time));
        if self.0.len() > count {
            self.0.pop();
        }
    }

    /// `None` if the group has fewer, and so keeps all.
    fn newest(&self, count: usize) -> Option<Newest> {
        let (oldest, latest) = self.0.iter().map(|time| time.0).minmax().into_option()?;
        (self.0.len() >= count).then_some(Newest { oldest, latest })
    }
}

/// A value for each field of `per`, as bytes that are equal for one group.
type GroupId = Vec<Vec<u8>>;

struct KnownGroups {
    groups: HashMap<GroupId, Option<Newest>>,
    /// A group that is not there has no documents.
    is_whole: bool,
    since: Instant,
    spent: Duration,
}

impl KnownGroups {
    fn none() -> Self {
        Self { groups: HashMap::new(), is_whole: false, since: Instant::now(), spent: Duration::ZERO }
    }
}

pub(super) struct NewestTimes {
    rule: KeepLast,
    access: TimeAccess,
    /// The policy's filter.
    query: Document,
    placeholders: Placeholders,
    is_indexed: bool,
    known: Mutex<KnownGroups>,
}

pub fn group_index_key(rule: &KeepLast, time_path: &str) -> Document {
    rule.per.iter().map(String::as_str).chain([time_path]).map(|field| (field.to_owned(), 1.into())).collect()
}

/// Whether the newest of a group can be read without its other documents.
pub fn has_group_index(rule: &KeepLast, time_path: &str, collection: &Collection, indexes: &[Index]) -> bool {
    let serves = |index: &Index| {
        let key = index.key();
        key.keys().take(rule.per.len()).all(|field| rule.per.contains(field))
            && key.keys().nth(rule.per.len()).is_some_and(|field| field == time_path)
            && index.leading_field().is_some()
            && index.0.get_document("collation").ok() == collection.collation()
            && !(index.flag("hidden") || index.flag("sparse") || index.partial_filter().is_some())
    };
    // The buckets of a time series are such groups by themselves.
    rule.per.is_empty() || collection.kind == Kind::TimeSeries || indexes.iter().any(serves)
}

impl NewestTimes {
    pub fn new(
        rule: &KeepLast,
        access: TimeAccess,
        query: Document,
        placeholders: Placeholders,
        is_indexed: bool,
    ) -> Self {
        Self { rule: rule.clone(), access, query, placeholders, is_indexed, known: Mutex::new(KnownGroups::none()) }
    }

    /// `None` if they cannot be told. Documents that lack a field, as after it was renamed, are not one group.
    pub fn groups_of(&self, document: &RawDocument) -> Option<Vec<Vec<RawBson>>> {
        let values = |path: &String| {
            let mut values = Vec::new();
            let is_whole = values_at(document, path, &mut |value| values.push(RawBson::from(value)));
            let is_plain = |value: &RawBson| !matches!(value, RawBson::Array(_) | RawBson::Undefined | RawBson::Null);
            (is_whole && !values.is_empty() && values.iter().all(is_plain)).then_some(values)
        };
        let fields: Vec<Vec<RawBson>> = self.rule.per.iter().map(values).collect::<Option<_>>()?;
        let groups = fields.into_iter().multi_cartesian_product().take(MOST_GROUPS + 1).collect_vec();
        (groups.len() <= MOST_GROUPS).then_some(groups)
    }

    /// A document counts as new by its earliest time, and as old by its latest.
    fn time_of(&self, dates: Option<Dates>) -> Option<Moment> {
        dates
            .filter(|dates| dates.latest < Moment::MAX && !self.placeholders.covers(*dates))
            .map(|dates| dates.earliest)
    }

    /// For each document, the newest of its groups together. `None` where one of them keeps all.
    pub async fn of(
        &self,
        mongo: &Mongo,
        documents: &[&RawDocument],
        may_be_stale: bool,
    ) -> Result<Vec<Option<Newest>>, MongoError> {
        let groups = documents.iter().map(|document| self.groups_of(document)).collect_vec();
        let mut known = self.known.lock().await;
        let is_stale = !may_be_stale && known.since.elapsed() > (known.spent * 10).clamp(FRESH_FOR.0, FRESH_FOR.1);
        if is_stale || !known.is_whole && known.groups.len() > MOST_REMEMBERED {
            *known = KnownGroups::none();
        }
        let is_new = |group: &&Vec<RawBson>| !known.is_whole && !known.groups.contains_key(&id_of(group));
        let (new, started) = (
            groups.iter().flatten().flatten().filter(is_new).unique_by(|group| id_of(group)).collect_vec(),
            Instant::now(),
        );
        if !new.is_empty() {
            let found = if self.is_indexed { self.look_up(mongo, &new).await? } else { self.read_all(mongo).await? };
            let count = self.rule.count as usize;
            known.groups.extend(found.into_iter().map(|(group, times)| (group, times.newest(count))));
            (known.is_whole, known.spent) = (!self.is_indexed, known.spent + started.elapsed());
        }
        let together = |groups: Option<Vec<Vec<RawBson>>>| {
            let each = groups?.into_iter().map(|group| known.groups.get(&id_of(&group)).copied().flatten());
            let joined =
                |a: Newest, b: Newest| Newest { oldest: a.oldest.min(b.oldest), latest: a.latest.max(b.latest) };
            each.collect::<Option<Vec<_>>>()?.into_iter().reduce(joined)
        };
        Ok(groups.into_iter().map(together).collect())
    }

    /// The time of the document that took this one's place among the newest. `None` where that is not cheap to find.
    pub async fn displaced_at(
        &self,
        mongo: &Mongo,
        document: &RawDocument,
        time: Moment,
    ) -> Result<Option<Moment>, MongoError> {
        let (TimeAccess { namespace, field, .. }, mut latest) = (&self.access, None);
        for group in self.groups_of(document).filter(|_| field.is_date()).unwrap_or_default() {
            let later = field.within(TimeRange { from: time.next(), to: Moment::MAX });
            let (filter, skip) = (all_of([self.in_group(&group)?, later]), self.rule.count - 1);
            let find = doc! { "filter": filter, "sort": { &field.path: 1 }, "skip": skip, "limit": 1 };
            let found = mongo.find(namespace, find, QUICK).await.tolerate(MongoError::is_timeout)?;
            let Some(dates) = found.into_iter().flatten().find_map(|one| field.read(&one)) else { return Ok(None) };
            latest = latest.max(Some(dates.earliest));
        }
        Ok(latest)
    }

    fn in_group(&self, group: &[RawBson]) -> Result<Document, MongoError> {
        let mut conditions = vec![self.query.clone()];
        for (field, value) in self.rule.per.iter().zip(group) {
            conditions.push(doc! { field: { "$eq": Bson::try_from(value.clone())? } });
        }
        Ok(all_of(conditions))
    }

    /// The stages that give a group's newest times in one format, as `{_id: position, times}`.
    fn search(&self, position: usize, group: &[RawBson], lane: &TimeAccess) -> Result<Vec<Document>, MongoError> {
        let (path, conditions) = (&lane.field.path, [self.in_group(group)?, lane.field.within(TimeRange::ALL)]);
        Ok(vec![
            doc! { "$match": all_of(conditions) },
            doc! { "$sort": { path: -1 } },
            doc! { "$limit": self.rule.count },
            doc! { "$group": { "_id": { "$literal": position as i64 }, "times": { "$push": format!("${path}") } } },
        ])
    }

    async fn look_up(
        &self,
        mongo: &Mongo,
        groups: &[&Vec<RawBson>],
    ) -> Result<Vec<(GroupId, LatestTimes)>, MongoError> {
        let (namespace, count, lanes) =
            (&self.access.namespace, self.rule.count as usize, self.access.lanes().collect_vec());
        let mut found = groups.iter().map(|group| (id_of(group), LatestTimes::default())).collect_vec();
        let searches = groups.iter().enumerate().cartesian_product(&lanes).collect_vec();
        for part in searches.chunks((MOST_TIMES / count).clamp(1, MOST_SEARCHES)) {
            let mut pipeline = Vec::new();
            for (position, ((_, group), lane)) in part.iter().enumerate() {
                let stages = self.search(position, group, lane)?;
                let union = |stages| vec![doc! { "$unionWith": { "coll": &namespace.collection, "pipeline": stages } }];
                pipeline.extend(if position == 0 { stages } else { union(stages) });
            }
            for row in mongo.aggregate(namespace, &pipeline, QUERY_LIMIT).await? {
                let Some(((group, _), lane)) = number(&row, "_id").and_then(|at| part.get(at as usize)) else {
                    continue;
                };
                let field = TimeField { path: "at".into(), ..lane.field };
                for time in row.get_array("times")? {
                    // An array of several formats comes once for each, so it counts for none.
                    let time = self.time_of(field.read(&RawDocumentBuf::try_from(&doc! { "at": time })?));
                    time.into_iter().for_each(|time| found[*group].1.add(time, count));
                }
            }
        }
        Ok(found)
    }

    async fn read_all(&self, mongo: &Mongo) -> Result<Vec<(GroupId, LatestTimes)>, MongoError> {
        let (paths, mut found) = (self.rule.per.iter().collect_vec(), HashMap::<GroupId, LatestTimes>::new());
        let bounds = (MOST_UNINDEXED, QUERY_LIMIT);
        let mut scan = mongo.scan_fields(&self.access, TimeRange::ALL, &self.query, &paths, bounds).await?;
        while let Some(reply) = scan.next().await? {
            for document in reply.documents()? {
                let dates = self.access.field.read(document);
                let Some((time, groups)) = self.time_of(dates).zip(self.groups_of(document)) else { continue };
                for group in groups.iter().map(|group| id_of(group)).unique() {
                    found.entry(group).or_default().add(time, self.rule.count as usize);
                }
            }
        }
        Ok(found.into_iter().collect())
    }
}

fn id_of(group: &[RawBson]) -> GroupId {
    group.iter().map(|value| equality_key(value.as_raw_bson_ref())).collect()
}
