//! What can remove a held document though retentiond does not.

use std::{fmt, time::Duration};

use crate::{
    model::{Filter, Namespace, TimeField, TimeRange, all_of, format_duration},
    mongo::{
        Mongo,
        catalog::{Kind, Ttl},
    },
    retention::base::{CollectionInfo, WorkError},
};

/// A hold counts as safe from a parked TTL if that will not reach a match for this long.
const FORESIGHT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub enum Exposure {
    Ttl(Ttl),
    /// MongoDB refuses to change the TTL index of a time series.
    FixedTtl(Ttl),
    /// It still removes what is 68 years old.
    ParkedTtl(Ttl),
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

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ttl(ttl) | Self::FixedTtl(ttl) => {
                write!(f, "the TTL of {} on {:?} ignores holds", format_duration(ttl.after), ttl.field)
            }
            Self::ParkedTtl(ttl) => {
                write!(
                    f,
                    "the TTL on {:?} is parked, but still removes dates that are 68 years old, such as year 1",
                    ttl.field
                )
            }
            Self::Cap => f.write_str("the collection is capped, and new documents push old ones out"),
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
        if is_parked {
            reached
                .push(TimeField::date(&ttl.field).within(TimeRange::before(info.server.now - ttl.after + FORESIGHT)));
        }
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

/// Whether a TTL that is yet to be set would reach a match. It may read the whole collection.
pub async fn exposing_in_fact(
    mongo: &Mongo,
    namespace: &Namespace,
    ttl: &Ttl,
    held: &Filter,
) -> Result<bool, WorkError> {
    let both = all_of([ttl.filter.clone(), held.query().clone()]);
    Ok(!Filter::are_disjoint(&ttl.filter, held.query()) || mongo.count_matches(namespace, both, 1).await? > 0)
}
