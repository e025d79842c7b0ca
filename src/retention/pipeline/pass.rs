//! One trip of a cursor through the stages. They overlap, through queues of chunks that are bounded in bytes.

use std::sync::Arc;

use bson::{Document, RawDocumentBuf};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    archive::{ArchiveStage, Chunks, FolderWriter},
    chunker::{Chunk, Chunker},
    delete::DeleteStage,
    destination::Destination,
    eligibility::Purpose,
    pace::Pacer,
    report::PassReport,
    rollup::roll_up,
    select::{ChunkSender, Limits, Reader},
    source::Selector,
};
use crate::{
    archive::{Check, Origin, Publisher, Scheme, Stager, WrittenFor},
    model::{Moment, Namespace, Placeholders, TimeRange},
    mongo::{
        Mongo,
        control::Control,
        delete::{Deleter, Unit},
        read::{TimeAccess, family::Family, groups::GroupRules},
        write::Rollups,
    },
    policy::Policy,
    retention::base::{CollectionInfo, Context, KeptBuckets, LeaseGuard, Tally, WorkError},
};

/// One policy's way from one collection to its archive, for as long as the lease is held.
pub struct Pipeline<'a> {
    pub context: &'a Context,
    pub lease_guard: &'a LeaseGuard,
    pub tally: Arc<Tally>,
    pub info: Arc<CollectionInfo>,
    pub policy: Arc<Policy>,
    pub scheme: Scheme,
    pub rollups: Option<Rollups>,
    /// `None` under `archive = "none"`.
    pub destination: Option<Destination>,
    /// The time from which this cycle's cutoffs are taken.
    pub now: Moment,
    /// A TTL takes the collection's documents, so its exports go ahead of other work.
    pub is_racing: bool,
    pub family: Option<Arc<Family>>,
    /// The ways of the family's other members to their folders. Only this one runs passes.
    pub children: Vec<Self>,
}

pub struct Pass {
    pub access: TimeAccess,
    pub range: TimeRange,
    /// The cursor ends here, if that is before the cutoff at the end of `range`.
    pub scan_end: Moment,
    pub query: Document,
    /// The holds on the collections of its children.
    pub held_children: Vec<(Namespace, Document)>,
    pub groups: Option<GroupRules>,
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
            held_children: Vec::new(),
            groups: None,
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

    /// Its own collection is the first.
    pub fn members(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.children)
    }

    pub fn member(&self, position: usize) -> &Self {
        position.checked_sub(1).map_or(self, |child| &self.children[child])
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
        pruned
            .zip(self.policy.archive_retain())
            .map_or(Moment::MIN, |(pruned, retain)| pruned.min(retain.cutoff(self.now)))
    }

    fn archive_stage(
        &self,
        head: usize,
        (check, is_strict): (Check, bool),
        cutoff: Moment,
        written_for: WrittenFor,
    ) -> Option<ArchiveStage<'_>> {
        let links = self.family.as_ref().map(|family| family.all_links.clone()).unwrap_or_default();
        let mut writers = Vec::new();
        for (position, member) in self.members().enumerate() {
            let destination @ Destination { archive, owner, control_id, elsewhere, .. } =
                member.destination.as_ref()?;
            let others = if is_strict { &elsewhere.strict } else { &elsewhere.lenient };
            let mut leading_here =
                self.family.iter().flat_map(|family| &family.links).filter(|link| link.child == position);
            let origin = Origin {
                written_for: Some(written_for),
                links: links.clone(),
                linked_by_collation: leading_here.any(|link| !link.traits.collations.is_empty()),
                ..member.info.origin(&self.policy, member.scheme.clone(), control_id, cutoff)
            };
            writers.push(FolderWriter {
                stager: Arc::new(Stager::new(
                    archive.clone(),
                    others,
                    origin,
                    check,
                    member.lease_guard.upcoming_batch(),
                )),
                publisher: Publisher::new(archive.clone(), owner.clone()),
                lease_guard: member.lease_guard,
                tally: &member.tally,
                unrecorded: Some((destination, self.control())),
            });
        }
        Some(ArchiveStage { writers, head, paced_by: Some(self.mongo()).filter(|_| !self.is_racing) })
    }

    pub async fn run(&self, pass: Pass) -> PassReport {
        let Pass { access, mut range, scan_end, query, held_children, groups, check, placeholders, mode, limits } =
            pass;
        let skips_pruned = matches!(mode, Mode::Export) && access.field == self.scheme.time_field;
        let pruned_before = if skips_pruned { self.pruned_before() } else { Moment::MIN };
        // A bucket that starts in the pruned range can reach out of it.
        let overhang = self.info.collection.bucket_span().unwrap_or_default();
        range.from = range.from.max((pruned_before - overhang).min(range.to));
        let (purpose, most_records) = match &mode {
            Mode::Export => (Purpose::Export, None),
            Mode::Quarantine => (Purpose::Quarantine, None),
            Mode::Delete(_, pacer) => (Purpose::Delete, pacer.chunk_size()),
        };
        let stages = Stages::start(self, 0, check, range, mode);
        let selector = Selector::new(&stages.mongo, self.policy.clone(), self.scheme.clone(), access, range, query);
        let selector = Selector { scan_end, purpose, placeholders, pruned_before, groups, ..selector };
        let selector = selector.heading(self.family.as_ref(), &held_children);
        let chunker = Chunker::new(self.policy.batch_size, most_records, range.from);
        let seams_from = stages.archiving.as_ref().filter(|_| check == Check::Digest);
        let (seams_from, stop) = (seams_from.map(|stage| stage.writers[0].stager.clone()), stages.stop.clone());
        stages.run(move |chunks| Reader::new(chunks, chunker, seams_from, stop, limits).read(selector)).await
    }

    /// Archives documents that came by another way than the cursor. Of several versions of one, the last counts.
    pub async fn archive(&self, documents: &[RawDocumentBuf]) -> PassReport {
        let mut report = PassReport::starting_at(Moment::MIN);
        let stage = self.archive_stage(0, (Check::ReadBack, true), self.now, WrittenFor::Export);
        if let Some(stage) = stage.filter(|_| !documents.is_empty()) {
            let (mut chunker, fields) = (Chunker::new(self.policy.batch_size, None, Moment::MIN), self.policy.fields());
            let record = |one: &RawDocumentBuf| {
                self.scheme.record_to_archive(one, self.scheme.time_field.read(one), fields, None)
            };
            documents.iter().rev().filter_map(record).for_each(|record| chunker.push((record, None), Vec::new()));
            let chunks = stream::iter(chunker.cut(Moment::MIN)).map(Ok).boxed();
            report.error = match self.mongo().require_uuid(self.info.namespace(), self.info.uuid).await {
                Ok(()) => stage.run(chunks, None, &mut report).await.err(),
                Err(error) => Some(error.into()),
            };
        }
        report
    }
}

