//! `archive copy` and `archive protect`, for every collection of an archive.

use super::{archive_lock::ArchiveLock, folder_holds::holds_on, prune::is_covered};
use crate::{
    archive::{ArchiveError, CollectionArchive, Copied, Damage, HoldMatcher, Mirror, OtherArchive, Store, Unprotected},
    model::{Matcher, Moment},
    mongo::{
        MongoError,
        control::{Control, Hold},
    },
    policy::{ArchiveConfig, Config},
    retention::{
        base::{Operator, WorkError},
        holds::keep_in,
    },
};

pub struct ArchiveCopy<'a> {
    pub config: &'a Config,
    /// `None` if MongoDB cannot be reached.
    pub control: Option<Control>,
    pub from: &'a ArchiveConfig,
    pub into: &'a ArchiveConfig,
    pub tick: &'a dyn Fn(),
}

/// The holds that reach a folder, each with its time. Any on a relative counts for all of the folder.
async fn holds_reaching(holds: &[Hold], folder: &CollectionArchive) -> Result<Vec<(Moment, HoldMatcher)>, WorkError> {
    let (links, mut reaching) = (if holds.is_empty() { <_>::default() } else { folder.links().await? }, Vec::new());
    for hold in holds {
        let relatives = links.iter().flat_map(|link| [&link.parent, &link.child]);
        let matcher = match relatives.filter(|name| **name != folder.namespace).any(|name| hold.concerns(name)) {
            true => {
                let all = Matcher::of(bson::doc! {}).map_err(|error| MongoError::Reply(error.to_string()))?;
                Some(HoldMatcher::new(&hold.name, all, None))
            }
            false => keep_in(hold, &folder.namespace, None)?,
        };
        reaching.extend(matcher.map(|matcher| (hold.signature.at, matcher)));
    }
    Ok(reaching)
}

impl ArchiveCopy<'_> {
    /// Adds to `report` as it goes. False if the archive has no collection.
    pub async fn run(&self, report: &mut Copied) -> Result<bool, WorkError> {
        let (from, into) = (Store::open(self.from).await?, Store::open(self.into).await?);
        into.public_key()?;
        from.copy_holds_to(&into).await?;
        let folders = from.archives().await?;
        for source in &folders {
            let (copy, mut holds) = (into.archive(&source.namespace), Vec::new());
            for hold in from.hold_copies().await? {
                holds.push(from.read_hold(&hold).await?);
            }
            self.record(source).await?;
            let (holds, is_in_use) = (holds_reaching(&holds, source).await?, is_covered(self.config, &copy));
            Mirror { source: source.clone(), copy, holds, is_in_use, tick: self.tick }.run(report).await?;
        }
        Ok(!folders.is_empty())
    }

    /// So that an erase knows of the copy, whatever its policy file says.
    async fn record(&self, source: &CollectionArchive) -> Result<(), WorkError> {
        let owner = match source.owner().await {
            Ok(None) | Err(ArchiveError::Damaged(_)) => None,
            owner => owner?,
        };
        let (Some(owner), url) = (owner, self.into.location.to_string()) else { return Ok(()) };
        if let Some(control) = &self.control
            && control.identity().await.is_ok_and(|identity| identity == Some(owner.control_id.clone()))
        {
            let known = control.used_archives(Some(&source.namespace)).await?;
            if known.iter().any(|used| used.place.url == url)
                || control.note_export(&source.namespace, &url, &owner.archive_id).await.is_ok()
            {
                return Ok(());
            }
        }
        Ok(source.note_other_archives(&[OtherArchive { url, archive_id: owner.archive_id }]).await?)
    }
}

/// Without a lock it only counts.
async fn protect_folder(
    archive: &CollectionArchive,
    lock: Option<&ArchiveLock<'_>>,
    report: &mut Unprotected,
    tick: &dyn Fn(),
) -> Result<(), WorkError> {
    let (batches, files) = archive.protectable().await?;
    // The owner file is among them, so from here on a daemon without the key writes nothing.
    for path in files {
        let work = async { archive.protect_file(&path, lock.is_some(), report).await.map(drop) };
        match lock {
            Some(lock) => lock.fenced(work).await?,
            None => work.await?,
        }
    }
    for name in batches {
        tick();
        match lock {
            Some(lock) => lock.fenced(archive.protect_batch(&name, true, report)).await?,
            None => archive.protect_batch(&name, false, report).await?,
        }
    }
    Ok(())
}

/// What [`Operator::protect`] would do. It only reads.
pub async fn unprotected(store: &Store, tick: &dyn Fn()) -> Result<Unprotected, WorkError> {
    let mut report = Unprotected::default();
    for archive in store.archives().await? {
        protect_folder(&archive, None, &mut report, tick).await?;
    }
    Ok(report)
}

impl Operator<'_> {
    pub async fn protect(&self, store: &Store, tick: &dyn Fn()) -> Result<Unprotected, WorkError> {
        let mut report = Unprotected::default();
        self.control.record("protect", None, format!("the archive `{}`", store.name()), &self.signature).await?;
        store.protect_holds().await?;
        for archive in store.archives().await? {
            let work = async |lock: &ArchiveLock<'_>| {
                let holds = holds_on(&self.control, &archive, None).await?;
                // What an interrupted export or erase has left is in plain text too, and so are a bucket's old versions.
                lock.tidy(&archive).await?;
                protect_folder(&archive, Some(lock), &mut report, tick).await?;
                let lingering = lock.purge(&archive, &holds).await?.lingering.into_iter();
                let path = archive.namespace.to_string();
                report.problems.extend(lingering.map(|one| Damage { path: path.clone(), problem: one.problem }));
                Ok(())
            };
            ArchiveLock::with(self, &[archive.namespace.clone()].into(), work).await?;
        }
        Ok(report)
    }
}
