//! What an operator does to running retention: holds, the stop switch, and owning up to gaps.

use std::{env, time::Duration};

use super::{WorkError, subject::Subject, ttl::Braking};
use crate::{
    mongo::{
        Mongo,
        catalog::Ttl,
        control::{Control, Gap, Hold, Pause, Signature},
    },
    policy::{Config, Filter, Namespace, TimeField, TimeRange, all_of, assign},
};

/// A hold counts as safe from a parked TTL if that will not reach a match for this long.
const HOLD_FORESIGHT: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Operator<'a> {
    pub(super) mongo: &'a Mongo,
    pub(super) config: &'a Config,
    pub(super) control: Control,
    pub(super) cluster: String,
    pub(super) signature: Signature,
}

pub enum Placed {
    /// Nothing can remove a match.
    Safe {
        collection_exists: bool,
        is_braked: bool,
    },
    /// The hold is recorded, but these TTLs do not heed it.
    Exposed {
        ttls: Vec<Ttl>,
        /// False if one of them is beyond the brake: it cannot be parked, or a match is too old for that to help.
        can_brake: bool,
    },
    NameTaken,
}

/// The TTLs that can remove a match of `held`, going by the filters alone.
pub(super) fn exposing(ttls: Vec<Ttl>, held: &Filter) -> Vec<Ttl> {
    ttls.into_iter().filter(|ttl| !ttl.is_parked() && !Filter::are_disjoint(&ttl.filter, held.query())).collect()
}

/// Also asks the server, since an array or a collation can make a document match two filters that exclude each other
/// on paper. It may read the whole collection.
pub(super) async fn exposing_in_fact(
    mongo: &Mongo,
    namespace: &Namespace,
    ttls: Vec<Ttl>,
    held: &Filter,
) -> Result<Vec<Ttl>, WorkError> {
    let mut reaching = Vec::new();
    for ttl in ttls.into_iter().filter(|ttl| !ttl.is_parked()) {
        let both = all_of([ttl.filter.clone(), held.query().clone()]);
        if !Filter::are_disjoint(&ttl.filter, held.query()) || mongo.count_matches(namespace, both, 1).await? > 0 {
            reaching.push(ttl);
        }
    }
    Ok(reaching)
}

impl<'a> Operator<'a> {
    pub async fn sign_in(mongo: &'a Mongo, config: &'a Config, reason: &str) -> Result<Self, WorkError> {
        let control = mongo.control(&config.daemon.control_database);
        let user = ["SUDO_USER", "USER", "LOGNAME"]
            .into_iter()
            .find_map(|name| env::var(name).ok())
            .unwrap_or_else(|| "unknown".into());
        let signature =
            control.sign(&format!("{user}@{}", gethostname::gethostname().to_string_lossy()), reason).await?;
        Ok(Self { mongo, config, cluster: control.establish().await?, control, signature })
    }

    /// Safe to repeat with the same name and condition, which finishes an attempt that was cut off.
    pub async fn place_hold(&self, name: &str, namespace: &Namespace, held: &Filter) -> Result<Placed, WorkError> {
        let collection = self.mongo.describe(namespace).await?;
        let hold = Hold {
            name: name.to_owned(),
            namespace: namespace.clone(),
            collection_uuid: collection.as_ref().and_then(|collection| collection.uuid).map(|uuid| uuid.to_string()),
            condition: held.canonical(),
            signature: self.signature.clone(),
        };
        match self.control.holds().await?.into_iter().find(|other| other.name == name) {
            Some(other) if (&other.namespace, &other.condition) != (namespace, &hold.condition) => {
                return Ok(Placed::NameTaken);
            }
            Some(_) => {}
            None => {
                self.control.record("hold-add", Some(namespace), format!("hold {name:?}"), &self.signature).await?;
                if !self.control.add_hold(&hold).await? {
                    return Ok(Placed::NameTaken);
                }
            }
        }
        self.control.revoke_fences(Some(namespace)).await?;
        let is_braked =
            collection.is_some() && assign(self.config, namespace).policies.iter().any(|policy| policy.brake);
        if is_braked {
            Braking::new(self.mongo, self.config, namespace).engage("a hold is in force").await?;
        }
        // The collection's batches may lie under an earlier name. This can wait long, so the brake comes first.
        self.control.revoke_archive_fences().await?;
        let Some(subject) = Subject::observe(self.mongo, namespace).await? else {
            return Ok(Placed::Safe { collection_exists: false, is_braked });
        };
        let mut ttls = exposing_in_fact(self.mongo, namespace, subject.ttls(), held).await?;
        ttls.extend(self.parked_in_vain(&subject, held).await?);
        let can_brake = ttls.iter().all(|ttl| subject.can_change(ttl) && !ttl.is_parked());
        Ok(if ttls.is_empty() {
            Placed::Safe { collection_exists: true, is_braked }
        } else {
            Placed::Exposed { ttls, can_brake }
        })
    }

    /// A parked TTL still removes what is 68 years old.
    async fn parked_in_vain(&self, subject: &Subject, held: &Filter) -> Result<Vec<Ttl>, WorkError> {
        let mut reaching = Vec::new();
        for ttl in subject.ttls().into_iter().filter(Ttl::is_parked) {
            let reached = TimeRange::before(subject.server.now - ttl.after + HOLD_FORESIGHT);
            let query = all_of([TimeField::date(&ttl.field).within(reached), ttl.filter.clone(), held.query().clone()]);
            if self.mongo.has_match(subject.namespace(), query).await? {
                reaching.push(ttl);
            }
        }
        Ok(reaching)
    }

    /// `None` if there is no such hold.
    pub async fn release_hold(&self, name: &str) -> Result<Option<Hold>, WorkError> {
        let Some(hold) = self.control.holds().await?.into_iter().find(|hold| hold.name == name) else {
            return Ok(None);
        };
        self.control.record("hold-release", Some(&hold.namespace), format!("hold {name:?}"), &self.signature).await?;
        self.control.remove_hold(name).await?;
        Ok(Some(hold))
    }

    /// Returns once no delete is in flight.
    pub async fn pause(&self, namespace: Option<&Namespace>) -> Result<(), WorkError> {
        self.control.record("pause", namespace, String::new(), &self.signature).await?;
        self.control.add_pause(&Pause { namespace: namespace.cloned(), signature: self.signature.clone() }).await?;
        Ok(self.control.revoke_fences(namespace).await?)
    }

    /// Lifts the pause of exactly this scope, and returns the pauses that remain.
    pub async fn resume(&self, namespace: Option<&Namespace>) -> Result<Vec<Pause>, WorkError> {
        self.control.record("resume", namespace, String::new(), &self.signature).await?;
        self.control.remove_pause(namespace).await?;
        Ok(self.control.pauses().await?)
    }

    pub async fn acknowledge(&self, namespace: &Namespace) -> Result<Vec<Gap>, WorkError> {
        let mut gaps = self.control.gaps().await?;
        gaps.retain(|gap| gap.namespace == *namespace && !gap.is_acknowledged);
        if !gaps.is_empty() {
            let ranges: Vec<String> =
                gaps.iter().map(|gap| format!("gap from {} to {}", gap.range.from, gap.range.to)).collect();
            self.control.record("acknowledge", Some(namespace), ranges.join("; "), &self.signature).await?;
            self.control.acknowledge_gaps(namespace).await?;
        }
        Ok(gaps)
    }
}
