//! What an operator does to running retention: holds, the stop switch, and owning up to gaps.

use std::env;

use super::{WorkError, ttl::Braking};
use crate::{
    mongo::{
        Mongo,
        catalog::Ttl,
        control::{Control, Gap, Hold, Pause, Signature},
    },
    policy::{Config, Filter, Namespace, assign},
};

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
    Exposed(Vec<Ttl>),
    NameTaken,
}

/// The TTLs that can remove a match of `held`.
pub(super) fn exposing(ttls: Vec<Ttl>, held: &Filter) -> Vec<Ttl> {
    ttls.into_iter().filter(|ttl| !ttl.is_parked() && !Filter::queries_exclude(&ttl.filter, held.query())).collect()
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
        let exposed = exposing(self.ttls(namespace).await?, held);
        Ok(if exposed.is_empty() {
            Placed::Safe { collection_exists: collection.is_some(), is_braked }
        } else {
            Placed::Exposed(exposed)
        })
    }

    async fn ttls(&self, namespace: &Namespace) -> Result<Vec<Ttl>, WorkError> {
        Ok(super::subject::Subject::observe(self.mongo, namespace)
            .await?
            .map(|subject| subject.ttls())
            .unwrap_or_default())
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
