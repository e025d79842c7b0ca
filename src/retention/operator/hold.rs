//! `hold add`, `hold list`, `hold dismiss` and `hold release`.

use crate::{
    model::{Filter, Namespace, Pattern},
    mongo::{
        Mongo,
        control::{ArchiveCheck, Hold, Identified},
    },
    policy::{Config, assign},
    retention::{
        base::{CollectionInfo, Operator, Refusal, WorkError},
        holds::{self, Exposure, Followed, HoldCopies, HoldCounter, Matches},
        ttl::{Braking, may_brake, parking_meanwhile, release_unexported},
    },
};

/// Past this many collections, stopping the deletes of all is quicker.
const MOST_REVOKED_SINGLY: usize = 10;

/// The hold is recorded, and retentiond deletes no match.
pub struct Placed {
    pub collections: Vec<Namespace>,
    pub braked: Vec<Namespace>,
    pub matches: Matches,
    /// What can remove a match all the same.
    pub exposures: Vec<(Namespace, Exposure)>,
    /// What else could not be done.
    pub failures: Vec<String>,
}

/// It only reads.
pub async fn list_holds(mongo: &Mongo, config: &Config) -> Result<Vec<(Hold, Matches)>, WorkError> {
    let control = mongo.control(&config.daemon.control_database);
    let followed = holds::trace(mongo, &control, config, control.holds().await?).await?;
    let mut listed = Vec::new();
    for hold in &followed.holds {
        listed.push((hold.clone(), HoldCounter { mongo, config, followed: &followed }.count(hold).await?));
    }
    Ok(listed)
}

/// Fails if an archive records a hold that the control database lacks.
pub async fn require_no_lost_holds(mongo: &Mongo, config: &Config) -> Result<(), WorkError> {
    let (control, copies) =
        (mongo.control(&config.daemon.control_database), HoldCopies::wherever_readable(config).await);
    let lost = copies.lost_names(&control, &control.holds().await?).await?;
    if lost.is_empty() { Ok(()) } else { Err(Refusal::LostHolds(lost).into()) }
}

