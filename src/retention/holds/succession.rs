//! Which new collection is an old one under another name. A rename into another database keeps only its data.

use std::time::Duration;

use crate::{
    model::Moment,
    mongo::control::{Hold, Identified, Lineage},
};

/// The databases are listed one after another, so a collection can be missed in one look and turn up in the next.
const LISTING_SLACK: Duration = Duration::from_secs(600);

/// What a new collection has of the samples of one that is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Nothing,
    Ids,
    Documents,
}

/// The positions of the candidates that are `gone`, or may be. In doubt a hold reaches too far.
pub fn successors(gone: &Lineage, now: Moment, candidates: &[(&Identified, Likeness)]) -> Vec<usize> {
    // Within a database a rename keeps the UUID, and small numbers are the `_id`s of many collections.
    let is_possible = |candidate: &Identified, likeness: Likeness| {
        likeness == Likeness::Documents || candidate.namespace.database != gone.current.namespace.database
    };
    let possible = || candidates.iter().enumerate().filter(|(_, (one, likeness))| is_possible(one, *likeness));
    let best = possible().map(|(_, (_, likeness))| *likeness).max();
    let has_just_gone = gone.gone_at.is_none_or(|at| gone.samples.is_empty() && now.since(at) < LISTING_SLACK);
    let best = best.filter(|best| *best != Likeness::Nothing || has_just_gone);
    possible().filter(|(_, (_, likeness))| Some(*likeness) == best).map(|(at, _)| at).collect()
}

/// What `hold` has yet to follow among the collections that exist.
pub fn unfollowed<'a>(hold: &Hold, live: impl Iterator<Item = &'a Lineage>) -> Vec<Identified> {
    let history = |lineage: &'a Lineage| [&lineage.current].into_iter().chain(&lineage.former);
    let is_followed = |one: &Identified| hold.followed.iter().any(|known| known.uuid == one.uuid);
    let is_dismissed = |one: &Identified| hold.doubts.iter().any(|doubt| doubt.is_dismissed && doubt.uuid == one.uuid);
    let reached = live.filter(|lineage| {
        hold.names(&lineage.current.namespace) || !is_dismissed(&lineage.current) && history(lineage).any(is_followed)
    });
    let mut new: Vec<Identified> =
        reached.flat_map(history).filter(|one| !hold.followed.contains(one)).cloned().collect();
    new.sort();
    new.dedup();
    new
}

#[cfg(test)]
mod tests {
    use super::{Likeness::*, *};
    use crate::mongo::control::Sample;

    fn chosen(is_new_loss: bool, candidates: &[(&str, Likeness)]) -> Vec<usize> {
        let named = |name: &str| Identified { namespace: name.parse().unwrap(), uuid: name.into() };
        let gone = Lineage {
            current: named("a.old"),
            former: Vec::new(),
            proven: Vec::new(),
            samples: vec![Sample { id: 1.into(), sha256: String::new() }],
            gone_at: (!is_new_loss).then_some(Moment::from_millis(0)),
        };
        let names: Vec<Identified> = candidates.iter().map(|(name, _)| named(name)).collect();
        let candidates: Vec<_> = names.iter().zip(candidates).map(|(name, (_, likeness))| (name, *likeness)).collect();
        successors(&gone, Moment::from_millis(1), &candidates)
    }

    #[test]
    fn the_same_documents_settle_it_wherever_they_are() {
        assert_eq!(chosen(true, &[("b.x", Ids), ("a.y", Documents), ("b.z", Nothing)]), [1]);
    }

    #[test]
    fn in_doubt_each_new_collection_of_another_database_may_be_it() {
        assert_eq!(chosen(false, &[("b.x", Ids), ("a.y", Ids), ("b.z", Nothing)]), [0]);
        assert_eq!(chosen(true, &[("b.x", Nothing), ("a.y", Nothing)]), [0]);
        assert_eq!(chosen(false, &[("b.x", Nothing)]), [0; 0]);
    }
}
