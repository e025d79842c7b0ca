//! What an operator does to running retention: the stop switch, and owning up to gaps.

use std::env;

use crate::{
    model::Namespace,
    mongo::{
        Mongo, MongoError,
        control::{Control, Gap, Pause, Signature},
    },
    policy::Config,
    retention::base::WorkError,
};

pub struct Operator<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    pub control: Control,
    pub cluster: String,
    pub signature: Signature,
}

pub async fn sign(control: &Control, reason: &str) -> Result<Signature, MongoError> {
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| env::var(name).ok())
        .unwrap_or_else(|| "unknown".into());
    control.sign(&format!("{user}@{}", gethostname::gethostname().to_string_lossy()), reason).await
}

impl<'a> Operator<'a> {
    pub async fn sign_in(mongo: &'a Mongo, config: &'a Config, reason: &str) -> Result<Self, WorkError> {
        let control = mongo.control(&config.daemon.control_database);
        let signature = sign(&control, reason).await?;
        Ok(Self { mongo, config, cluster: control.establish().await?, control, signature })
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
