//! An erase of whole families: the children first, so that their parents still lead to them after a crash.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{
    EraseOutcome, EraseRequest,
    children::{ErasedCopies, FamilyErasure},
    eraser::Eraser,
    folders::Folders,
    outcome::ErasedChildren,
    rollups::RollupErasure,
};
use crate::{
    archive::{CollectionArchive, ErasureSource, HoldMatcher, VersioningProbe},
    model::{Links, Namespace},
    retention::{
        base::{Operator, Refusal, WorkError},
        holds::{self, HoldCopies},
        purge::{
            archive_lock::ArchiveLock,
            family_holds::{HeldFolder, kept_with_relatives},
            folder_holds::holds_among,
        },
    },
};

/// The folders that an erase reaches.
struct ErasedFamily {
    own: Folders,
    links: Links,
    /// From the top down.
    children: Vec<(Namespace, Folders)>,
}

impl ErasedFamily {
    /// `None` if nothing was ever archived of the collection.
    async fn find(eraser: &Eraser<'_>) -> Result<Option<Self>, WorkError> {
        let Some(own) = eraser.folders().await? else { return Ok(None) };
        let (mut links, mut children) = (Links::default(), Vec::new());
        for folder in &own.certain {
            links.0.extend(folder.archive.links().await?.0);
        }
        let tops: BTreeSet<&Namespace> = own.certain.iter().map(|folder| &folder.archive.namespace).collect();
        for child in links.top_down(tops.iter().copied()).into_iter().filter(|name| !tops.contains(name)) {
            let folders = eraser.for_children_in(&child).folders().await?;
            children.extend(folders.map(|folders| (child, folders)));
        }
        // Only a child's folder knows of a parent that another policy gave it later.
        for folder in children.iter().flat_map(|(_, folders)| &folders.certain) {
            links.0.extend(folder.archive.links().await?.0);
        }
        Ok(Some(Self { own, links, children }))
    }

    fn names(&self) -> BTreeSet<Namespace> {
        self.children.iter().map(|(_, folders)| folders).chain([&self.own]).flat_map(Folders::names).collect()
    }

    /// Those of every collection that a link names, above and beside too.
    fn all_folders(&self, eraser: &Eraser<'_>) -> Vec<CollectionArchive> {
        let names: BTreeSet<&Namespace> = self.links.iter().flat_map(|link| [&link.parent, &link.child]).collect();
        let stores = eraser.stores.iter();
        stores.flat_map(|store| names.iter().map(|name| store.archive(name))).collect()
    }

