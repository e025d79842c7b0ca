//! Samples the largest collections of an audit. It only reads.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::{
    audit::{Report, Savings, Unestimated},
    mongo::Mongo,
    policy::Config,
};

const LARGEST: usize = 10;
const SMALLEST_BYTES: u64 = 1 << 20;
const NO_TIME: &str = "its documents have no date in the past and no ObjectId; name their time field in a policy";

pub async fn estimate_savings(mongo: &Mongo, config: &Config, report: &Report) -> (Vec<Savings>, Vec<Unestimated>) {
    let audited = report.collections.iter().map(|one| (&one.namespace, one.storage, one.ages.time.clone()));
    let all = audited.chain(report.uncovered.iter().map(|one| (&one.namespace, one.storage, None)));
    let sized = all.filter_map(|(name, storage, time)| Some((name, storage?, time)));
    let large = sized.filter(|(_, storage, _)| storage.live_bytes >= SMALLEST_BYTES);
    let mut found = Vec::new();
    for (name, storage, time) in large.sorted_by_key(|(_, storage, _)| Reverse(storage.live_bytes)).take(LARGEST) {
        let also = time.as_ref().and_then(|time| time.path.split('.').next()).unwrap_or_default();
        let estimate = match mongo.sample_times(name, storage, also, &config.audit).await {
            Ok(sample) => {
                Savings::estimate(name, storage.live_bytes, time, &sample, report.observed_at).ok_or(NO_TIME.into())
            }
            Err(error) => Err(format!("it could not be sampled: {error}")),
        };
        found.push(estimate.map_err(|reason| Unestimated { namespace: name.clone(), reason }));
    }
    found.into_iter().partition_result()
}
