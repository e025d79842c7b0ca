//! The names that collections have had, worked out from a stretch of renames and drops.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    model::Namespace,
    mongo::read::{ClusterTime, NameChange},
};

/// How long a rename into another database may wait for the lock to drop its source.
const DROP_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NameHistory {
    pub names: BTreeSet<Namespace>,
    /// Those of other collections that were dropped just as it arrived from another database.
    pub possible_names: BTreeSet<Namespace>,
    /// It came from a name that the history does not show.
    pub is_unknown: bool,
}

impl NameHistory {
    fn absorb(&mut self, other: Self) {
        self.names.extend(other.names);
        self.possible_names.extend(other.possible_names);
        self.is_unknown |= other.is_unknown;
    }
}

/// A rename into another database builds its copy under such a name.
pub fn is_half_renamed(namespace: &Namespace) -> bool {
    namespace.collection.ends_with(".renameCollection")
}

/// `$out` builds a new collection under such a name.
pub fn is_half_built(namespace: &Namespace) -> bool {
    namespace.collection.starts_with("tmp.agg_out.")
}

/// By the name in a listing that began at `listed_at`, and so may or may not show each later change.
pub fn origins(changes: &[NameChange], listed_at: ClusterTime) -> BTreeMap<Namespace, NameHistory> {
    let (sources, mut origins) = (dropped_sources(changes), BTreeMap::<Namespace, NameHistory>::new());
    for (position, NameChange { from, to, at }) in changes.iter().enumerate() {
        let with_past = |name: &Namespace| {
            let mut origin = origins.get(name).cloned().unwrap_or_default();
            origin.names.insert(name.clone());
            origin
        };
        let origin = match sources.get(&position).map(|drops| drops.split_first()) {
            None if is_half_built(from) => NameHistory::default(),
            None => with_past(from),
            Some(None) => NameHistory { is_unknown: true, ..NameHistory::default() },
            Some(Some((first, others))) => {
                let mut origin = with_past(&changes[*first].from);
                for mut other in others.iter().map(|drop| with_past(&changes[*drop].from)) {
                    other.possible_names.append(&mut other.names);
                    origin.absorb(other);
                }
                origin
            }
        };
        if *at <= listed_at {
            origins.retain(|name, _| name != from && Some(name) != to.as_ref());
        }
        if let Some(to) = to {
            origins.entry(to.clone()).or_default().absorb(origin);
        }
    }
    origins
}

/// A rename into another database shows as the rename of a copy and then a drop, with nothing to link the two. For the
/// position of each such rename, this gives those of the drops that may be its own.
fn dropped_sources(changes: &[NameChange]) -> BTreeMap<usize, Vec<usize>> {
    let (mut sources, mut taken) = (BTreeMap::new(), BTreeSet::new());
    let arrivals = changes.iter().enumerate().filter(|(_, one)| one.to.is_some() && is_half_renamed(&one.from));
    for (position, arrival) in arrivals.rev() {
        let mut later = changes.iter().enumerate().skip(position).filter(|(drop, one)| {
            one.to.is_none() && one.from.database != arrival.from.database && !taken.contains(drop)
        });
        let first = later.next();
        let soon = later.take_while(|(_, one)| one.at.moment().since(arrival.at.moment()) <= DROP_DELAY);
        let drops: Vec<usize> = first.into_iter().chain(soon).map(|(drop, _)| drop).collect();
        if let [only] = drops[..] {
            taken.insert(only);
        }
        sources.insert(position, drops);
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each change is `from>to`, or a name that is dropped, and they are a second apart. `?` marks a doubt.
    fn origin_of(name: &str, changes: &str, listed_at: u32) -> String {
        let change = |(text, second): (&str, u32)| {
            let (from, to) = text.split_once('>').map_or((text, None), |(from, to)| (from, to.parse().ok()));
            let from = from.replace("copy", "tmp12345.renameCollection").parse().unwrap();
            NameChange { from, to, at: ClusterTime::new(second, 0) }
        };
        let changes: Vec<_> = changes.split(' ').zip(1..).map(change).collect();
        let found = origins(&changes, ClusterTime::new(listed_at, 0)).remove(&name.parse().unwrap());
        let NameHistory { names, possible_names, is_unknown } = found.unwrap_or_default();
        let names = names.iter().map(ToString::to_string).chain(possible_names.iter().map(|name| format!("{name}?")));
        names.chain(is_unknown.then(|| "?".into())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_chain_is_followed_within_and_across_databases() {
        assert_eq!(origin_of("b.z", "a.x>a.y b.copy>b.y a.y b.y>b.z", 9), "a.x a.y b.y");
    }

    #[test]
    fn a_name_that_is_used_again_starts_afresh_unless_the_listing_may_be_older() {
        for changes in ["a.x>a.y a.y", "a.x>a.y a.y>a.z", "a.x>a.y a.tmp.agg_out.1>a.y"] {
            assert_eq!([origin_of("a.y", changes, 9), origin_of("a.y", changes, 1)], ["", "a.x"], "{changes}");
        }
    }

    #[test]
    fn each_drop_that_no_other_rename_explains_may_be_the_source() {
        assert_eq!(origin_of("b.x", "b.copy>b.x a.x b.copy>b.y a.y", 9), "a.x");
        assert_eq!(origin_of("b.x", "b.copy>b.x b.old c.x a.x", 9), "c.x a.x?");
        assert_eq!(origin_of("b.x", "a.x b.copy>b.x", 9), "?");
    }
}
