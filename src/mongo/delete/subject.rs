//! Deletes a person's documents on request, behind a fence.

use bson::{Document, doc};

use super::{deleter::FencedSession, spec::DeleteError};
use crate::{
    model::all_of,
    mongo::{
        catalog::{Collection, Kind},
        connect::{MongoError, check_write, number, prepare},
        control::{STEP_LIMIT, majority},
    },
};

impl FencedSession {
    /// `query` must leave out what is held, by holds that were read after the fence was raised.
    pub async fn erase(&mut self, collection: &Collection, query: Document) -> Result<u64, DeleteError> {
        let start_by = self.control.enter(&self.fence).await?.ok_or(DeleteError::Fenced)?;
        // A process that was frozen past its announcement deletes nothing. A time series takes no such condition.
        let in_time = (collection.kind != Kind::TimeSeries).then(|| doc! { "$expr": { "$lt": ["$$NOW", start_by] } });
        let statement = doc! { "q": all_of([query].into_iter().chain(in_time)), "limit": 0 };
        let namespace = &collection.namespace;
        let mut delete = doc! { "delete": &namespace.collection, "deletes": [statement], "writeConcern": majority() };
        prepare(&mut delete, STEP_LIMIT);
        let database = self.control.mongo.client.database(&namespace.database);
        let run = async { Ok(database.run_command(delete).session(&mut self.session).await?) };
        let reply = tokio::time::timeout(2 * STEP_LIMIT, run).await.unwrap_or(Err(MongoError::Deadline(STEP_LIMIT)));
        // After a lost reply the delete may still be running, and whoever waits for it must go on waiting.
        if !reply.as_ref().is_err_and(MongoError::may_still_run) {
            self.control.leave(&self.fence, start_by).await?;
        }
        let reply = reply?;
        check_write(&reply)?;
        Ok(number(&reply, "n").unwrap_or(0).unsigned_abs())
    }
}
