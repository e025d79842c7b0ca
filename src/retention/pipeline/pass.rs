//! One trip of a cursor through the stages. They overlap, through queues of chunks that are bounded in bytes.

use std::sync::Arc;

use bson::{Document, RawDocumentBuf};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{
    archive::{ArchiveStage, Chunks},
    chunker::{Chunk, Chunker},
    delete::DeleteStage,
    destination::Destination,
    eligibility::Purpose,
    pace::Pacer,
    report::PassReport,
    rollup::roll_up,
    select::{Limits, Reader},
    source::Selector,
};
use crate::{
    archive::{Check, Origin, Publisher, Scheme, Stager, WrittenFor},
    model::{Moment, Placeholders, TimeRange},
    mongo::{
        Mongo,
        control::Control,
        delete::{Deleter, Unit},
        read::TimeAccess,
        write::Rollups,
    },
    policy::Policy,
    retention::base::{CollectionInfo, Context, LeaseGuard, Tally, WorkError},
};

/// One policy's way from one collection to its archive, for as long as the lease is held.
pub struct Pipeline<'a> {
    pub context: &'a Context,
    pub lease_guard: &'a LeaseGuard,
    pub tally: &'a Arc<Tally>,
    pub info: &'a CollectionInfo,
    pub policy: Arc<Policy>,
    pub scheme: Scheme,
    pub rollups: Option<Rollups>,
    /// `None` under `archive = "none"`.
    pub destination: Option<Destination>,
    /// The time from which this cycle's cutoffs are taken.
    pub now: Moment,
    /// A TTL takes the collection's documents, so its exports go ahead of other work.
    pub is_racing: bool,
}

pub struct Pass {
    pub access: TimeAccess,
    pub range: TimeRange,
    /// The cursor ends here, if that is before the cutoff at the end of `range`.
    pub scan_end: Moment,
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
    Delete(Vec<Deleter>, Box<Pacer>),
}

impl Pass {
    /// Exports every match in `range` whose copy does not read back equal.
    pub fn comparing(access: &TimeAccess, range: TimeRange, query: Document) -> Self {
        let (check, placeholders, limits) = (Check::ReadBack, Placeholders::Real, Limits::default());
        Self {
            access: access.clone(),
            range,
            scan_end: Moment::MAX,
            query,
            check,
            placeholders,
            mode: Mode::Export,
            limits,
        }
    }
}

