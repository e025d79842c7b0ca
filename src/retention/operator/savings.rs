//! Samples the largest collections of an audit. It only reads.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::{
    audit::{Report, Savings},
    mongo::Mongo,
    policy::Config,
};

const LARGEST: usize = 10;
const SMALLEST_BYTES: u64 = 1 << 20;

/// A collection that cannot be sampled in time, or by this user, is left out.
pub async fn estimate_savings(mongo: &Mongo, config: &Config, report: &Report) -> Vec<Savings> {
    let audited = report.collections.iter().map(|one| (&one.namespace, one.storage, one.ages.time.clone()));
    let all = audited.chain(report.uncovered.iter().map(|one| (&one.namespace, one.storage, None)));
    let sized = all.filter_map(|(name, storage, time)| Some((name, storage?, time)));
    let large = sized.filter(|(_, storage, _)| storage.live_bytes >= SMALLEST_BYTES);
    let mut found = Vec::new();
    for (name, storage, time) in large.sorted_by_key(|(_, storage, _)| Reverse(storage.live_bytes)).take(LARGEST) {
        let also = time.as_ref().and_then(|time| time.path.split('.').next()).unwrap_or_default();
        let Ok(sample) = mongo.sample_times(name, storage, also, &config.audit).await else { continue };
        found.extend(Savings::estimate(name, storage.live_bytes, time, &sample, report.observed_at));
    }
    found
}
