//! How far the slowest secondary is behind. Hidden, delayed and dead members do not count. Where members cannot be
//! seen, it is how far the majority is behind.

use std::time::{Duration, Instant};

use bson::{Bson, Document, doc};
use futures::future::join_all;

use crate::{
    model::{Moment, Namespace},
    mongo::connect::{Mongo, MongoError, QUICK, Topology, locked, number},
};

const MEMBER_PATIENCE: Duration = Duration::from_secs(2);
/// For a member that did not answer lately. It is enough once the driver has connected in the background.
const SILENT_MEMBER_PATIENCE: Duration = Duration::from_millis(100);
const SECONDARY: i64 = 2;

impl Mongo {
    /// Through `mongos`, that of the shard which is furthest behind. Where only `mongos` reaches a shard, it also times
    /// a majority commit on the shards that hold `namespace`, for little more than `limit`. It only reads.
    pub async fn replication_lag_for(&self, namespace: &Namespace, limit: Duration) -> Result<Duration, MongoError> {
        let lags = self.lag_of_each_set().await?;
        let seen = lags.iter().flatten().max().copied().unwrap_or_default();
        let is_seen = seen > limit || !lags.contains(&None);
        let lag = if is_seen { seen } else { seen.max(self.majority_commit_time(namespace, limit).await?) };
        self.shared.budget.note_lag(lag);
        Ok(lag)
    }

    /// `None` for one that cannot be seen.
    async fn lag_of_each_set(&self) -> Result<Vec<Option<Duration>>, MongoError> {
        let hello = self.hello().await?;
        if Topology::of(&hello) != Topology::Sharded {
            return Ok(vec![Some(self.lag_within_set(&hello).await?)]);
        }
        match self.seed_lists().await {
            Err(error) if error.is_forbidden() => {
                self.report_unseen("the shards", &error);
                Ok(vec![None])
            }
            shards => Ok(join_all(shards?.iter().map(|(name, seeds)| self.lag_unless_silent(name, seeds))).await),
        }
    }

    /// A server tells anyone its last write, so this needs no user on the shard.
    pub(super) async fn lag_of_shard(&self, seeds: &str) -> Result<Duration, MongoError> {
        let shard = self.direct(seeds, false)?;
        shard.lag_within_set(&shard.hello().await?).await
    }

    async fn lag_unless_silent(&self, name: &str, seeds: &str) -> Option<Duration> {
        if self.shared.silent.get(&seeds.to_owned()).is_some() {
            return None;
        }
        let lag = self.lag_of_shard(seeds).await;
        if let Err(error) = &lag {
            self.shared.silent.insert(seeds.to_owned(), ());
            self.report_unseen(&format!("the shard `{name}`"), error);
        }
        lag.ok()
    }

    /// Logs it the first time.
    fn report_unseen(&self, what: &str, error: &MongoError) {
        if locked(&self.shared.reported).insert(what.to_owned()) {
            tracing::warn!(
                %error,
                "the replication lag is unknown for {what}, so deletion goes by how long majority commits take"
            );
        }
    }

    /// The first read learns the time of the shards' last write, and the second waits until a majority has it.
    async fn majority_commit_time(&self, namespace: &Namespace, limit: Duration) -> Result<Duration, MongoError> {
        let mut find =
            doc! { "find": &namespace.collection, "projection": { "_id": 1 }, "limit": 1, "singleBatch": true };
        let written = self.command(&namespace.database, find.clone(), QUICK).await?.get_timestamp("operationTime")?;
        find.insert("readConcern", doc! { "level": "majority", "afterClusterTime": written });
        let started = Instant::now();
        match self.command(&namespace.database, find, limit.min(QUICK) + Duration::from_millis(100)).await {
            Err(error) if error.is_timeout() => Ok(started.elapsed() + limit),
            reply => reply.map(|_| started.elapsed()),
        }
    }

    async fn lag_within_set(&self, hello: &Document) -> Result<Duration, MongoError> {
        let has_secondaries = listed(hello, &["hosts", "passives"]).len() > 1;
        let Some(newest) = last_write(hello, "lastWriteDate").filter(|_| has_secondaries) else {
            return Ok(Duration::ZERO);
        };
        let by_status = match self.command("admin", doc! { "replSetGetStatus": 1 }, QUICK).await {
            Err(error) if error.is_forbidden() => None,
            status => applied_by_status(hello, &status?),
        };
        let applied = match by_status {
            Some(applied) => applied,
            None => self.applied_by_asking(hello).await,
        };
        Ok(applied.into_iter().min().map_or(Duration::ZERO, |oldest| newest.since(oldest)))
    }

