//! What is on record under a collection's name goes along when the collection is renamed.

use bson::Uuid;

use super::lineages::Lineages;
use crate::{
    mongo::{
        MongoError,
        control::{ChangesRead, Control, Identified, StreamStart},
    },
    policy::Approved,
};

/// What was protected stays protected. A name that has its own approval keeps it, or each rotation would need approval.
pub async fn carry_approvals(control: &Control, renames: &[(Identified, Identified)]) -> Result<(), MongoError> {
    if renames.is_empty() {
        return Ok(());
    }
    let records = control.approval_records().await?;
    let approved_for = |one: &Identified| records.approvals.iter().find(|approved| approved.namespace == one.namespace);
    for (from, to) in renames.iter().filter(|(from, to)| from.namespace != to.namespace) {
        for shield in records.shields.iter().filter(|shield| shield.namespace == from.namespace) {
            control.save_shield(&shield.under(&to.namespace)).await?;
        }
        if let (Some(grant), None) = (approved_for(from), approved_for(to)) {
            control.save_approved(&Approved { namespace: to.namespace.clone(), ..grant.clone() }).await?;
        }
    }
    Ok(())
}

/// A parked TTL goes along with its collection, and so must the record of its value.
pub async fn carry_brakes(control: &Control, lineages: &Lineages) -> Result<(), MongoError> {
    for brake in control.brakes().await? {
        let moved = lineages.renames.iter().find(|(from, _)| from.uuid == brake.collection_uuid).map(|(_, to)| to);
        let live = || lineages.live();
        // A guess is safe, since a record applies only to a TTL that is parked on the same index and field.
        let found = (live().find(|lineage| lineage.current.uuid == brake.collection_uuid))
            .or_else(|| live().find(|lineage| lineage.former.iter().any(|one| one.uuid == brake.collection_uuid)))
            .or_else(|| live().find(|lineage| lineage.current.namespace == brake.last_name()));
        let is_elsewhere =
            |now: &&Identified| (&now.namespace, &now.uuid) != (&brake.namespace, &brake.collection_uuid);
        if let Some(now) = moved.or(found.map(|lineage| &lineage.current)).filter(is_elsewhere) {
            control.move_brake(&brake, now).await?;
        }
    }
    Ok(())
}

/// TTL goes on through a rename, and so must the watch on it.
pub async fn carry_watches(control: &Control, renames: &[(Identified, Identified)]) -> Result<(), MongoError> {
    for (from, to) in renames.iter().filter(|(from, to)| from.namespace != to.namespace) {
        control.copy_watches(from, to).await?;
        let (Ok(old), Ok(collection_uuid)) = (Uuid::parse_str(&from.uuid), Uuid::parse_str(&to.uuid)) else { continue };
        let read = control.changes_read(&from.namespace, old, |_| true).await?;
        let read = read.map(|read| StreamStart { namespace: from.namespace.clone(), read });
        let latest = read.into_iter().chain(control.stream_start(old).await?).max_by_key(|start| start.read.through);
        if let Some(StreamStart { namespace, read }) = latest {
            let start = StreamStart { namespace, read: ChangesRead { collection_uuid, ..read } };
            control.save_stream_start(&start).await?;
        }
    }
    Ok(())
}
