//! The part of `subject erase` that deletes from MongoDB.

use std::collections::BTreeMap;

use bson::{Bson, Document, RawDocumentBuf, Uuid, doc};
use itertools::Itertools;

use super::{
    eraser::SubjectEraser,
    live::{FoundDocuments, LiveFamilies, key_of},
    request::{SubjectPlace, matcher_of},
};
use crate::{
    archive::{Erasure, ErasureSource, GoingDocuments, Lead, Scheme},
    model::{Namespace, TimeField, all_of},
    mongo::{
        catalog::{Collection, Kind},
        control::STEP_LIMIT,
        delete::{DeleteError, Deleter, FencedSession},
    },
    policy::assign,
    retention::{
        base::{CollectionInfo, WorkError},
        holds::{self, HoldCopies},
        permit::{ErasurePermit, HoldsAndPauses, decide_erasure},
        purge::{ArchiveLock, CopyFolders, EraseRequest, QueryTrust},
    },
};

/// The fence of the lease itself is the first.
const FENCE: usize = 1;

/// The means to delete from one place and its family.
pub struct LiveErasure {
    permit: ErasurePermit,
    /// `None` for a preview.
    session: Option<FencedSession>,
    collections: BTreeMap<Namespace, Collection>,
}

fn unsearched(namespace: &Namespace) -> String {
    format!("{} is not erased, since its archive cannot be searched", namespace.escaped())
}

