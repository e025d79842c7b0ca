//! The trail, for commands that must work without the control database too.

use super::operator::sign;
use crate::{
    model::Namespace,
    mongo::{Mongo, MongoError},
    policy::Config,
};

pub struct TrailWriter<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    pub reason: &'a str,
}

impl TrailWriter<'_> {
    /// Returns a note for the user if it could not be recorded.
    pub async fn record(&self, action: &str, namespace: &Namespace, detail: String) -> Option<String> {
        let control = self.mongo.control(&self.config.daemon.control_database);
        let recorded: Result<(), MongoError> =
            async { control.record(action, Some(namespace), detail, &sign(&control, self.reason).await?).await }.await;
        let cause = match recorded.err()? {
            error if error.is_forbidden() => {
                format!("this user cannot write to the control database; `retentiond roles --for {action}` grants that")
            }
            error => error.to_string(),
        };
        Some(format!("this is not in the trail: {cause}"))
    }

    /// The same, but it makes no control database on a server that has none.
    pub async fn record_if_in_use(&self, action: &str, namespace: &Namespace, detail: String) -> Option<String> {
        match self.mongo.control(&self.config.daemon.control_database).identity().await {
            Ok(None) => Some("this is not in the trail: the server has no control database".into()),
            _ => self.record(action, namespace, detail).await,
        }
    }
}
