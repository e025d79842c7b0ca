//! Deletes free space inside the files, and the server does not give it back by itself.

use bytesize::ByteSize;

use crate::{
    audit::{Facts, Finding, Severity, fix},
    model::shell,
    policy::Code,
};

const SMALLEST_BYTES: u64 = 32 << 20;
/// A collection in steady use has less of its files free.
const SMALLEST_SHARE: f64 = 0.4;

pub fn finding(facts: &Facts) -> Option<Finding> {
    let (audited, storage) = (&facts.audited, facts.storage?);
    let (free, files, namespace) = (storage.reusable_bytes, storage.allocated_bytes, audited.namespace());
    let is_ours = audited.is_audited() || !audited.assignment.parents.is_empty();
    if !is_ours || free < SMALLEST_BYTES || (free as f64) < SMALLEST_SHARE * files as f64 {
        return None;
    }
    let message = format!(
        "{} of its {} on disk are free. The server uses that space for this collection's new documents, and does not give it back by itself.",
        ByteSize(free),
        ByteSize(files)
    );
    let (database, name) = (shell::quote(&namespace.database), shell::quote(&namespace.collection));
    let command = format!("db.getSiblingDB({database}).runCommand({{ compact: {name} }});");
    let advice = "To give it back, run this at a quiet time on each member itself, not on mongos: the secondaries first, then the primary once it has stepped down.";
    Some(audited.finding(Code::SpaceReclaimable, Severity::Info, message, fix::script(advice, &command)))
}
