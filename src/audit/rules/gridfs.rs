//! TTL on one half of a GridFS bucket.

use bytesize::ByteSize;

use crate::{
    audit::{Facts, Finding, Severity, fix},
    model::Namespace,
    mongo::catalog::gridfs_partner,
    policy::Code,
};

/// The BSON around the data of one chunk, with ObjectIds as identifiers.
const CHUNK_OVERHEAD_BYTES: u64 = 62;

/// `all` is sorted by name.
pub fn finding(facts: &Facts, all: &[Facts]) -> Option<Finding> {
    let audited = &facts.audited;
    let working_ttl = |facts: &Facts| facts.audited.active_ttls().into_iter().next();
    let other = gridfs_partner(&audited.namespace().collection).filter(|_| audited.collection.is_gridfs)?;
    let ttl = working_ttl(facts)?;
    let wanted = Namespace::new(&audited.namespace().database, &other);
    let partner = all.binary_search_by(|facts| facts.audited.namespace().cmp(&wanted)).ok().map(|found| &all[found]);
    if partner.is_some_and(|partner| working_ttl(partner).is_some() || !partner.are_indexes_known) {
        return None;
    }
    let mut message = match other.ends_with(".chunks") {
        true => format!("TTL removes the files' entries here, and their content stays in `{other}` for ever."),
        false => format!("TTL removes the files' content here, and `{other}` goes on listing them."),
    };
    if let Some((chunks, listed)) = partner.and_then(|partner| partner.storage).zip(facts.gridfs_length) {
        let content = chunks.live_bytes.saturating_sub(chunks.documents.unwrap_or(0) * CHUNK_OVERHEAD_BYTES);
        let orphaned = ByteSize(content.saturating_sub(listed));
        if orphaned.as_u64() > 0 {
            message += &format!(" About {orphaned} of chunks belong to no file, uploads in progress included.");
        }
    }
    let advice =
        "This switches the TTL off. Delete old files through a driver's GridFS API, which removes both halves.";
    let fix = fix::script(advice, &fix::switch_off(audited.namespace(), &ttl));
    Some(audited.finding(Code::GridfsOrphans, Severity::Error, message, fix))
}
