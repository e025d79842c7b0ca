//! Changes a TTL in place.

use std::time::Duration;

use bson::doc;

use super::{Mongo, MongoError, catalog::PARKED_TTL, client::QUICK, control::majority};
use crate::policy::Namespace;

impl Mongo {
    /// `index` is `None` for the option of a time series or clustered collection. The value is rounded up, and
    /// is always a plain int32: a server reads NaN as zero.
    pub async fn set_ttl(&self, namespace: &Namespace, index: Option<&str>, after: Duration) -> Result<(), MongoError> {
        let seconds = i32::try_from(after.min(PARKED_TTL).as_millis().div_ceil(1000)).unwrap_or(i32::MAX);
        let mut command = doc! { "collMod": &namespace.collection };
        match index {
            Some(name) => command.insert("index", doc! { "name": name, "expireAfterSeconds": seconds }),
            None => command.insert("expireAfterSeconds", seconds),
        };
        command.insert("writeConcern", majority());
        self.command(&namespace.database, command, QUICK).await.map(drop)
    }
}
