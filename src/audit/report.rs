//! What an audit hands back.

use std::{collections::BTreeMap, time::Duration};

use serde::{Serialize, Serializer};

use super::{Finding, Savings, Unestimated};
use crate::{
    model::{Moment, Namespace, TimeField, TimeRange},
    mongo::read::observe::{Count, Monitor, Shard, Storage},
    policy::Waiver,
};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// By the server's clock.
    pub observed_at: Moment,
    /// Those with a policy or a TTL, by name.
    pub collections: Vec<CollectionReport>,
    /// Worst first.
    pub findings: Vec<Finding>,
    pub waived: Vec<Waived>,
    /// Collections with neither, largest first.
    pub uncovered: Vec<Uncovered>,
    /// Of the largest collections. The daemon leaves them out.
    pub savings: Vec<Savings>,
    /// Those of the largest that have no estimate.
    pub unestimated: Vec<Unestimated>,
    #[serde(skip)]
    pub monitor: Option<Monitor>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<ShardReport>,
}

/// What is `None` is unknown.
#[derive(Clone, Debug, Serialize)]
pub struct ShardReport {
    pub name: String,
    #[serde(rename = "monitor_enabled", serialize_with = "is_enabled")]
    pub monitor: Option<Monitor>,
    #[serde(rename = "replication_lag_seconds", serialize_with = "whole_seconds")]
    pub lag: Option<Duration>,
}

impl From<&Shard> for ShardReport {
    fn from(shard: &Shard) -> Self {
        Self { name: shard.name.clone(), monitor: shard.monitor.clone().ok(), lag: shard.lag.clone().ok() }
    }
}

fn is_enabled<S: Serializer>(monitor: &Option<Monitor>, serializer: S) -> Result<S::Ok, S::Error> {
    monitor.map(|monitor| monitor.is_enabled).serialize(serializer)
}

#[derive(Clone, Debug, Serialize)]
pub struct Waived {
    #[serde(flatten)]
    pub finding: Finding,
    pub reason: String,
    pub until: Moment,
}

#[derive(Clone, Debug, Serialize)]
pub struct Uncovered {
    pub namespace: Namespace,
    pub storage: Option<Storage>,
}

impl Report {
    /// Of each collection that has any.
    pub fn worst_findings(&self) -> BTreeMap<&Namespace, &Finding> {
        // Findings are sorted worst first, and in a map the last entry wins.
        self.findings.iter().rev().filter_map(|finding| Some((finding.namespace.as_ref()?, finding))).collect()
    }

    /// By the worst finding, then by the documents that are overdue or never expire, then by size.
    pub fn worst_first(&self) -> Vec<&CollectionReport> {
        let (worst, mut all) = (self.worst_findings(), Vec::from_iter(&self.collections));
        all.sort_by_key(|one| {
            let documents: u64 = [one.overdue, one.never_expiring].iter().flatten().map(|size| size.count).sum();
            let severity = worst.get(&one.namespace).map(|finding| finding.severity);
            std::cmp::Reverse((severity, documents, one.storage.map(|storage| storage.live_bytes)))
        });
        all
    }

    /// Adds a finding, as waived if a waiver holds.
    pub(super) fn add(&mut self, mut finding: Finding, waivers: &[Waiver]) {
        let covering = waivers.iter().filter(|waiver| waiver.covers(finding.code, finding.namespace.as_ref()));
        match covering.max_by_key(|waiver| waiver.until) {
            Some(waiver) if self.observed_at < waiver.until => {
                self.waived.push(Waived { finding, reason: waiver.reason.clone(), until: waiver.until });
            }
            lapsed => {
                finding.message.extend(lapsed.map(|waiver| format!(" Its waiver ended at {}.", waiver.until)));
                self.findings.push(finding);
            }
        }
    }

    pub(super) fn sort_findings(&mut self) {
        self.findings.sort_by(|a, b| (b.severity, &a.namespace, a.code).cmp(&(a.severity, &b.namespace, b.code)));
    }
}

/// A figure is `None` where it is unknown or does not apply.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CollectionReport {
    pub namespace: Namespace,
    pub policies: Vec<String>,
    /// Who removes documents and when, such as `ttl 30d`.
    pub retention: Vec<String>,
    /// Everything past its expiry, normal lateness included.
    pub overdue: Option<Count>,
    /// How long ago the oldest overdue document expired; zero if there is none.
    #[serde(rename = "oldest_overdue_age_seconds", serialize_with = "whole_seconds")]
    pub oldest_overdue_age: Option<Duration>,
    pub never_expiring: Option<Count>,
    pub storage: Option<Storage>,
    /// Filled in by a [`super::Trend`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<Backlog>,
    #[serde(skip)]
    pub is_deleted_by_daemon: bool,
    #[serde(skip)]
    pub ages: Ages,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Heading {
    Growing,
    Steady,
    Shrinking,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Backlog {
    pub heading: Heading,
    /// Negative when it shrinks. `None` when the counts are only lower bounds.
    pub documents_per_second: Option<f64>,
    /// At the present rate. `None` unless it shrinks, and where `status` has the better figure.
    #[serde(rename = "drains_in_seconds", serialize_with = "whole_seconds")]
    pub drains_in: Option<Duration>,
}

/// What a picture of the collection by age needs.
#[derive(Clone, Debug, Default)]
pub struct Ages {
    pub time: Option<TimeField>,
    /// The shortest, where there are several.
    pub retain: Option<Duration>,
    pub ttl: Option<Duration>,
    pub archived: Option<TimeRange>,
    pub held: Option<Held>,
}

/// The documents that are past retention, and stay because of a legal hold.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub documents: Count,
    pub oldest: Option<Moment>,
}

impl CollectionReport {
    pub fn unknown(namespace: Namespace) -> Self {
        Self { namespace, ..Self::default() }
    }
}

fn whole_seconds<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_secs()).serialize(serializer)
}
