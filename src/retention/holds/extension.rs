//! Extends one hold to the collections that it has followed through renames. Pure.

use std::collections::HashSet;

use itertools::Itertools;

use super::{
    lineages::{Lineages, identify},
    strays::Strays,
};
use crate::mongo::{
    catalog::Collection,
    control::{Doubt, Hold, Identified, Lineage, RenameCheck},
};

/// What has to be stored for a hold that was extended.
pub struct HoldExtension {
    /// What it did not follow before.
    pub added: Vec<Identified>,
    pub former_doubts: Vec<Doubt>,
    pub check: Option<RenameCheck>,
}

/// Also adds to `collections` those that the hold reaches now.
pub fn extend(
    hold: &mut Hold,
    Strays { found, check }: Strays,
    lineages: &Lineages,
    collections: &mut Vec<Collection>,
) -> HoldExtension {
    let (followed_before, former_doubts) = (hold.followed.clone(), hold.doubts.clone());
    let was_followed = |uuid: &String| followed_before.iter().any(|one| one.uuid == *uuid);
    let mut certain = HashSet::new();
    for (stray, cause) in found {
        let Some(one) = identify(&stray) else { continue };
        match cause {
            None => certain.extend([one.uuid.clone()]),
            Some(_) if was_followed(&one.uuid) || hold.doubts.iter().any(|old| old.uuid == one.uuid) => continue,
            Some(cause) => hold.doubts.push(Doubt { uuid: one.uuid.clone(), cause, is_dismissed: false }),
        }
        hold.followed.extend((!hold.followed.contains(&one)).then_some(one));
        if collections.iter().all(|one| one.uuid != stray.uuid) {
            collections.push(stray);
        }
    }
    let doubted: HashSet<String> = hold.doubts.iter().map(|doubt| doubt.uuid.clone()).collect();
    let moved = lineages.renames.iter().filter(|(from, _)| was_followed(&from.uuid) && !doubted.contains(&from.uuid));
    certain.extend(moved.map(|(_, to)| to.uuid.clone()));
    for Lineage { current, former, .. } in lineages.live().filter(|lineage| !doubted.contains(&lineage.current.uuid)) {
        let source = former.iter().rfind(|one| was_followed(&one.uuid));
        if let Some(source) = source.filter(|_| !was_followed(&current.uuid)) {
            let cause = format!("it appeared when {} had gone, and may be that collection", source.namespace.escaped());
            hold.doubts.push(Doubt { uuid: current.uuid.clone(), cause, is_dismissed: false });
        }
    }
    let named = lineages.live().map(|lineage| &lineage.current).filter(|one| hold.names(&one.namespace));
    certain.extend(named.map(|one| one.uuid.clone()));
    hold.doubts.retain(|doubt| !certain.contains(&doubt.uuid));
    hold.followed.extend(unfollowed(hold, lineages.live()));
    HoldExtension { added: hold.followed[followed_before.len()..].to_vec(), former_doubts, check }
}

/// What `hold` has yet to follow among the collections that exist.
fn unfollowed<'a>(hold: &Hold, live: impl Iterator<Item = &'a Lineage>) -> Vec<Identified> {
    let history = |lineage: &'a Lineage| [&lineage.current].into_iter().chain(&lineage.former);
    let is_followed = |one: &Identified| hold.followed.iter().any(|other| other.uuid == one.uuid);
    let is_dismissed = |one: &Identified| hold.doubts.iter().any(|doubt| doubt.is_dismissed && doubt.uuid == one.uuid);
    let reached = live.filter(|lineage| {
        hold.names(&lineage.current.namespace) || !is_dismissed(&lineage.current) && history(lineage).any(is_followed)
    });
    reached.flat_map(history).filter(|one| !hold.followed.contains(one)).cloned().sorted().dedup().collect()
}
