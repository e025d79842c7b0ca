//! A hold on any archived member of a family keeps all of that family. This finds the copies that it keeps so.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use crate::{
    archive::{ArchiveError, CollectionArchive, Entry, HoldMatcher, Identity, Manifest},
    model::{Link, Links, Namespace},
    retention::base::LinkKeys,
};

/// A folder of some member, with the holds that reach it directly.
pub struct HeldFolder {
    pub archive: CollectionArchive,
    pub holds: Vec<HoldMatcher>,
}

/// For each collection, the copies that each hold keeps there, by the hold's name.
pub type KeptCopies = BTreeMap<Namespace, BTreeMap<String, HashSet<Identity>>>;

/// It reads each folder up to twice, and fails at a damaged batch, which may be part of a held family.
pub async fn kept_with_relatives(
    links: &Links,
    folders: &[HeldFolder],
    tick: &dyn Fn(),
) -> Result<KeptCopies, ArchiveError> {
    let names = folders.iter().flat_map(|folder| &folder.holds).map(|hold| &hold.name).unique().collect_vec();
    let mut kept = KeptCopies::new();
    if names.is_empty() {
        return Ok(kept);
    }
    let order = links.top_down(links.iter().map(|link| &link.parent));
    let keys_by = |side: fn(&Link) -> LinkKeys| links.iter().map(|link| (link, side(link))).collect::<BTreeMap<_, _>>();
    let (mut from_below, mut from_above) = (keys_by(LinkKeys::of_children), keys_by(LinkKeys::of_parents));
    let mut collated = HashSet::new();
    // Up from what is held to the tops of its families, and then down from those.
    let visits = order.iter().rev().map(|name| (name, true)).chain(order.iter().map(|name| (name, false)));
    for (name, is_upward) in visits {
        for HeldFolder { archive, holds } in folders.iter().filter(|folder| folder.archive.namespace == *name) {
            let has_leads = match is_upward {
                true => !holds.is_empty() || links.down_from(name).any(|link| !from_below[link].is_empty()),
                false => links.up_from(name).any(|link| !from_above[link].is_empty()),
            };
            let mut visit = |manifest: &Manifest, _, copy: &Entry<'_>| {
                let found: Vec<usize> = if is_upward {
                    let own = holds.iter().filter(|hold| hold.keeps(manifest, copy));
                    let below = links
                        .down_from(name)
                        .flat_map(|link| from_below[link].tied(copy, collated.contains(&link.child)));
                    own.filter_map(|hold| names.iter().position(|name| **name == hold.name)).chain(below).collect()
                } else {
                    links.up_from(name).flat_map(|link| from_above[link].parents_of(manifest, copy)).collect()
                };
                let Some(hold) = found.first().copied() else { return };
                collated.extend(manifest.origin.linked_by_collation.then_some(name));
                kept.entry(name.clone()).or_default().entry(names[hold].clone()).or_default().insert(copy.identity());
                let upward = from_below.iter_mut().filter(|(link, _)| is_upward && link.child == *name);
                let downward = from_above.iter_mut().filter(|(link, _)| link.parent == *name);
                upward.chain(downward).for_each(|(_, keys)| keys.add(copy.document, copy.time, hold));
            };
            if has_leads && let Some(damage) = archive.visit_copies(tick, &mut visit).await?.pop() {
                return Err(damage.into());
            }
        }
    }
    Ok(kept)
}
