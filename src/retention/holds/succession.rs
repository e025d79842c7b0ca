//! Which new collection is an old one under another name. A rename into another database keeps only its data.

use std::time::Duration;

use crate::{
    model::Moment,
    mongo::control::{Identified, Lineage},
};

/// The databases are listed one after another, so a collection can be missed in one listing and turn up in the next.
const LISTING_SLACK: Duration = Duration::from_secs(600);

/// What a new collection has of the samples of one that is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Nothing,
    Ids,
    Documents,
}

/// The candidates that are `gone`, or may be. In doubt a hold reaches too far.
pub fn successors<'a, T>(
    gone: &Lineage,
    now: Moment,
    mut candidates: Vec<(&'a Identified, Likeness, T)>,
) -> Vec<(&'a Identified, Likeness, T)> {
    // Within a database a rename keeps the UUID, and small numbers are the `_id`s of many collections.
    let database = &gone.current.namespace.database;
    candidates.retain(|(one, likeness, _)| *likeness == Likeness::Documents || one.namespace.database != *database);
    let best = candidates.iter().map(|(_, likeness, _)| *likeness).max();
    let has_just_gone = gone.gone_at.is_none_or(|at| gone.samples.is_empty() && now.since(at) < LISTING_SLACK);
    candidates.retain(|(_, likeness, _)| Some(*likeness) == best && (*likeness != Likeness::Nothing || has_just_gone));
    candidates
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
        let candidates = names.iter().enumerate().map(|(at, name)| (name, candidates[at].1, at)).collect();
        successors(&gone, Moment::from_millis(1), candidates).into_iter().map(|(.., at)| at).collect()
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
