//! Counts what a permit would delete, with the selector that the delete uses. It only reads.

use std::sync::Arc;

use bson::Document;

use crate::{
    audit::Estimate,
    model::{Moment, TimeRange},
    retention::{
        base::WorkError,
        pipeline::{Due, Purpose, Selector},
        run::FactReader,
    },
};

/// A preview reads whole documents, so it is bounded in bytes too.
const MOST_BYTES: usize = 256 << 20;

/// `query` is the permit's, and the cutoff is taken from `now`.
pub async fn count_deletable(reader: FactReader<'_>, query: Document, now: Moment) -> Result<Estimate, WorkError> {
    let FactReader { mongo, config, info, policy, .. } = reader;
    let Some(retain) = policy.retain().filter(|_| policy.deletes()) else { return Ok(Estimate::exactly(0)) };
    let scheme = info.scheme(policy)?;
    let access = info.access(&scheme.time_field, &policy.query())?;
    let selector =
        Selector::new(mongo, Arc::new(policy.clone()), scheme, access, TimeRange::before(now - retain), query);
    let selector = Selector { purpose: Purpose::Delete, placeholders: policy.placeholders, ..selector };
    let (most, limit) = (config.audit.count_limit.saturating_mul(10), config.audit.query_timeout.saturating_mul(2));
    let mut taken = 0;
    if let Ok(is_whole) = tokio::time::timeout(limit, select(&selector, most, &mut taken)).await
        && is_whole?
    {
        return Ok(Estimate::exactly(taken));
    }
    // Times alone are quicker to read, and what else keeps a document only lowers the count.
    let due = Due { mongo, access: &selector.access, query: &selector.query, placeholders: policy.placeholders };
    Ok(match tokio::time::timeout(limit, due.count(selector.range, most)).await.ok().transpose()? {
        Some(count) if count < most => Estimate::at_most(count),
        Some(count) if policy.references().is_empty() && selector.access.source.is_as_written() => {
            Estimate::at_least(count)
        }
        _ => Estimate::at_least(taken),
    })
}

/// False if it stopped at a bound.
async fn select(selector: &Selector, most: u64, taken: &mut u64) -> Result<bool, WorkError> {
    let mut scan = selector.mongo.scan(&selector.access, selector.range, &selector.query).await?;
    let (mut read, mut size) = (0, 0);
    while let Some(reply) = scan.next().await? {
        let bytes = reply.bytes();
        for group in selector.groups(&reply.documents()?) {
            if read >= most || size >= MOST_BYTES {
                return Ok(false);
            }
            for selected in selector.select(&bytes, group).await? {
                read += selected.weight;
                *taken += if matches!(selected.taken, Some((_, Some(_)))) { selected.weight } else { 0 };
            }
        }
        size += bytes.len();
    }
    Ok(true)
}
