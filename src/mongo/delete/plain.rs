//! The guarded delete without transactions. The predicate holds each document whole, and the server tests it
//! again under the document's lock.

use std::time::Instant;

use bson::{RawArrayBuf, RawBsonRef, RawDocumentBuf, cstr, doc, rawdoc};
use mongodb::ClientSession;

use super::{
    reread::{id_of, with_ids},
    spec::DeleteError,
    types,
    unit::Unit,
    worker::{Worker, raw},
};
use crate::{
    model::Moment,
    mongo::{catalog::Need, control::majority, pace::Admission, write::Deletion},
};

/// Where types need outlines, the server looks each `_id` up in a list, at a cost that grows with its length.
const LARGEST_STATEMENT: usize = 500;

pub(super) async fn delete(
    worker: &Worker,
    session: &mut ClientSession,
    unit: &Unit,
    _step: Admission,
) -> Result<u64, DeleteError> {
    let start_by = worker.control.enter(&worker.fence).await?.ok_or(DeleteError::Fenced)?;
    let outcome = steps(worker, session, unit, start_by).await;
    // After a lost reply the delete may still be running, and whoever waits for it must go on waiting.
    if !matches!(&outcome, Err(DeleteError::Mongo(error)) if error.may_still_run()) {
        worker.control.leave(&worker.fence, start_by).await?;
    }
    outcome
}

async fn steps(
    worker: &Worker,
    session: &mut ClientSession,
    unit: &Unit,
    start_by: Moment,
) -> Result<u64, DeleteError> {
    let (stored, control) = (worker.stored(Need::Delete).await?, &worker.control.database);
    worker.require_same_collection().await?;
    let mut current = worker.read_again(session, unit).await?;
    let going = worker.whole_families(session, unit, &mut current).await?;
    let unchanged = current.unchanged;
    if unchanged.is_empty() {
        return Ok(0);
    }
    worker.record_intents(session, unit, &going).await?;
    let receipt = |counts| {
        let mut command = worker.receipt(counts, unit.range());
        command.insert("writeConcern", majority());
        raw(&command)
    };
    // If we die before the second receipt, this one shows how many may have gone.
    let asked = worker.weigh(&unchanged) as i64;
    let started = Instant::now();
    worker.write(session, control, receipt(doc! { "deleted": 0_i64, "unconfirmed": asked })?).await?;
    let round_trip = started.elapsed();
    let mut delete = stored.command(cstr!("delete"));
    let statements = unchanged.chunks(LARGEST_STATEMENT).map(|part| statement(worker, unit, part, start_by));
    delete.append(cstr!("deletes"), statements.collect::<Result<RawArrayBuf, _>>()?);
    delete.append(cstr!("writeConcern"), raw(&majority())?);
    worker.note_in_rollups(session, &unchanged, Deletion::Begun).await?;
    let mut deleted =
        worker.timed_delete(session, &stored.namespace.database, delete, (Instant::now(), round_trip)).await?;
    if !worker.spec.access.source.is_as_written() {
        // The reply counts buckets, and does not say which.
        let left =
            if deleted == unchanged.len() as u64 { Vec::new() } else { worker.read_again(session, unit).await?.all() };
        let gone: Vec<RawDocumentBuf> =
            unchanged.into_iter().filter(|bucket| left.iter().all(|other| id_of(other) != id_of(bucket))).collect();
        // If more are gone than we deleted, there is no telling which of them the application took.
        if deleted == gone.len() as u64 {
            worker.note_in_rollups(session, &gone, Deletion::Done).await?;
        }
        deleted = worker.weigh(&gone);
    }
    let counts = doc! { "deleted": deleted as i64, "unconfirmed": -asked, "skipped": unit.documents().saturating_sub(deleted) as i64 };
    worker.write(session, control, receipt(counts)?).await?;
    Ok(deleted)
}

fn statement(
    worker: &Worker,
    unit: &Unit,
    unchanged: &[RawDocumentBuf],
    start_by: Moment,
) -> Result<RawDocumentBuf, DeleteError> {
    let ids = || unchanged.iter().map(|document| id_of(document));
    let has_text_ids =
        ids().any(|id| matches!(id, RawBsonRef::String(_) | RawBsonRef::Symbol(_) | RawBsonRef::Document(_)));
    // The filter is left out: it held for these very bytes, under the collection's own collation.
    let mut conditions: RawArrayBuf =
        [with_ids(ids()), raw(&worker.spec.access.within(unit.range()))?].into_iter().collect();
    conditions.push(worker.spec.access.source.unchanged(unchanged));
    conditions.push(types::unchanged(&worker.spec.access.namespace, unchanged)?);
    // A daemon that was frozen past its announcement deletes nothing when it wakes.
    conditions.push(raw(&doc! { "$expr": { "$lt": ["$$NOW", start_by] } })?);
    let mut statement = rawdoc! { "q": { "$and": conditions }, "limit": 0, "collation": { "locale": "simple" } };
    match &worker.spec.access.index {
        // A collated `_id` index cannot serve a binary comparison of text.
        Some(index) if worker.spec.is_collated && has_text_ids => statement.append(cstr!("hint"), index.name()),
        _ => worker.hint(&mut statement),
    }
    Ok(statement)
}
