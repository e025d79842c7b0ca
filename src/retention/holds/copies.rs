//! Compares the holds in the control database with their copies in the archives.
//!
//! A hold is written to the control database first, and a release before its hold is removed. So whoever lists the
//! copies, then reads the holds and then the releases, finds each copy accounted for unless it was lost.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use futures::future::join_all;

use crate::{
    archive::{ArchiveError, HoldCopy, Store},
    mongo::control::{Control, Hold, KnownHolds, Release, RenameCheck},
    policy::{ArchiveConfig, Config},
    retention::base::{Refusal, WorkError},
};

/// For a command or a check that must not hang on a store that it can do without.
const PATIENCE: Duration = Duration::from_secs(15);

/// A failure that comes sooner than this costs nothing to repeat.
const SLOW: Duration = Duration::from_secs(1);
const SILENCE_REMEMBERED: Duration = Duration::from_secs(300);

/// When each archive, by its place, last kept us waiting in vain.
#[derive(Default)]
pub struct SilentArchives(Mutex<HashMap<String, Instant>>);

impl SilentArchives {
    fn times(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn contains(&self, archive: &ArchiveConfig) -> bool {
        self.times().get(&archive.location.to_string()).is_some_and(|at| at.elapsed() < SILENCE_REMEMBERED)
    }

    async fn ask(&self, archive: &ArchiveConfig) -> Result<HoldCopies, String> {
        let (place, asked) = (archive.location.to_string(), Instant::now());
        let answer = HoldCopies::in_archive(archive).await;
        if answer.is_err() && asked.elapsed() >= SLOW {
            self.times().insert(place, Instant::now());
        } else {
            self.times().remove(&place);
        }
        answer
    }
}

#[derive(Clone, Default)]
pub struct HoldCopies {
    listed: Vec<(Store, Vec<HoldCopy>)>,
    /// Why an archive could not be listed, if none could.
    unreadable: Option<String>,
}

/// The hold, or else why its copy cannot be read.
pub type LostHold = Result<Hold, String>;

fn copy_of(hold: &Hold) -> HoldCopy {
    HoldCopy { key: hold.key(), placed_at: hold.signature.at, revision: hold.followed.len() + hold.amendments }
}

fn is_released(copy: &HoldCopy, releases: &[Release]) -> bool {
    releases.iter().any(|release| release.key == copy.key && release.placed_at >= copy.placed_at)
}

impl HoldCopies {
    pub async fn in_store(store: &Store) -> Result<Self, ArchiveError> {
        Ok(Self { listed: vec![(store.clone(), store.hold_copies().await?)], unreadable: None })
    }

    pub async fn in_archive(archive: &ArchiveConfig) -> Result<Self, String> {
        let listing = async { Self::in_store(&Store::open(archive).await?).await };
        match tokio::time::timeout(PATIENCE, listing).await {
            Ok(listed) => listed.map_err(|error| error.to_string()),
            Err(_) => Err(format!("the archive `{}` did not answer within {}s", archive.name, PATIENCE.as_secs())),
        }
    }

    /// For work that has no archive of its own. Each archive records every hold, so one that answers is enough.
    pub async fn wherever_readable(config: &Config) -> Self {
        Self::among(config.distinct_archives(), &SilentArchives::default()).await
    }

    /// The same for work that repeats. It waits for an archive that was silent just now only if no other answers.
    pub async fn without_waiting_again(config: &Config, silent: &SilentArchives) -> Self {
        let (doubtful, others): (Vec<_>, Vec<_>) =
            config.distinct_archives().into_iter().partition(|archive| silent.contains(archive));
        let copies = Self::among(others, silent).await;
        if copies.listed.is_empty() && !doubtful.is_empty() { Self::among(doubtful, silent).await } else { copies }
    }

    /// Asks each of `archives`, and brings `silent` up to date.
    pub async fn among(archives: Vec<&ArchiveConfig>, silent: &SilentArchives) -> Self {
        let answers = join_all(archives.into_iter().map(|archive| silent.ask(archive))).await;
        let cause = answers.iter().find_map(|answer| answer.as_ref().err()).cloned();
        let listed: Vec<_> = answers.into_iter().flatten().flat_map(|copies| copies.listed).collect();
        Self { unreadable: cause.filter(|_| listed.is_empty()), listed }
    }

    /// `holds` are all that are in force.
    pub async fn lost(&self, control: &Control, holds: &[Hold]) -> Result<Vec<LostHold>, WorkError> {
        let mut in_force: HashSet<String> = holds.iter().filter(|_| !self.is_empty()).map(Hold::key).collect();
        let mut unknown: Vec<_> = self.each().filter(|(_, copy)| !in_force.contains(&copy.key)).collect();
        if !unknown.is_empty() {
            let releases = control.releases().await?;
            unknown.retain(|(_, copy)| !is_released(copy, &releases));
        }
        unknown.sort_by_key(|(_, copy)| Reverse((copy.placed_at, copy.revision)));
        let mut lost = Vec::new();
        for (store, copy) in unknown {
            match store.read_hold::<Hold>(copy).await {
                Ok(_) if in_force.contains(&copy.key) => {}
                Ok(hold) => {
                    in_force.insert(copy.key.clone());
                    lost.push(Ok(hold));
                }
                Err(ArchiveError::Damaged(damage)) => lost.push(Err(format!("{damage}, in `{}`", store.name()))),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(lost)
    }

    /// For those who remove data: it fails where no archive could tell.
    pub async fn lost_names(&self, control: &Control, holds: &[Hold]) -> Result<Vec<String>, WorkError> {
        if let Some(cause) = &self.unreadable {
            return Err(Refusal::HoldsUnchecked(cause.clone()).into());
        }
        let name = |lost: LostHold| lost.map_or_else(|damage| damage, |hold| format!("{:?}", hold.name));
        Ok(self.lost(control, holds).await?.into_iter().map(name).collect())
    }

    /// Writes the copies that are missing, and removes those that are outdated or released.
    pub async fn bring_up_to_date(&self, control: &Control, known: &KnownHolds) -> Result<(), WorkError> {
        let holds = if self.listed.is_empty() { <_>::default() } else { known.get(control).await? };
        let wanted: Vec<HoldCopy> = holds.iter().map(copy_of).collect();
        for (store, copies) in &self.listed {
            let copies: HashSet<&HoldCopy> = copies.iter().collect();
            for (hold, copy) in holds.iter().zip(&wanted).filter(|(_, copy)| !copies.contains(copy)) {
                let (census, mut whole) = (control.census(hold).await?, hold.clone());
                whole.rename_check = whole.rename_check.map(|check| RenameCheck { census, ..check });
                store.write_hold(copy, &whole).await?;
            }
        }
        let wanted: HashSet<HoldCopy> = wanted.into_iter().collect();
        let spare: Vec<_> = self.each().filter(|(_, copy)| !wanted.contains(copy)).collect();
        let releases = if spare.is_empty() { Vec::new() } else { control.releases().await? };
        let is_outdated =
            |copy: &HoldCopy| wanted.iter().any(|new| new.key == copy.key && new.revision > copy.revision);
        for (store, copy) in spare.into_iter().filter(|(_, copy)| is_released(copy, &releases) || is_outdated(copy)) {
            store.remove_hold(copy).await?;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.each().next().is_none()
    }

    fn each(&self) -> impl Iterator<Item = (&Store, &HoldCopy)> {
        self.listed.iter().flat_map(|(store, copies)| copies.iter().map(move |copy| (store, copy)))
    }
}