/// The stages after the first.
pub(super) struct Stages<'a> {
    pipeline: &'a Pipeline<'a>,
    mongo: Mongo,
    range: TimeRange,
    stop: CancellationToken,
    archiving: Option<ArchiveStage<'a>>,
    deleting: Option<DeleteStage>,
}

impl<'a> Stages<'a> {
    /// For documents of the member `head`.
    pub fn start(pipeline: &'a Pipeline<'a>, head: usize, check: Check, range: TimeRange, mode: Mode) -> Self {
        let (mongo, stop) = (pipeline.mongo(), pipeline.lease_guard.stop.child_token());
        let mongo = if pipeline.is_racing && matches!(mode, Mode::Export) { mongo.urgent() } else { mongo.clone() };
        let tallies: Vec<Arc<Tally>> = pipeline.members().map(|member| member.tally.clone()).collect();
        let (written_for, deleting) = match mode {
            Mode::Delete(deleters, pacer) => {
                (WrittenFor::Deletion, Some(DeleteStage::start(deleters, *pacer, &tallies, head, &stop)))
            }
            Mode::Export | Mode::Quarantine => (WrittenFor::Export, None),
        };
        let archiving = pipeline.archive_stage(head, (check, deleting.is_some()), range.to, written_for);
        Self { pipeline, mongo, range, stop, archiving, deleting }
    }

    /// `read` is the first stage, and gives the buckets that it passed over.
    pub async fn run<R>(self, read: impl FnOnce(ChunkSender) -> R) -> PassReport
    where
        R: Future<Output = Result<KeptBuckets, WorkError>> + Send + 'static,
    {
        let Self { pipeline, mongo, range, stop, archiving, deleting } = self;
        let (mut report, (chunks, received)) = (PassReport::starting_at(range.from), mpsc::channel(1));
        let reading = AbortOnDropHandle::new(tokio::spawn(read(ChunkSender(chunks))));
        let rollups = pipeline.rollups.clone().map(|rollups| Rollups { mongo, ..rollups });
        let chunks = roll_up(rollups, received).err_into().boxed();
        let archived = match archiving {
            Some(stage) => stage.run(chunks, deleting.as_ref(), &mut report).await,
            None => pass_on(&pipeline.policy, chunks, deleting.as_ref(), &mut report).await,
        };
        if archived.is_err() {
            stop.cancel();
        }
        let is_deleting = deleting.is_some();
        let deleted = match deleting {
            Some(stage) => stage.finish(range.from, &mut report).await,
            None => Ok(()),
        };
        let finished = async {
            archived.and(deleted)?;
            let passed_over = reading.await??;
            if is_deleting {
                pipeline.tally.set_kept_buckets(&pipeline.policy, passed_over);
            }
            Ok(())
        };
        report.error = finished.await.err();
        report.is_complete = report.error.is_none() && report.through >= range.to;
        report
    }
}

/// In place of the archive stage, for a policy that asks for no copy.
async fn pass_on(
    policy: &Policy,
    mut chunks: Chunks<'_>,
    deleting: Option<&DeleteStage>,
    report: &mut PassReport,
) -> Result<(), WorkError> {
    while let Some(Chunk { taken, through, .. }) = chunks.try_next().await? {
        if let Some(stage) = deleting {
            let targets = taken.into_iter().filter_map(|(_, target)| target).collect();
            stage.submit(Unit::without_copy(policy, targets, stage.unit_size)).await;
        }
        report.through = through;
    }
    Ok(())
}
