//! `pause`, `resume` and `acknowledge`.

use itertools::Itertools;

use crate::{
    model::Namespace,
    mongo::control::{Gap, Pause},
    retention::base::{Operator, WorkError},
};

impl Operator<'_> {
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
            let ranges = gaps.iter().map(|gap| format!("gap from {} to {}", gap.range.from, gap.range.to)).join("; ");
            self.control.record("acknowledge", Some(namespace), ranges, &self.signature).await?;
            self.control.acknowledge_gaps(namespace).await?;
        }
        Ok(gaps)
    }
}
