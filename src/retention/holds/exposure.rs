//! What can remove a held document though retentiond does not.

use std::time::Duration;

use crate::{
    model::{Filter, TimeField, TimeRange, all_of, format_duration},
    mongo::{
        Mongo,
        catalog::{Kind, Ttl},
    },
    retention::base::{CollectionInfo, WorkError},
};

/// A hold counts as safe from a parked TTL if that will not reach a match for this long.
const FORESIGHT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum Exposure {
    #[error("the TTL of {} on {:?} ignores holds", format_duration(.0.after), .0.field)]
    Ttl(Ttl),
    /// MongoDB refuses to change the TTL index of a time series.
    #[error("the TTL of {} on {:?} ignores holds", format_duration(.0.after), .0.field)]
    FixedTtl(Ttl),
    #[error("the TTL on {:?} is parked, but still removes dates that are 68 years old, such as year 1", .0.field)]
    ParkedTtl(Ttl),
    #[error("the collection is capped, and new documents push old ones out")]
    Cap,
}

impl Exposure {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Ttl(_) => {
                "let the brake park it: remove brake = false, grant collMod (see `retentiond roles`), and run `hold add` again"
            }
            Self::FixedTtl(_) => "drop that index, since MongoDB refuses to park it",
            Self::ParkedTtl(_) => "drop that index, or correct those dates",
            Self::Cap => "copy them to a collection that is not capped, and hold that",
        }
    }
}

/// Each query has `limit`, and one that runs out of it counts as a match.
pub async fn exposures(
    mongo: &Mongo,
    info: &CollectionInfo,
    held: &Filter,
    limit: Duration,
) -> Result<Vec<Exposure>, WorkError> {
    let mut exposures = Vec::from_iter((info.collection.kind == Kind::Capped).then_some(Exposure::Cap));
    for ttl in info.ttls() {
        let mut reached = vec![ttl.filter.clone(), held.query().clone()];
        let is_parked = ttl.is_parked();
        let in_reach = TimeRange::before(info.server.now - ttl.after + FORESIGHT);
        reached.extend(is_parked.then(|| TimeField::date(&ttl.field).within(in_reach)));
        // An array or a collation can make a document match two filters that exclude each other on paper.
        let is_reached = !is_parked && !Filter::are_disjoint(&ttl.filter, held.query())
            || mongo.count_within(info.namespace(), &all_of(reached), 1, limit).await? != Some(0);
        exposures.extend(is_reached.then(|| match info.can_change(&ttl) {
            _ if is_parked => Exposure::ParkedTtl(ttl),
            true => Exposure::Ttl(ttl),
            false => Exposure::FixedTtl(ttl),
        }));
    }
    Ok(exposures)
}
