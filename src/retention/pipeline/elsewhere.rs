//! Which copies in a folder may be followed by a later version in another: in another archive, or under another name
//! of the collection. It is pure.

use crate::{
    archive::OtherFolders,
    mongo::control::{ExportSpan, Exporter},
    policy::Config,
};

#[derive(Default)]
pub struct Elsewhere {
    /// For a document that is about to go or has just been edited. Each copy that is older than a batch of another
    /// folder is made again, since only reading all those batches could rule out a version with another time.
    pub strict: OtherFolders,
    /// For a scan. It comes by again and again, and must not copy everything each time that another policy has written.
    pub lenient: OtherFolders,
}

impl Elsewhere {
    pub fn of(own: &Exporter, spans: &[ExportSpan], config: &Config) -> Self {
        let (here, others): (Vec<_>, Vec<_>) = spans.iter().partition(|one| one.exporter.archive_id == own.archive_id);
        // Copies from before the first record are of an earlier release, which kept none.
        let unrecorded = here.iter().map(|one| one.first.saturating_sub(1)).min().unwrap_or(u64::MAX);
        let last = others.iter().map(|one| one.last).fold(unrecorded, u64::max);
        let (ended, beside): (Vec<&ExportSpan>, Vec<_>) = others
            .into_iter()
            .partition(|one| one.exporter.policy == own.policy || one.exporter.place.namespace != own.place.namespace);
        let listed = |one: &ExportSpan| Some((config.archive_at(&one.exporter.place.url)?.clone(), one.last));
        Self {
            strict: OtherFolders { doubted_until: Some(last), searched: Vec::new() },
            lenient: OtherFolders {
                doubted_until: ended.iter().map(|one| one.last).max(),
                searched: beside.into_iter().filter_map(listed).collect(),
            },
        }
    }
}