impl Pipeline<'_> {
    pub fn mongo(&self) -> &Mongo {
        &self.context.mongo
    }

    pub fn control(&self) -> Control {
        self.context.control()
    }

    /// The way to the policy's documents in the order of its time field.
    pub fn access(&self) -> Result<TimeAccess, WorkError> {
        Ok(self.info.access(&self.scheme.time_field, &self.policy.query())?)
    }

    /// Whether `at` is so recent that another small batch should wait. A one-off run never waits.
    pub fn is_recent(&self, at: Option<Moment>) -> bool {
        !self.context.is_one_off && at.is_some_and(|at| self.now.since(at) < self.policy.batch_age)
    }

    /// Documents before this time have been pruned for their age, and are not exported again unless to be deleted.
    fn pruned_before(&self) -> Moment {
        let pruned = self.destination.as_ref().and_then(|destination| destination.owner.pruned_before);
        pruned.zip(self.policy.archive_retain()).map_or(Moment::MIN, |(pruned, retain)| pruned.min(self.now - retain))
    }

    fn archive_stage(&self, check: Check, cutoff: Moment, written_for: WrittenFor) -> Option<ArchiveStage<'_>> {
        let destination @ Destination { archive, owner, control_id, .. } = self.destination.as_ref()?;
        let origin = self.info.origin(&self.policy, self.scheme.clone(), control_id, cutoff);
        let origin = Origin { written_for: Some(written_for), ..origin };
        Some(ArchiveStage {
            stager: Arc::new(Stager::new(archive.clone(), origin, check, self.lease_guard.upcoming_batch())),
            publisher: Publisher::new(archive.clone(), owner.clone()),
            lease_guard: self.lease_guard,
            tally: self.tally,
            paced_by: Some(self.mongo()).filter(|_| !self.is_racing),
            unrecorded: Some((destination, self.control())),
        })
    }

    pub async fn run(&self, pass: Pass) -> PassReport {
        let Pass { access, mut range, scan_end, query, check, placeholders, mode, limits } = pass;
        let skips_pruned = matches!(mode, Mode::Export) && access.field == self.scheme.time_field;
        let pruned_before = if skips_pruned { self.pruned_before() } else { Moment::MIN };
        // A bucket that starts in the pruned range can reach out of it.
        let overhang = self.info.collection.bucket_span().unwrap_or_default();
        range.from = range.from.max((pruned_before - overhang).min(range.to));
        let (mut report, stop) = (PassReport::starting_at(range.from), self.lease_guard.stop.child_token());
        let (purpose, most_records, deleting) = match mode {
            Mode::Export => (Purpose::Export, None, None),
            Mode::Quarantine => (Purpose::Quarantine, None, None),
            Mode::Delete(deleters, pacer) => {
                (Purpose::Delete, pacer.chunk_size(), Some(DeleteStage::start(deleters, *pacer, self.tally, &stop)))
            }
        };
        let written_for = if purpose == Purpose::Delete { WrittenFor::Deletion } else { WrittenFor::Export };
        let archiving = self.archive_stage(check, range.to, written_for);

        let mongo = if self.is_racing && purpose == Purpose::Export { &self.mongo().urgent() } else { self.mongo() };
        let selector = Selector::new(mongo, self.policy.clone(), self.scheme.clone(), access, range, query);
        let selector = Selector { scan_end, purpose, placeholders, pruned_before, ..selector };
        let chunker = Chunker::new(self.policy.batch_size, most_records, range.from);
        let seams_from = archiving.as_ref().filter(|_| check == Check::Digest).map(|stage| stage.stager.clone());
        let (chunks, received) = mpsc::channel(1);
        let reader = Reader::new(chunks, chunker, seams_from, stop.clone(), limits);
        let reading = AbortOnDropHandle::new(tokio::spawn(reader.read(selector)));

        let rollups = self.rollups.clone().map(|rollups| Rollups { mongo: mongo.clone(), ..rollups });
        let chunks = roll_up(rollups, received).err_into().boxed();
        let archived = match (archiving, &deleting) {
            (Some(stage), deleting) => stage.run(chunks, deleting.as_ref(), &mut report).await,
            (None, deleting) => self.pass_on(chunks, deleting.as_ref(), &mut report).await,
        };
        if archived.is_err() {
            stop.cancel();
        }
        let deleted = match deleting {
            Some(stage) => stage.finish(range.from, &mut report).await,
            None => Ok(()),
        };
        let finished = async {
            archived.and(deleted)?;
            let passed_over = reading.await??;
            if purpose == Purpose::Delete {
                self.tally.set_kept_buckets(&self.policy, passed_over);
            }
            Ok(())
        };
        report.error = finished.await.err();
        report.is_complete = report.error.is_none() && report.through >= range.to;
        report
    }

    /// In place of the archive stage, for a policy that asks for no copy.
    async fn pass_on(
        &self,
        mut chunks: Chunks<'_>,
        deleting: Option<&DeleteStage>,
        report: &mut PassReport,
    ) -> Result<(), WorkError> {
        while let Some(Chunk { taken, through, .. }) = chunks.try_next().await? {
            if let Some(stage) = deleting {
                let targets = taken.into_iter().filter_map(|(_, target)| target).collect();
                stage.submit(Unit::without_copy(&self.policy, targets, stage.unit_size)).await;
            }
            report.through = through;
        }
        Ok(())
    }

    /// Archives documents that came by another way than the cursor. Of several versions of one, the last counts.
    pub async fn archive(&self, documents: &[RawDocumentBuf]) -> PassReport {
        let mut report = PassReport::starting_at(Moment::MIN);
        let stage = self.archive_stage(Check::ReadBack, self.now, WrittenFor::Export);
        if let Some(stage) = stage.filter(|_| !documents.is_empty()) {
            let (mut chunker, fields) = (Chunker::new(self.policy.batch_size, None, Moment::MIN), self.policy.fields());
            let record = |one: &RawDocumentBuf| {
                self.scheme.record_to_archive(one, self.scheme.time_field.read(one), fields, None)
            };
            documents.iter().rev().filter_map(record).for_each(|record| chunker.push((record, None)));
            let chunks = stream::iter(chunker.cut(Moment::MIN)).map(Ok).boxed();
            report.error = match self.mongo().require_uuid(self.info.namespace(), self.info.uuid).await {
                Ok(()) => stage.run(chunks, None, &mut report).await.err(),
                Err(error) => Some(error.into()),
            };
        }
        report
    }
}
