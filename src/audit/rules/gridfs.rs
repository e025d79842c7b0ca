//! Chunks that belong to no file, and TTL on one half of a GridFS bucket.

use bytesize::ByteSize;

use crate::{
    audit::{Facts, Finding, Severity, fix, words},
    model::{Link, Namespace, shell},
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
        "This switches the TTL off. A policy with expiry = \"managed\" on the .files collection removes both halves.";
    let fix = fix::script(advice, &fix::switch_off(audited.namespace(), &ttl));
    Some(audited.finding(Code::GridfsOrphans, Severity::Error, message, fix))
}

pub fn orphans(facts: &Facts) -> Option<Finding> {
    let (audited, found) = (&facts.audited, facts.orphans.filter(|found| found.chunks.count > 0)?);
    let link = Link::from_files(audited.namespace())?;
    let each = facts.storage.and_then(|storage| storage.live_bytes.checked_div(storage.documents?));
    let size = each.map(|each| format!(", about {}", ByteSize(each.saturating_mul(found.chunks.count))));
    let (severity, doubt) = match found.are_abandoned {
        true => (Severity::Warning, ""),
        false => (Severity::Info, " They are less than a day old, and may be uploads in progress."),
    };
    let (chunks, files) = (words::documents(found.chunks), &link.parent.collection);
    let message = format!("Chunks here belong to no file in `{files}`: {chunks}{}.{doubt}", size.unwrap_or_default());
    if !audited.recorded.holds.is_empty() {
        let fix = "Leave them until the holds on this collection are released.";
        return Some(audited.finding(Code::GridfsOrphans, severity, message, fix));
    }
    let (files, chunks) = (shell::collection(&link.parent), shell::collection(&link.child));
    let commands = format!(
        r#"{{ const files = {files}, chunks = {chunks};
if (!files.exists()) throw new Error("the collection of files is missing");
const old = ObjectId.createFromTime(Math.floor(Date.now() / 1000) - 86400);
chunks.aggregate([
  {{$group: {{_id: "$files_id", oldest: {{$min: "$_id"}}, newest: {{$max: "$_id"}}}}}},
  {{$match: {{oldest: {{$type: "objectId"}}, newest: {{$lt: old}}}}}}
], {{allowDiskUse: true}}).forEach(({{_id}}) => {{
  if (!files.findOne({{_id: {{$eq: _id}}}})) chunks.deleteMany({{files_id: {{$eq: _id}}, _id: {{$lt: old}}}});
}}); }}"#
    );
    let advice = "This reads every chunk, and deletes those of each missing file that has had none written for a day. Do not \
                  run it during a restore.";
    Some(audited.finding(Code::GridfsOrphans, severity, message, fix::script(advice, &commands)))
}
