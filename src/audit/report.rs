//! What an audit hands back.

use std::{collections::BTreeMap, time::Duration};

use serde::{Serialize, Serializer};

use super::{
    finding::{Finding, Severity},
    trend::Backlog,
};
use crate::{
    model::{Moment, Namespace, TimeRange},
    mongo::{
        read::observe::Shard,
        read::observe::{Count, Monitor, Storage},
    },
};

#[derive(Clone, Debug, Serialize)]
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
    pub fn empty(observed_at: Moment) -> Self {
        Self {
            observed_at,
            collections: Vec::new(),
            findings: Vec::new(),
            waived: Vec::new(),
            uncovered: Vec::new(),
            monitor: None,
            shards: Vec::new(),
        }
    }

    /// Of each collection that has any.
    pub fn worst_findings(&self) -> BTreeMap<&Namespace, &Finding> {
        // Findings are sorted worst first, and in a map the last entry wins.
        self.findings.iter().rev().filter_map(|finding| Some((finding.namespace.as_ref()?, finding))).collect()
    }

    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }

    pub(super) fn sort_findings(&mut self) {
        self.findings.sort_by(|a, b| (b.severity, &a.namespace, a.code).cmp(&(a.severity, &b.namespace, b.code)));
    }
}

/// A figure is `None` where it is unknown or does not apply.
#[derive(Clone, Debug, Serialize)]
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
    pub ages: Ages,
}

/// What a picture of the collection by age needs.
#[derive(Clone, Debug, Default)]
pub struct Ages {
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
        Self {
            namespace,
            policies: Vec::new(),
            retention: Vec::new(),
            overdue: None,
            oldest_overdue_age: None,
            never_expiring: None,
            storage: None,
            backlog: None,
            ages: Ages::default(),
        }
    }
}

pub(super) fn whole_seconds<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_secs()).serialize(serializer)
}