    /// The collection's own folders, where a hold on any relative counts too.
    async fn sources(&self, eraser: &Eraser<'_>) -> Result<Vec<ErasureSource<'_>>, WorkError> {
        let (EraseRequest { mongo, config, tick, .. }, control) = (eraser.request, &eraser.control);
        let (mut sources, mut folders) = (eraser.sources(&self.own).await?, Vec::new());
        let all = if self.links.is_empty() { Vec::new() } else { holds::as_followed(mongo, control, config).await? };
        for archive in self.all_folders(eraser).into_iter().filter(|_| !all.is_empty()) {
            let holds = holds_among(control, &archive, None, &HoldCopies::default(), all.clone()).await?;
            folders.push(HeldFolder { archive, holds });
        }
        let kept = kept_with_relatives(&self.links, &folders, tick).await?;
        for ErasureSource { archive, holds, .. } in &mut sources {
            let here = kept.get(&archive.namespace).into_iter().flatten();
            let derived = here.map(|(name, copies)| HoldMatcher::of_relatives(name, copies.clone())).collect_vec();
            holds.iter_mut().for_each(|holds| holds.extend(derived.iter().cloned()));
        }
        Ok(sources)
    }

    async fn children_going(
        &self,
        eraser: &Eraser<'_>,
        sources: &[ErasureSource<'_>],
    ) -> Result<BTreeMap<Namespace, ErasedCopies>, WorkError> {
        let (folders, tick) = (self.all_folders(eraser), eraser.request.tick);
        let mut family = FamilyErasure { links: &self.links, folders, erased: BTreeMap::new(), tick };
        if self.children.is_empty() {
            return Ok(family.erased);
        }
        for rewrite in eraser.plan(sources).await?.rewrites {
            let archive = sources[rewrite.source].archive;
            let places = rewrite.positions.iter().map(|position| (archive.name().to_owned(), rewrite.name, *position));
            family.erased.entry(archive.namespace.clone()).or_default().going.extend(places);
        }
        for (child, _) in &self.children {
            family.add_children_in(child).await?;
        }
        Ok(family.erased)
    }

    /// With a `lock` it erases, and otherwise only counts. It stops below a parent that must still lead to a child.
    async fn erase_children(
        &self,
        eraser: &Eraser<'_>,
        sources: &[ErasureSource<'_>],
        lock: Option<&ArchiveLock<'_>>,
        force: bool,
        erased: &mut EraseOutcome,
    ) -> Result<bool, WorkError> {
        let (mut going, mut live) = (self.children_going(eraser, sources).await?, BTreeMap::new());
        for (child, copies) in &going {
            live.insert(child.clone(), copies.orphans(eraser.request.mongo, &self.links).await?);
        }
        // The daemon may be about to archive them, and no parent would lead to those copies.
        let waiting = live.values().map(Vec::len).sum::<usize>() as u64;
        if waiting > 0 && !force && eraser.control.has_intents_under(eraser.request.collection).await? {
            return Err(Refusal::StillLive(waiting).into());
        }
        for (child, folders) in self.children.iter().rev() {
            let (eraser, copies) = (eraser.for_children_in(child), going.remove(child).unwrap_or_default());
            let probe = if lock.is_some() { VersioningProbe::Write } else { VersioningProbe::Skip };
            let (mut own, mut sources) = (eraser.survey(folders, probe).await?, eraser.sources(folders).await?);
            for source in sources.iter_mut().filter(|source| source.archive.namespace == *child) {
                let here = copies.going.iter().filter(|(archive, ..)| archive == source.archive.name());
                source.children = here.map(|(_, batch, position)| (*batch, *position)).collect();
            }
            if let Some(source) = sources.first().filter(|_| copies.unclear > 0) {
                let problem = format!(
                    "{} copies stay that a collation may tie to an erased parent or to another; erase them by a --where of their own",
                    copies.unclear
                );
                own.leave(source.archive, problem);
            }
            match lock {
                Some(lock) => eraser.carry_out(lock, folders, &sources, &mut own).await?,
                None => own.add(&sources, eraser.plan(&sources).await?),
            }
            let (is_searched, EraseOutcome { documents, batches, .. }) = (own.problems.is_empty(), &own);
            let (collection, shared, orphans) = (child.clone(), copies.shared, live.remove(child).unwrap_or_default());
            let (documents, batches, live) = (*documents, *batches, orphans.len() as u64);
            erased.children.insert(0, ErasedChildren { collection, documents, batches, shared, live, orphans });
            erased.add_remains_of(own);
            if !is_searched {
                let problem = format!(
                    "its copies stay, since only they lead to children in {} that could not be read; repair those batches or write them off, and run this erase again",
                    child.escaped()
                );
                self.own.certain.first().inspect(|folder| erased.leave(&folder.archive, problem));
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl EraseRequest<'_> {
    /// What [`Operator::erase`] would do. It only reads.
    pub async fn preview(&self) -> Result<Option<EraseOutcome>, WorkError> {
        let eraser = Eraser::open(self).await?;
        let Some(family) = ErasedFamily::find(&eraser).await? else { return Ok(None) };
        eraser.refuse_mistakes(&family.own).await?;
        let mut erased = eraser.survey(&family.own, VersioningProbe::Skip).await?;
        let sources = family.sources(&eraser).await?;
        if family.erase_children(&eraser, &sources, None, true, &mut erased).await? {
            erased.rollups.extend(RollupErasure::plan(self, &sources).await?.into_iter().map(|rollup| rollup.report));
            erased.add(&sources, eraser.plan(&sources).await?);
        }
        Ok(Some(erased))
    }
}

impl Operator<'_> {
    /// `None` if nothing was ever archived of the collection. `force` goes ahead though matches are live.
    pub async fn erase(&self, request: &EraseRequest<'_>, force: bool) -> Result<Option<EraseOutcome>, WorkError> {
        let eraser = Eraser::open(request).await?;
        let Some(family) = ErasedFamily::find(&eraser).await? else { return Ok(None) };
        eraser.refuse_mistakes(&family.own).await?;
        let names = family.names();
        ArchiveLock::with(self, &names, async |lock| {
            // A daemon may have begun a folder while this waited for the leases.
            let family = ErasedFamily::find(&eraser).await?.filter(|now| now.names().is_subset(&names));
            let family = family.ok_or(Refusal::Renamed)?;
            let mut erased = eraser.survey(&family.own, VersioningProbe::Write).await?;
            if erased.live > 0 && !force {
                return Err(Refusal::StillLive(erased.live).into());
            }
            let sources = family.sources(&eraser).await?;
            if family.erase_children(&eraser, &sources, Some(lock), force, &mut erased).await? {
                for rollup in RollupErasure::plan(request, &sources).await? {
                    erased.rollups.push(rollup.carry_out(lock).await?);
                }
                eraser.carry_out(lock, &family.own, &sources, &mut erased).await?;
            } else {
                eraser.conclude(lock, &family.own, &sources, &erased).await?;
            }
            Ok(Some(erased))
        })
        .await
    }
}
