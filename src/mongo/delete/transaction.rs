//! The guarded delete in one snapshot transaction. A write that slips in after the re-read aborts it.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use bson::{RawArrayBuf, RawDocumentBuf, cstr, doc, rawdoc};
use mongodb::{
    ClientSession,
    error::UNKNOWN_TRANSACTION_COMMIT_RESULT,
    options::{ReadConcern, WriteConcern},
};

use super::{
    reread::{Current, id_of, on_its_shard, with_ids},
    spec::DeleteError,
    unit::Unit,
    worker::{DeleteCount, Worker, raw},
};
use crate::mongo::{
    catalog::Need,
    connect::MongoError,
    control::{FENCES, STEP_LIMIT},
    pace::Admission,
    write::Deletion,
};

/// A commit that takes longer only waits, for the journal and the secondaries, and the next step may begin.
const COMMIT_WORK: Duration = Duration::from_millis(5);
const COMMIT_TRIES: usize = 3;

pub(super) async fn delete(
    worker: &Worker,
    session: &mut ClientSession,
    unit: &Unit,
    step: Admission,
) -> Result<DeleteCount, DeleteError> {
    session
        .start_transaction()
        .read_concern(ReadConcern::snapshot())
        .write_concern(WriteConcern::majority())
        .max_commit_time(STEP_LIMIT / 2)
        .await?;
    let outcome = steps(worker, session, unit).await;
    let _noted = worker.control.mongo.shared.traffic.note_other();
    match outcome {
        Ok(deleted) => {
            let mut committing = pin!(commit(session));
            let early = tokio::time::timeout(COMMIT_WORK, &mut committing).await;
            drop(step);
            if let Ok(outcome) = early { outcome } else { committing.await }.map(|()| deleted)
        }
        Err(error) => {
            // The server may have aborted it already.
            let _ = session.abort_transaction().await;
            Err(error)
        }
    }
}

async fn steps(worker: &Worker, session: &mut ClientSession, unit: &Unit) -> Result<DeleteCount, DeleteError> {
    let (stored, control) = (worker.stored(Need::Delete).await?, &worker.control.database);
    // It must be a real write: only that conflicts with a revocation.
    let pass_fence =
        doc! { "update": FENCES, "updates": [{ "q": worker.fence.standing(), "u": { "$inc": { "passes": 1_i64 } } }] };
    let started = Instant::now();
    if worker.write(session, control, raw(&pass_fence)?).await? != 1 {
        return Err(DeleteError::Fenced);
    }
    let round_trip = started.elapsed();
    let (mut current, whole_range) = match whole_range(worker, session, unit).await? {
        Some((current, statement)) => (current, Some(statement)),
        None => (worker.read_again(session, unit).await?, None),
    };
    // The transaction now holds a lock on the collection, so the answer stays true until the commit.
    worker.require_same_collection().await?;
    let going = worker.whole_families(session, unit, &mut current).await?;
    if current.unchanged.is_empty() {
        return Ok(DeleteCount::default());
    }
    let whole_range = whole_range.filter(|_| current.others.is_empty());
    let statement = whole_range.map_or_else(|| by_id(worker, unit, &current), Ok)?;
    let mut delete = stored.command(cstr!("delete"));
    delete.append(cstr!("deletes"), RawArrayBuf::from_iter([statement]));
    worker.note_in_rollups(session, &current.unchanged, Deletion::Done).await?;
    let deleted = worker.weigh(&current.unchanged);
    let counts = doc! { "deleted": deleted as i64, "skipped": unit.documents().saturating_sub(deleted) as i64 };
    worker.write(session, control, raw(&worker.receipt(counts, unit.range()))?).await?;
    worker.record_intents(session, unit, &going).await?;
    // They come last, since from here to the commit the application's writes to these documents wait.
    let timing = (Instant::now(), round_trip);
    let children = worker.delete_children(session, unit, &going).await?;
    let count = worker.timed_delete(session, &stored.namespace.database, delete, timing).await?;
    let is_right = count == current.unchanged.len() as u64;
    if is_right { Ok(DeleteCount { deleted, left: 0, children }) } else { Err(DeleteError::Miscount) }
}

/// What the unit's time range holds, and a statement that deletes all of it. `None` if anything there is not verified.
/// The statement runs on the snapshot of this read, so it cannot meet a document that arrives later.
async fn whole_range(
    worker: &Worker,
    session: &mut ClientSession,
    unit: &Unit,
) -> Result<Option<(Current, RawDocumentBuf)>, DeleteError> {
    let Some(index) = worker.spec.range_index.as_deref().filter(|_| !unit.splits_a_tie) else { return Ok(None) };
    let range = worker.due_in_range(unit)?;
    // One more than the unit has is enough to show a stranger.
    let search = rawdoc! { "filter": range.clone(), "hint": index, "limit": unit.targets.len() as i64 + 1 };
    let current = worker.compare(session, unit, search).await?;
    Ok(current.others.is_empty().then(|| (current, rawdoc! { "q": range, "limit": 0, "hint": index })))
}

fn by_id(worker: &Worker, unit: &Unit, current: &Current) -> Result<RawDocumentBuf, MongoError> {
    let spec = &worker.spec;
    let each = |documents: &[RawDocumentBuf]| {
        documents.iter().map(|document| on_its_shard(document, &spec.shard_key)).collect::<Result<RawArrayBuf, _>>()
    };
    let may_have_twins = !spec.shard_key.is_empty() && !current.others.is_empty();
    if may_have_twins && spec.is_collated {
        // Shards go by the bytes of a key, so twins can be equal under the collation. The filter is left out, since
        // it held for these very documents in this snapshot.
        let query = rawdoc! { "$and": [raw(&spec.access.within(unit.range()))?, { "$or": each(&current.unchanged)? }] };
        let mut statement = rawdoc! { "q": query, "limit": 0, "collation": { "locale": "simple" } };
        if let Some(index) = &spec.access.index {
            statement.append(cstr!("hint"), index.name());
        }
        return Ok(statement);
    }
    let mut conditions = worker.still_due(unit, with_ids(current.unchanged.iter().map(|document| id_of(document))))?;
    if may_have_twins {
        conditions.push(rawdoc! { "$nor": each(&current.others)? });
    }
    let mut statement = rawdoc! { "q": { "$and": conditions }, "limit": 0 };
    worker.hint(&mut statement);
    Ok(statement)
}

/// Committing again is safe, and is the only way to learn an outcome whose reply was lost.
async fn commit(session: &mut ClientSession) -> Result<(), DeleteError> {
    let mut tries = 1;
    loop {
        match session.commit_transaction().await {
            Err(error) if error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT) && tries < COMMIT_TRIES => tries += 1,
            outcome => return Ok(outcome?),
        }
    }
}
