//! `subject erase`: live data first, so that nothing is exported again, and then every archive.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bson::{Bson, Document, Uuid, doc};
use itertools::Itertools;
use serde::Serialize;

use super::{
    live::{DocumentKey, FoundDocuments, LiveFamilies, key_of},
    request::{SubjectPlace, SubjectRequest, matcher_of},
};
use crate::{
    archive::{Digest, Erasure, HoldMatcher},
    model::{Namespace, all_of},
    mongo::{
        Mongo,
        catalog::{Collection, Kind},
        connect::Topology,
        control::{Control, STEP_LIMIT, Signature, SubjectReceipt},
        delete::{DeleteError, Deleter, FencedSession},
    },
    retention::{
        base::{Operator, Refusal, WorkError},
        holds::{self, HoldCopies},
        permit::{ErasurePermit, HoldsAndPauses, decide_erasure},
        purge::{ArchiveLock, EraseOutcome, EraseRequest, QueryTrust},
    },
};

const INTERRUPTED: &str = "it was interrupted, or is still running; run it again";
const OPLOG: &str = "the oplog has the documents until it rolls over";
const BACKUPS: &str = "backups have the documents until they expire";
/// The fence of the lease itself is the first.
const FENCE: usize = 1;
/// Stands for the holds on a live document where its archived versions are kept.
const HELD_LIVE: &str = "";
const IDS_NAMED: usize = 20;

#[derive(Serialize)]
pub struct SubjectErasure {
    pub preview: bool,
    /// Nothing is left that another run could remove.
    pub finished: bool,
    #[serde(flatten)]
    pub receipt: SubjectReceipt,
    /// How to remove what remains. The receipt lacks these, since they can name documents.
    pub advice: Vec<String>,
}

struct SubjectEraser<'a> {
    request: &'a SubjectRequest<'a>,
    mongo: &'a Mongo,
    control: Control,
    /// `None` for a preview.
    operator: Option<&'a Operator<'a>>,
    tick: &'a dyn Fn(),
    receipt: SubjectReceipt,
    /// What keeps it from being finished.
    open: BTreeSet<String>,
    advice: Vec<String>,
    going: HashSet<DocumentKey>,
    shared: HashSet<DocumentKey>,
    /// For each collection where a hold keeps live matches, their `_id`s. A time series has none.
    held: BTreeMap<Namespace, Vec<Bson>>,
}

/// The means to delete from one place and its family.
struct LiveErasure {
    permit: ErasurePermit,
    /// `None` for a preview.
    session: Option<FencedSession>,
    collections: BTreeMap<Namespace, Collection>,
}

impl SubjectRequest<'_> {
    fn digest(&self, salt: &str) -> String {
        let values = self.places.iter().flat_map(|place| place.matcher.filter.canonical().into_bytes());
        Digest::of(&salt.bytes().chain(values).collect_vec()).hex()
    }

    fn new_receipt(&self, signature: Signature) -> SubjectReceipt {
        let (id, (finished_at, collections, remains)) = (Uuid::new().to_string(), <_>::default());
        let (digest, subject) = (Some(self.digest(&id)), self.name.to_owned());
        SubjectReceipt { id, subject, signature, finished_at, collections, remains, digest }
    }

    /// Without an operator it is a preview, and only reads.
    pub async fn erase(
        &self,
        mongo: &Mongo,
        operator: Option<&Operator<'_>>,
        tick: &dyn Fn(),
    ) -> Result<SubjectErasure, WorkError> {
        let (control, server) = (mongo.control(&self.config.daemon.control_database), mongo.server().await?);
        let unsigned = Signature { reason: String::new(), by: String::new(), at: server.now };
        let receipt = self.new_receipt(operator.map_or(unsigned, |operator| operator.signature.clone()));
        let (open, advice, going, shared, held) = <_>::default();
        let mut eraser =
            SubjectEraser { request: self, mongo, control, operator, tick, receipt, open, advice, going, shared, held };
        let mut trusts = Vec::new();
        for place in &self.places {
            // A pause on any of them stops the request before it has begun.
            eraser.permit(place).await?;
            let doubts = self.doubts(mongo, place).await?;
            trusts.push(if doubts.is_empty() { QueryTrust::Checked } else { QueryTrust::Doubted });
            eraser.open.extend(doubts);
        }
        eraser.begin().await?;
        for place in &self.places {
            eraser.receipt.count_in(&place.namespace);
            eraser.erase_live(place).await?;
        }
        for (place, trust) in self.places.iter().zip(trusts) {
            eraser.erase_archived(place, trust).await?;
        }
        eraser.open.extend(self.restored_copies(mongo).await?);
        eraser.finish(server.topology).await
    }
}