impl SubjectEraser<'_> {
    pub async fn permit(&self, place: &SubjectPlace) -> Result<LiveErasure, WorkError> {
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

    async fn copy_folders(&self, place: &SubjectPlace) -> Result<CopyFolders, WorkError> {
        let (mongo, tick, config) = (self.mongo, self.tick, self.request.config);
        let (collection, subject, archives) = (&place.namespace, &place.matcher, &config.distinct_archives());
        let (held_live, leads, trust) = (None, &[], QueryTrust::Checked);
        EraseRequest { mongo, config, collection, archives, subject, held_live, leads, trust, tick }
            .copy_folders()
            .await
    }

    async fn erase_under_lock(&mut self, place: &SubjectPlace) -> Result<(), WorkError> {
        let folders = if place.is_by_id() { CopyFolders::default() } else { self.copy_folders(place).await? };
        let Some(operator) = self.operator else {
            return self.erase_matches(place, &folders, self.permit(place).await?, None).await;
        };
        let mut names = place.members();
        names.extend(folders.reached.iter().map(|folder| folder.namespace.clone()));
        let work = async |lock: &ArchiveLock<'_>| {
            let (lease, members) = (&lock.lease_on(&place.namespace)?.lease, Vec::from_iter(place.members()));
            // The fence first, and only then the holds and pauses.
            let session = Some(Deleter::fenced(&self.control, lease, &members, FENCE).await?);
            lock.confirm().await?;
            // A daemon may have begun a folder while this waited for the leases.
            let folders = if place.is_by_id() { folders } else { self.copy_folders(place).await? };
            self.erase_matches(place, &folders, LiveErasure { session, ..self.permit(place).await? }, Some(lock)).await
        };
        ArchiveLock::with(operator, &names, work).await
    }

    pub async fn erase_live(&mut self, place: &SubjectPlace) -> Result<(), WorkError> {
        let erased = self.erase_under_lock(place).await;
        self.save().await?;
        match erased {
            // The other collections need not wait for one that the server refuses.
            Err(WorkError::Mongo(error)) if error.code().is_some() && !error.is_retryable() => {
                self.open.insert(format!("MongoDB refused to delete from {}", place.namespace.escaped()));
                self.advice.push(format!("{}: {error}", place.namespace.escaped()));
                Ok(())
            }
            Err(error @ WorkError::Archive(_)) => {
                self.open.insert(unsearched(&place.namespace));
                self.advice.push(format!("{}: {error}", place.namespace.escaped()));
                Ok(())
            }
            erased => erased,
        }
    }

    /// The archived versions of a live match share its fate, though they may match neither the person nor a hold.
    /// False if the matches must stay, since only they lead to versions that may lie out of reach.
    async fn tie_versions(
        &mut self,
        place: &SubjectPlace,
        folders: &CopyFolders,
        live: &LiveErasure,
        lock: Option<&ArchiveLock<'_>>,
    ) -> Result<bool, WorkError> {
        let (namespace, families) = (&place.namespace, LiveFamilies { mongo: self.mongo, links: &place.links });
        if live.collections.get(namespace).is_none_or(|one| one.kind == Kind::TimeSeries) {
            return Ok(true);
        }
        let [held, free] = families.held_and_free(namespace, place.query(), &live.permit).await?;
        if !held.is_empty() {
            self.held.entry(namespace.clone()).or_default().extend(held);
        }
        if free.is_empty() || folders.reached.is_empty() || !folders.missed.is_empty() {
            self.advice.extend(folders.missed.iter().map(|left| format!("`{}`: {}", left.archive, left.problem)));
            return Ok(free.is_empty() || folders.missed.is_empty());
        }
        let ids = families.unique_ids(namespace, free, place.query()).await?;
        let Some((uuid, going)) = self.going_documents(namespace, &ids).await? else { return Ok(true) };
        let is_partial_at = if folders.has_unlisted_mirror { Some(self.mongo.server().await?.now) } else { None };
        let folders = folders.reached.iter().map(|one| one.only([uuid.to_string()].into())).collect_vec();
        let source = |archive| ErasureSource { is_partial_at, ..ErasureSource::new(archive, None) };
        let Some(leads) =
            Erasure::leads_to(&folders.iter().map(source).collect_vec(), &going, &place.matcher, self.tick).await?
        else {
            return Ok(true);
        };
        let Some(lock) = lock else {
            self.leads.insert(namespace.clone(), leads.copies);
            return Ok(true);
        };
        for folder in &folders {
            lock.lease_of(folder)?;
            lock.fenced(folder.note_leads(&leads)).await?;
        }
        Ok(true)
    }

    /// With the collection's UUID. `None` if that is gone.
    async fn going_documents(
        &self,
        namespace: &Namespace,
        ids: &[Bson],
    ) -> Result<Option<(Uuid, GoingDocuments)>, WorkError> {
        let Some(info) = CollectionInfo::observe(self.mongo, namespace).await? else { return Ok(None) };
        let policies = assign(self.request.config, namespace).policies;
        let time = policies.iter().find_map(|policy| policy.time(None)).unwrap_or_else(|| TimeField::date("_id"));
        let paths = info.shard_key.iter().chain([&time.path]).cloned().collect_vec();
        let scheme = Scheme { shard_key: info.shard_key, ..Scheme::new(info.uuid, time) };
        let (query, mut leads) = (doc! { "_id": { "$in": ids } }, Vec::new());
        let add = &mut |one: RawDocumentBuf| leads.push(Lead::from_live(&scheme, &one, info.server.now));
        self.mongo.each_match(namespace, query.clone(), Some(&paths), add).await?;
        Ok(Some((info.uuid, GoingDocuments { leads, matcher: matcher_of(query)? })))
    }

    async fn erase_matches(
        &mut self,
        place: &SubjectPlace,
        folders: &CopyFolders,
        mut live: LiveErasure,
        lock: Option<&ArchiveLock<'_>>,
    ) -> Result<(), WorkError> {
        if !self.tie_versions(place, folders, &live, lock).await? {
            self.open.insert(unsearched(&place.namespace));
            return Ok(());
        }
        let (mongo, namespace) = (self.mongo, &place.namespace);
        let Some(kind) = live.collections.get(namespace).map(|collection| collection.kind) else { return Ok(()) };
        let (families, mut spared) = (LiveFamilies { mongo, links: &place.links }, 0);
        if kind == Kind::TimeSeries {
            self.delete(&mut live, namespace, place.query()).await?;
        } else if place.links.is_empty() {
            self.delete_all(&mut live, &[families.find(namespace, place.query()).await?]).await?;
        } else {
            spared = self.erase_families(place, &mut live).await?;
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
        for Collection { namespace, .. } in live.collections.values().filter(|one| one.keeps_pre_images()) {
            self.receipt.remains.insert(format!(
                "the pre-images of {} stay in config.system.preimages until they expire",
                namespace.escaped()
            ));
        }
        Ok(())
    }

    /// Gives how many are held. It asks for each anew, since the archive may have taken long to search.
    async fn erase_families(&mut self, place: &SubjectPlace, live: &mut LiveErasure) -> Result<u64, WorkError> {
        let (mongo, namespace) = (self.mongo, &place.namespace);
        let (families, mut spared) = (LiveFamilies { mongo, links: &place.links }, 0);
        for top in families.find(namespace, place.query()).await?.documents {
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
                self.delete_all(live, &family).await?;
                if live.session.is_some()
                    && !mongo.has_match(namespace, family[0].queries().remove(0), STEP_LIMIT).await?
                {
                    // Children that were added meanwhile.
                    let (late, _) = families.below(namespace, &top, Some(&mut self.going)).await?;
                    self.delete_all(live, &late).await?;
                }
            }
        }
        Ok(spared)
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
}
