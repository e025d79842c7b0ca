//! How far the slowest secondary is behind. Hidden, delayed and unreachable members do not count.

use std::{sync::Arc, time::Duration};

use bson::{Bson, Document, doc};
use futures::future::join_all;
use mongodb::options::SelectionCriteria;

use super::{
    Mongo, MongoError,
    client::{QUICK, number},
    server::Topology,
};
use crate::policy::Moment;

const MEMBER_PATIENCE: Duration = Duration::from_secs(1);

impl Mongo {
    /// Zero where there are no secondaries to see. Through `mongos`, that of the shard which is furthest behind.
    pub async fn replication_lag(&self) -> Result<Duration, MongoError> {
        match self.hello().await? {
            hello if Topology::of(&hello) == Topology::Sharded => self.worst_shard_lag().await,
            hello => self.lag_within_set(&hello).await,
        }
    }

    pub(super) async fn lag_within_set(&self, hello: &Document) -> Result<Duration, MongoError> {
        let listed = ["hosts", "passives"].into_iter().filter_map(|list| hello.get_array(list).ok()).flatten();
        let members: Vec<&str> = listed.filter_map(Bson::as_str).collect();
        let Some(newest) = last_write(hello).filter(|_| members.len() > 1) else { return Ok(Duration::ZERO) };
        let applied: Vec<Moment> = match self.command("admin", doc! { "replSetGetStatus": 1 }, QUICK).await {
            Ok(status) => {
                let rows = status.get_array("members")?.iter().filter_map(Bson::as_document);
                let secondaries = rows.filter(|row| {
                    number(row, "state") == Some(2) && row.get_str("name").is_ok_and(|name| members.contains(&name))
                });
                secondaries
                    .filter_map(|row| row.get_datetime("optimeDate").ok())
                    .map(|date| Moment::from(*date))
                    .collect()
            }
            // Any user may ask each member for its last write.
            Err(error) if error.is_forbidden() => {
                join_all(members.iter().map(|member| self.last_write_of(member))).await.into_iter().flatten().collect()
            }
            Err(error) => return Err(error),
        };
        Ok(applied.into_iter().min().map_or(Duration::ZERO, |oldest| newest.since(oldest)))
    }

    async fn last_write_of(&self, member: &str) -> Option<Moment> {
        let (member, admin) = (member.to_lowercase(), self.client.database("admin"));
        let only = SelectionCriteria::Predicate(Arc::new(move |server| server.address().to_string() == member));
        let asking = tokio::spawn(async move { admin.run_command(doc! { "hello": 1 }).selection_criteria(only).await });
        let hello = tokio::time::timeout(MEMBER_PATIENCE, asking).await.ok()?.ok()?.ok()?;
        last_write(&hello).filter(|_| hello.get_bool("secondary").unwrap_or(false))
    }
}

fn last_write(hello: &Document) -> Option<Moment> {
    Some((*hello.get_document("lastWrite").ok()?.get_datetime("lastWriteDate").ok()?).into())
}