impl SubjectEraser<'_> {
    /// An unfinished request for the same person goes on under its own receipt.
    async fn begin(&mut self) -> Result<(), WorkError> {
        let Some(operator) = self.operator else { return Ok(()) };
        let is_ours = |one: &SubjectReceipt| one.digest == Some(self.request.digest(&one.id));
        self.control.subject_receipts().await?.into_iter().filter(is_ours).for_each(|earlier| self.receipt = earlier);
        self.receipt.remains = [INTERRUPTED.to_owned()].into();
        let detail = format!("{}, receipt {}", self.request.name, self.receipt.id);
        self.control.record("subject-erase", None, detail, &operator.signature).await?;
        self.save().await
    }

    async fn save(&self) -> Result<(), WorkError> {
        if self.operator.is_some() {
            self.control.save_subject_receipt(&self.receipt).await?;
        }
        Ok(())
    }

    async fn permit(&self, place: &SubjectPlace) -> Result<LiveErasure, WorkError> {
        let (Self { mongo, control, .. }, config, members) = (self, self.request.config, place.members());
        let copies = HoldCopies::wherever_readable(config).await;
        let holds = holds::as_followed(mongo, control, config).await?;
        let (mut facts, mut collections) = (HoldsAndPauses::default(), BTreeMap::new());
        for member in &members {
            let found = mongo.describe(member).await?;
            for hold in holds.iter().filter(|hold| hold.applies_to(member, found.as_ref().and_then(|one| one.uuid))) {
                facts.held_children.push((member.clone(), hold.filter()?.query().clone()));
            }
            collections.extend(found.filter(|one| one.kind != Kind::View).map(|one| (member.clone(), one)));
        }
        facts.lost_holds = copies.lost_names(control, &holds).await?;
        facts.pauses = control.pauses().await?;
        facts.pauses.retain(|pause| self.operator.is_some() && members.iter().any(|member| pause.applies_to(member)));
        Ok(LiveErasure { permit: decide_erasure(facts)?, session: None, collections })
    }

    async fn erase_live(&mut self, place: &SubjectPlace) -> Result<(), WorkError> {
        let erased = match self.operator {
            None => self.erase_matches(place, self.permit(place).await?, None).await,
            Some(operator) => {
                let work = async |lock: &ArchiveLock<'_>| {
                    let (lease, members) = (&lock.lease_on(&place.namespace)?.lease, Vec::from_iter(place.members()));
                    // The fence first, and only then the holds and pauses.
                    let session = Some(Deleter::fenced(&self.control, lease, &members, FENCE).await?);
                    lock.confirm().await?;
                    self.erase_matches(place, LiveErasure { session, ..self.permit(place).await? }, Some(lock)).await
                };
                ArchiveLock::with(operator, &place.members(), work).await
            }
        };
        self.save().await?;
        match erased {
            // The other collections need not wait for one that the server refuses.
            Err(WorkError::Mongo(error)) if error.code().is_some() && !error.is_retryable() => {
                self.open.insert(format!("MongoDB refused to delete from {}", place.namespace.escaped()));
                self.advice.push(format!("{}: {error}", place.namespace.escaped()));
                Ok(())
            }
            Err(error @ WorkError::Archive(_)) => {
                let shown = place.namespace.escaped();
                self.open.insert(format!("{shown} is not erased, since its archive cannot be searched"));
                self.advice.push(format!("{shown}: {error}"));
                Ok(())
            }
            erased => erased,
        }
    }

    /// The archived versions of a live match share its fate, though they may match neither the person nor a hold.
    async fn tie_versions(
        &mut self,
        place: &SubjectPlace,
        live: &LiveErasure,
        lock: Option<&ArchiveLock<'_>>,
    ) -> Result<(), WorkError> {
        let (namespace, families) = (&place.namespace, LiveFamilies { mongo: self.mongo, links: &place.links });
        let Some(collection) = live.collections.get(namespace).filter(|one| one.kind != Kind::TimeSeries) else {
            return Ok(());
        };
        let [held, free] = families.held_and_free(namespace, place.query(), &live.permit).await?;
        self.held.extend((!held.is_empty()).then(|| (namespace.clone(), held)));
        let Some(lock) = lock.filter(|_| !free.is_empty() && !place.is_by_id()) else { return Ok(()) };
        let ids = matcher_of(doc! { "_id": { "$in": families.unique_ids(namespace, free, place.query()).await? } })?;
        let uuids = BTreeSet::from_iter(collection.uuid.map(|uuid| uuid.to_string()));
        let folders = self.request.folders(namespace).await?.iter().map(|one| one.only(uuids.clone())).collect_vec();
        if let Some(leads) = Erasure::leads_to(&folders, &ids, &place.matcher, self.tick).await? {
            // The erase reads the leads of all its folders together, and the lease is on this name.
            for folder in folders.iter().filter(|folder| folder.namespace == *namespace) {
                lock.fenced(folder.note_leads(&leads)).await?;
            }
        }
        Ok(())
    }

    async fn erase_matches(
        &mut self,
        place: &SubjectPlace,
        mut live: LiveErasure,
        lock: Option<&ArchiveLock<'_>>,
    ) -> Result<(), WorkError> {
        self.tie_versions(place, &live, lock).await?;
        let (mongo, namespace) = (self.mongo, &place.namespace);
        let Some(kind) = live.collections.get(namespace).map(|collection| collection.kind) else { return Ok(()) };
        let (families, mut spared) = (LiveFamilies { mongo, links: &place.links }, 0);
        if kind == Kind::TimeSeries {
            self.delete(&mut live, namespace, place.query()).await?;
        } else if place.links.is_empty() {
            self.delete_all(&mut live, &[families.find(namespace, place.query()).await?]).await?;
        }
        let tops =
            if place.links.is_empty() { Vec::new() } else { families.find(namespace, place.query()).await?.documents };
        for top in tops {
            (self.tick)();
            if families.is_held(namespace, &top, &live.permit).await? {
                spared += 1;
            } else if self.going.insert(key_of(namespace, &top)) || live.session.is_some() {
                // From the bottom up, so that after a crash the parents still lead to what is left.
                let (mut family, shared) = families.below(namespace, &top, Some(&mut self.going)).await?;
                family.insert(
                    0,
                    FoundDocuments { namespace: namespace.clone(), query: place.query(), documents: vec![top.clone()] },
                );
                self.shared.extend(shared);
                self.delete_all(&mut live, &family).await?;
                if live.session.is_some()
                    && !mongo.has_match(namespace, family[0].queries().remove(0), STEP_LIMIT).await?
                {
                    // Children that were added meanwhile.
                    let (late, _) = families.below(namespace, &top, Some(&mut self.going)).await?;
                    self.delete_all(&mut live, &late).await?;
                }
            }
        }
        let count = async |query: Document| mongo.count_matches(namespace, query, u64::MAX).await;
        let held = live.permit.held_in(namespace);
        if place.links.is_empty() && !held.is_empty() {
            spared = count(all_of([place.query(), doc! { "$or": held }])).await?;
        }
        let shown = namespace.escaped();
        if spared > 0 {
            self.open.insert(format!("{spared} live documents in {shown} are under a hold"));
            self.held.entry(namespace.clone()).or_default();
        }
        if live.session.is_some() && count(place.query()).await? > spared {
            self.open.insert(format!(
                "documents in {shown} were written meanwhile; stop what writes them, and run it again"
            ));
        }
        let keeps_images = |one: &&Collection| {
            one.options
                .get_document("changeStreamPreAndPostImages")
                .is_ok_and(|option| option.get_bool("enabled").unwrap_or(false))
        };
        for Collection { namespace, .. } in live.collections.values().filter(keeps_images) {
            self.receipt.remains.insert(format!(
                "the pre-images of {} stay in config.system.preimages until they expire",
                namespace.escaped()
            ));
        }
        Ok(())
    }

    /// The last comes first.
    async fn delete_all(&mut self, live: &mut LiveErasure, groups: &[FoundDocuments]) -> Result<(), WorkError> {
        for group in groups.iter().rev() {
            for query in group.queries() {
                self.delete(live, &group.namespace, query).await?;
            }
        }
        Ok(())
    }

    async fn delete(
        &mut self,
        live: &mut LiveErasure,
        namespace: &Namespace,
        query: Document,
    ) -> Result<(), WorkError> {
        let query = live.permit.query(namespace, query);
        let count = match &mut live.session {
            Some(session) => session.erase(live.collections.get(namespace).ok_or(DeleteError::Fenced)?, query).await?,
            None => self.mongo.count_matches(namespace, query, u64::MAX).await?,
        };
        self.receipt.count_in(namespace).live += count;
        if count > 0 { self.save().await } else { Ok(()) }
    }

    async fn erase_archived(&mut self, place: &SubjectPlace, trust: QueryTrust) -> Result<(), WorkError> {
        let (config, collection) = (self.request.config, &place.namespace);
        let (archives, subject, tick) = (&config.distinct_archives(), &place.matcher, self.tick);
        let is_held = self.held.contains_key(collection);
        let ids = self.held.get(collection).filter(|ids| !ids.is_empty());
        let ids = ids.map(|ids| matcher_of(doc! { "_id": { "$in": ids } })).transpose()?;
        let held_live = ids.map(|ids| HoldMatcher::new(HELD_LIVE, ids, None));
        let (mongo, held_live) = (self.mongo, held_live.as_ref());
        let request = EraseRequest { mongo, config, collection, archives, subject, held_live, trust, tick };
        let erased = match self.operator {
            Some(operator) => match self.erase_orphans(place, &request).await {
                // What is still live is held.
                Ok(true) => operator.erase(&request, is_held).await,
                Ok(false) => {
                    self.open.insert(format!(
                        "the archived copies of {} stay, since they have live children",
                        collection.escaped()
                    ));
                    return self.save().await;
                }
                Err(error) => Err(error),
            },
            None => request.preview().await,
        };
        let shown = collection.escaped();
        match erased {
            Ok(erased) => erased.into_iter().for_each(|erased| self.note(collection, &erased)),
            Err(
                error @ (WorkError::Archive(_) | WorkError::Refused(Refusal::StillLive(_) | Refusal::UnknownHolds(_))),
            ) => {
                self.open.insert(format!("the archived copies of {shown} are not erased"));
                self.advice.push(format!("{shown}: {error}"));
            }
            Err(error) => return Err(error),
        }
        self.save().await
    }

    /// Children that came after their parent was archived. Only its copies lead to them, so they go first. False if
    /// some are left.
    async fn erase_orphans(&mut self, place: &SubjectPlace, request: &EraseRequest<'_>) -> Result<bool, WorkError> {
        if place.links.down_from(&place.namespace).next().is_none() {
            return Ok(true);
        }
        let gone = |receipt: &SubjectReceipt| receipt.collections.iter().map(|count| count.live).sum::<u64>();
        let families = LiveFamilies { mongo: self.mongo, links: &place.links };
        loop {
            let (mut children, before) = (request.preview().await?.unwrap_or_default().children, gone(&self.receipt));
            children.retain(|child| child.live > 0);
            for child in &children {
                let ids = families.with_one_parent(&child.collection, &child.orphans).await?;
                if !ids.is_empty() {
                    self.erase_live(&place.of_members(&child.collection, &ids)?).await?;
                }
            }
            if gone(&self.receipt) == before {
                self.advice.extend(children.iter().map(|child| {
                    let ids = child.orphans.iter().take(IDS_NAMED).map(|(_, id)| id).join(", ");
                    format!("{} live children in {} are held or may have another parent; delete them, or take this person's out of their references, and run it again: _id {ids}", child.live, child.collection.escaped())
                }));
                return Ok(children.is_empty());
            }
        }
    }

    fn note(&mut self, collection: &Namespace, erased: &EraseOutcome) {
        self.receipt.count_in(collection).archived += erased.documents;
        self.open.extend(erased.remains().iter().map(|rest| format!("{}: {rest}", collection.escaped())));
        self.advice.extend(erased.problems.iter().map(ToString::to_string));
        self.advice.extend(erased.left.iter().map(|left| format!("`{}`: {}", left.archive, left.problem)));
        let advise = |name: &String| match name.as_str() {
            HELD_LIVE => format!("release the holds on {} once they have ended", collection.escaped()),
            name => format!("release the hold {name:?} once it has ended"),
        };
        self.advice.extend(erased.holds.iter().map(advise));
        for child in &erased.children {
            self.receipt.count_in(&child.collection).archived += child.documents;
            let shown = child.collection.escaped();
            let shared = format!("{} archived copies in {shown} stay, since other parents have them too", child.shared);
            self.receipt.remains.extend((child.shared > 0).then_some(shared));
            let is_left = child.live > 0 && self.operator.is_some();
            self.open.extend(is_left.then(|| {
                format!("{} children in {shown} are live without their parent; delete them there", child.live)
            }));
        }
    }

    async fn finish(mut self, topology: Topology) -> Result<SubjectErasure, WorkError> {
        let (finished, remains) = (self.open.is_empty(), &mut self.receipt.remains);
        remains.remove(INTERRUPTED);
        remains.append(&mut self.open);
        for (name, count) in self.shared.difference(&self.going).map(|(name, _)| name).counts() {
            remains.insert(format!(
                "{count} live documents in {} stay, since other parents have them too",
                name.escaped()
            ));
        }
        remains.extend(
            (topology != Topology::Standalone).then(|| OPLOG.to_owned()).into_iter().chain([BACKUPS.to_owned()]),
        );
        if finished && self.operator.is_some() {
            (self.receipt.finished_at, self.receipt.digest) = (Some(self.mongo.server().await?.now), None);
        }
        self.save().await?;
        let receipt = SubjectReceipt { digest: None, ..self.receipt };
        Ok(SubjectErasure { preview: self.operator.is_none(), finished, receipt, advice: self.advice })
    }
}
