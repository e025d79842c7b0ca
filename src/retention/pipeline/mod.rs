//! One trip of a cursor through the pipeline:
//!
//! read raw -> compare with the archive -> compress, put, read back -> put manifest -> guarded delete
//!
//! The stages overlap. Each queue holds a fixed number of chunks, and a chunk is bounded in bytes.

mod archive;
mod chunker;
mod delete;
mod due;
mod eligibility;
mod pace;
mod reader;
mod select;

use std::{sync::Arc, time::Instant};

use bson::Document;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::{
    archive::secure,
    chunker::Chunker,
    delete::{DeleteStage, DeleteTotals},
    reader::Reader,
};
pub use self::{due::Due, eligibility::Purpose, pace::Pacer, select::Selector};
use super::{
    base::WorkError,
    run::{Armed, PolicyRun},
};
use crate::{
    archive::{Check, WrittenFor},
    model::{Moment, Placeholders, TimeRange},
    mongo::read::TimeAccess,
};

pub struct Pass {
    pub access: TimeAccess,
    pub range: TimeRange,
    pub query: Document,
    pub check: Check,
    /// Documents whose dates count as undated are passed over.
    pub placeholders: Placeholders,
    pub mode: Mode,
    pub limits: Limits,
}

pub enum Mode {
    Export,
    /// Exports the documents that have no time.
    Quarantine,
    Delete {
        armed: Armed,
        pacer: Box<Pacer>,
    },
}

/// When a pass stops early. It never stops before it has moved its checkpoint, so that the next one gets further.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub documents: Option<u64>,
    pub deadline: Option<Instant>,
}

pub struct PassReport {
    /// All the work before this time is done, whether or not the pass then failed.
    pub through: Moment,
    pub is_complete: bool,
    pub taken: u64,
    /// The times of what it took, and how much of that it wrote and deleted.
    pub taken_times: Option<TimeRange>,
    pub archived: u64,
    pub deleted: u64,
    /// The times of the new batches, if there are any.
    pub written: Option<TimeRange>,
    /// Documents that changed under the pass, and were not deleted.
    pub left: u64,
    pub error: Option<WorkError>,
}

impl PassReport {
    /// The times of the copies whose manifests do not show what became of their documents.
    pub fn unsettled(&self) -> Option<TimeRange> {
        self.taken_times.filter(|_| self.archived != self.taken || self.deleted != self.taken)
    }
}

impl Pass {
    pub fn exporting(access: TimeAccess, range: TimeRange, query: Document, check: Check, limits: Limits) -> Self {
        Self { access, range, query, check, placeholders: Placeholders::Real, mode: Mode::Export, limits }
    }

    pub async fn run(self, run: &PolicyRun<'_>) -> PassReport {
        let Self { access, mut range, query, check, placeholders, mode, limits } = self;
        let skips_pruned = matches!(mode, Mode::Export) && access.field == run.scheme.time_field;
        let pruned_before = if skips_pruned { run.pruned_before() } else { Moment::MIN };
        // A bucket that starts in the pruned range can reach out of it.
        let overhang = run.info.collection.bucket_span().unwrap_or_default();
        range.from = range.from.max((pruned_before - overhang).min(range.to));
        let mut passed = PassReport {
            through: range.from,
            is_complete: false,
            taken: 0,
            taken_times: None,
            archived: 0,
            deleted: 0,

            written: None,
            left: 0,
            error: None,
        };
        let stop = run.lease_guard.stop.child_token();
        let (purpose, most_records, deleters) = match mode {
            Mode::Export => (Purpose::Export, None, None),
            Mode::Quarantine => (Purpose::Quarantine, None, None),
            Mode::Delete { armed, pacer } => {
                let deleters = armed.into_deleters();
                (Purpose::Delete, pacer.chunk_size(), Some(DeleteStage::start(deleters, *pacer, run.tally, &stop)))
            }
        };
        let written_for = if purpose == Purpose::Delete { WrittenFor::Deletion } else { WrittenFor::Export };
        let stager = run.stager(check, range.to, written_for).map(Arc::new);
        let (chunks, received) = mpsc::channel(1);
        let is_series = access.series.is_some();
        let selector = Selector {
            mongo: run.mongo.clone(),
            scheme: run.scheme.clone(),
            policy: run.policy.clone(),
            access,
            range,
            query,
            purpose,
            placeholders,
            pruned_before,
            rollups: run.rollups(),
        };
        let chunker = Chunker::new(run.policy.batch_size, most_records, range.from);
        let reader =
            Reader::new(chunks, chunker, stager.clone().filter(|_| check == Check::Digest), stop.clone(), limits);
        let reading = AbortOnDropHandle::new(tokio::spawn(reader.read(selector)));
        let secured = secure(run, received, stager, deleters.as_ref(), &mut passed).await;
        if secured.is_err() {
            stop.cancel();
        }
        let removed = match deleters {
            Some(deleters) => deleters.finish().await,
            None => DeleteTotals { is_drained: true, deleted: 0, left: 0, error: None },
        };
        (passed.deleted, passed.left) = (removed.deleted, removed.left);
        if !removed.is_drained {
            passed.through = range.from;
        }
        passed.error = match (secured, removed.error) {
            (Err(error), _) | (_, Some(error)) => Some(error),
            (Ok(()), None) => match reading.await.map_err(WorkError::from).and_then(|read| read) {
                Ok(passed_over) if is_series && purpose == Purpose::Delete => {
                    run.tally.set_kept_buckets(&run.policy, passed_over);
                    None
                }
                read => read.err(),
            },
        };
        passed.is_complete = passed.error.is_none() && passed.through >= range.to;
        passed
    }
}
