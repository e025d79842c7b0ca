//! The legal holds that reach a folder of the archive.

use bson::Uuid;

use crate::{
    archive::{CollectionArchive, HoldMatcher},
    model::Namespace,
    mongo::control::{Control, Hold, Identified},
    retention::{
        base::{Refusal, WorkError},
        holds::{HoldCopies, keep_in},
    },
};

/// `heir` is another name of the collection whose batches `archive` holds. A hold on it covers them all.
pub async fn holds_on(
    control: &Control,
    archive: &CollectionArchive,
    heir: Option<&Namespace>,
) -> Result<Vec<HoldMatcher>, WorkError> {
    require_own(control, archive).await?;
    let copies = HoldCopies::in_store(archive.store()).await?;
    holds_among(control, archive, heir, &copies, control.holds().await?).await
}

pub async fn require_own(control: &Control, archive: &CollectionArchive) -> Result<(), WorkError> {
    let (owner, identity) = (archive.owner().await?, control.identity().await?);
    if owner.is_none_or(|owner| Some(owner.control_id) != identity) {
        return Err(Refusal::UnknownHolds(archive.name().to_owned()).into());
    }
    Ok(())
}

/// `holds` are all that are in force, read after `copies` were listed.
pub async fn holds_among(
    control: &Control,
    archive: &CollectionArchive,
    heir: Option<&Namespace>,
    copies: &HoldCopies,
    mut holds: Vec<Hold>,
) -> Result<Vec<HoldMatcher>, WorkError> {
    let lost = copies.lost_names(control, &holds).await?;
    if !lost.is_empty() {
        return Err(Refusal::LostHolds(lost).into());
    }
    if holds.is_empty() {
        return Ok(Vec::new());
    }
    // A hold cannot follow a dropped collection back to its former names, but the archive still has them.
    let mut later_names = archive.later_names().await?;
    later_names.extend(heir.cloned());
    for name in later_names.iter().filter(|name| **name != archive.namespace) {
        let here = archive.collections().await?.unwrap_or_default();
        let there = archive.store().archive(name).collections().await?.unwrap_or_default();
        // A rename into another database changes the UUID.
        let renamed = if Some(name) == heir || here.is_disjoint(&there) { here } else { &here & &there };
        for hold in &mut holds {
            if hold.names(name) || hold.followed.iter().any(|one| there.contains(&one.uuid)) {
                let identified =
                    |uuid: &String| Identified { namespace: archive.namespace.clone(), uuid: uuid.clone() };
                hold.followed.extend(renamed.iter().map(identified));
            }
        }
    }
    let uuid = archive.owner().await?.and_then(|owner| Uuid::parse_str(owner.collection_uuid).ok());
    let matchers = holds.iter().filter_map(|hold| keep_in(hold, &archive.namespace, uuid).transpose());
    Ok(matchers.collect::<Result<_, _>>()?)
}