    /// Any client may ask a member for its last write. For one that does not answer, the majority's stands in.
    async fn applied_by_asking(&self, hello: &Document) -> Vec<Moment> {
        let mut members = listed(hello, &["hosts", "passives"]);
        members.retain(|member| hello.get_str("me").ok() != Some(member));
        let applied = |member| async move {
            match self.hello_of(member, hello.get_str("setName").ok()).await {
                Ok(own) => last_write(&own, "lastWriteDate").filter(|_| own.get_bool("secondary").unwrap_or(false)),
                Err(error) => {
                    self.report_unseen(&format!("the member {member}"), &error);
                    last_write(hello, "majorityWriteDate")
                }
            }
        };
        join_all(members.into_iter().map(applied)).await.into_iter().flatten().collect()
    }

    /// Over a connection of its own, since with `directConnection` the driver sends everything to one server.
    async fn hello_of(&self, member: &str, set: Option<&str>) -> Result<Document, MongoError> {
        let was_silent = self.shared.silent.get(&member.to_owned()).is_some();
        let patience = if was_silent { SILENT_MEMBER_PATIENCE } else { MEMBER_PATIENCE };
        let direct = self.direct(member, false)?;
        // The command has a task of its own, so no driver future is dropped.
        let answer =
            tokio::time::timeout(patience, direct.hello()).await.unwrap_or(Err(MongoError::Deadline(patience)));
        match answer {
            Ok(hello) if hello.get_str("setName").ok() != set => {
                Err(MongoError::Unreachable("from this host, its name leads to a server of another set".into()))
            }
            Err(error) if !was_silent => {
                self.shared.silent.insert(member.to_owned(), ());
                Err(error)
            }
            answer => answer,
        }
    }
}

/// The last write of each secondary that counts, or `None` if they cannot be told from the others. `hello` leaves out
/// hidden and delayed members, but behind a horizon it has other names than `replSetGetStatus`.
fn applied_by_status(hello: &Document, status: &Document) -> Option<Vec<Moment>> {
    let mut rows: Vec<&Document> = status.get_array("members").ok()?.iter().filter_map(Bson::as_document).collect();
    let names = listed(hello, &["hosts", "passives", "arbiters"]);
    if rows.len() != names.len() {
        rows.retain(|row| row.get_str("name").is_ok_and(|name| names.contains(&name)));
    }
    let secondaries = rows.iter().filter(|row| number(row, "state") == Some(SECONDARY));
    let applied = secondaries.map(|row| Some(Moment::from(*row.get_datetime("optimeDate").ok()?)));
    applied.collect::<Option<_>>().filter(|_| rows.len() == names.len())
}

fn listed<'a>(hello: &'a Document, lists: &[&str]) -> Vec<&'a str> {
    lists.iter().filter_map(|list| hello.get_array(list).ok()).flatten().filter_map(Bson::as_str).collect()
}

fn last_write(hello: &Document, which: &str) -> Option<Moment> {
    Some((*hello.get_document("lastWrite").ok()?.get_datetime(which).ok()?).into())
}

#[cfg(test)]
mod tests {
    use bson::DateTime;

    use super::*;

    fn applied(listed: &[&str], members: &[&str]) -> Option<Vec<i64>> {
        let row = |(at, name): (i64, &&str)| doc! { "name": name, "state": 2, "optimeDate": DateTime::from_millis(at) };
        let status = doc! { "members": (1..).zip(members).map(row).collect::<Vec<_>>() };
        Some(applied_by_status(&doc! { "hosts": listed }, &status)?.iter().map(|at| at.millis()).collect())
    }

    #[test]
    fn names_matter_only_where_a_member_is_hidden() {
        assert_eq!(applied(&["x", "y"], &["a", "b"]), Some(vec![1, 2]));
        assert_eq!(applied(&["a", "c"], &["a", "b", "c"]), Some(vec![1, 3]));
        assert_eq!(applied(&["x", "y"], &["a", "b", "c"]), None);
        assert_eq!(applied(&["a", "y"], &["a", "b", "c"]), None);
    }
}