impl Operator<'_> {
    pub fn new_hold(&self, name: &str, patterns: &[Pattern], condition: &Filter, allows_empty: bool) -> Hold {
        let mut hold = Hold::new(name.to_owned(), patterns.to_vec(), condition.canonical(), self.signature.clone());
        hold.allows_empty = allows_empty;
        hold
    }

    /// `None` if another hold has the name. Safe to repeat, which finishes an attempt that was cut off.
    pub async fn place_hold(&self, new: Hold) -> Result<Option<Placed>, WorkError> {
        let name = &new.name.clone();
        let others = self.control.holds().await?;
        let is_recorded = match others.iter().find(|other| other.name == *name) {
            Some(other) => other.key() == new.key(),
            None if !new.fits_beside(&others) => return Err(Refusal::TooManyHolds.into()),
            None => {
                self.record_on("hold-add", &new).await?;
                // With its collections from the start, so that a rename at this very moment cannot escape it.
                let traced = holds::trace(self.mongo, &self.control, self.config, vec![new.clone()]).await?;
                self.control.add_hold(traced.holds.last().unwrap_or(&new)).await?
            }
        };
        if !is_recorded {
            return Ok(None);
        }
        let following = holds::follow(self.mongo, &self.control, self.config);
        let followed = parking_meanwhile(self.mongo, self.config, &[new], following).await?;
        let hold = followed.holds.iter().find(|hold| hold.name == *name).ok_or(WorkError::Interrupted)?;
        self.enforce(hold, &followed).await.map(Some)
    }

    pub async fn record_on(&self, action: &str, hold: &Hold) -> Result<(), WorkError> {
        let namespace = hold.namespace();
        let place = if namespace.is_some() { String::new() } else { format!(" on {}", hold.collections().join(", ")) };
        let detail = format!("hold {:?}{place}", hold.name);
        Ok(self.control.record(action, namespace.as_ref(), detail, &self.signature).await?)
    }

    async fn enforce(&self, hold: &Hold, followed: &Followed) -> Result<Placed, WorkError> {
        let Self { mongo, config, control, .. } = self;
        let collections: Vec<Namespace> = followed.held_by(hold).map(|one| one.namespace.clone()).collect();
        let (mut braked, mut exposures, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        // Waiting for a delete or a prune can take long, and TTL does not wait.
        for namespace in collections.iter().filter(|namespace| may_brake(&assign(config, namespace))) {
            match Braking::new(mongo, config, namespace).engage_if_running("a hold is in force").await {
                Ok(is_braked) => braked.extend(is_braked.then(|| namespace.clone())),
                Err(error) => failures.push(format!("the TTL of {} could not be parked: {error}", namespace.escaped())),
            }
        }
        if collections.len() > MOST_REVOKED_SINGLY {
            control.revoke_fences(None).await?;
        } else {
            for namespace in &collections {
                control.revoke_fences(Some(namespace)).await?;
            }
            control.revoke_archive_fences().await?;
        }
        let uncopied = self.update_hold_copies().await;
        failures.extend(uncopied.iter().map(|cause| format!("the archive has no copy of it: {cause}")));
        for namespace in &collections {
            let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { continue };
            let found = holds::exposures(mongo, &info, &hold.filter()?, config.audit.query_timeout).await?;
            exposures.extend(found.into_iter().map(|exposure| (namespace.clone(), exposure)));
        }
        let matches = HoldCounter { mongo, config, followed }.count(hold).await?;
        let searched = ArchiveCheck { at: self.signature.at, has_match: matches.archived.count > 0 };
        control.note_archive_check(hold, searched).await?;
        Ok(Placed { collections, braked, matches, exposures, failures })
    }

    /// Returns why an archive that some policy writes to could not be brought up to date.
    async fn update_hold_copies(&self) -> Vec<String> {
        let mut failures = Vec::new();
        for archive in self.config.distinct_archives() {
            let updated = match HoldCopies::in_archive(archive).await {
                Ok(copies) => {
                    copies.bring_up_to_date(&self.control, &<_>::default()).await.map_err(|error| error.to_string())
                }
                Err(cause) => Err(cause),
            };
            let mut used = self.config.policies.iter().filter_map(|policy| policy.store());
            let is_used = used.any(|used| used.location == archive.location);
            failures.extend(updated.err().filter(|_| is_used));
        }
        failures
    }

    /// `None` if there is no such hold.
    pub async fn release_hold(&self, name: &str) -> Result<Option<Hold>, WorkError> {
        let followed = holds::follow(self.mongo, &self.control, self.config).await?;
        let Some(hold) = followed.holds.iter().find(|hold| hold.name == name) else { return Ok(None) };
        self.record_on("hold-release", hold).await?;
        self.control.release_hold(hold).await?;
        self.after_release(followed.held_by(hold).map(|one| &one.namespace).collect()).await;
        Ok(Some(hold.clone()))
    }

    /// Takes a collection out of a hold that covers it only in doubt. False if there is no such doubt.
    pub async fn dismiss_doubt(&self, name: &str, namespace: &Namespace) -> Result<bool, WorkError> {
        let followed = holds::follow(self.mongo, &self.control, self.config).await?;
        let Some(hold) = followed.holds.iter().find(|hold| hold.name == name) else { return Ok(false) };
        let uuid = self.mongo.describe(namespace).await?.and_then(|one| one.uuid).map(|uuid| uuid.to_string());
        // One that is gone may still have its archive held.
        let is_meant = |one: &Identified| uuid.as_ref().map_or(one.namespace == *namespace, |uuid| one.uuid == *uuid);
        let Some((_, doubt)) = hold.in_doubt().find(|(one, _)| is_meant(one)) else { return Ok(false) };
        let detail = format!("hold {name:?}, which covered it because {}", doubt.cause);
        self.control.record("hold-dismiss", Some(namespace), detail, &self.signature).await?;
        self.control.dismiss_doubt(hold, &doubt.uuid).await?;
        self.after_release(vec![namespace]).await;
        Ok(true)
    }

    /// A hold has ended for these, and a daemon does whatever fails here.
    async fn after_release(&self, collections: Vec<&Namespace>) {
        for cause in self.update_hold_copies().await {
            tracing::warn!(cause, "the hold's copy stays in the archive until the next cycle");
        }
        for namespace in collections {
            if let Err(error) = release_unexported(self.mongo, self.config, namespace).await {
                tracing::warn!(namespace = %namespace.escaped(), %error, "its TTL stays parked until the next cycle");
            }
        }
    }
}
