//! The files of a collection besides its batches and their entries in the index.

use crate::archive::{
    format::Result,
    store::{CollectionArchive, PENDING_FOLDER},
};

impl CollectionArchive {
    /// Their paths. Those under `_live` are empty, and the others are JSON.
    pub(super) async fn bookkeeping(&self) -> Result<Vec<String>> {
        let (mut paths, is_ours) = (Vec::new(), |name: &&String| name.starts_with('_') && !name.starts_with("_probe"));
        for top in [self.path(""), self.index_path("")] {
            let entries = self.store.entries(top.trim_end_matches('/')).await?;
            paths.extend(entries.files.iter().filter(is_ours).map(|file| format!("{top}{file}")));
            for folder in entries.folders.iter().filter(is_ours).filter(|folder| *folder != PENDING_FOLDER) {
                let files = self.store.entries(&format!("{top}{folder}")).await?.files;
                let own = files.iter().filter(|file| !file.contains('.'));
                paths.extend(own.map(|file| format!("{top}{folder}/{file}")));
            }
        }
        Ok(paths)
    }

    pub(super) fn is_marker(&self, path: &str) -> bool {
        path.starts_with(&self.path("_live/"))
    }

    /// Whether the file says that something is under way, and goes when that ends.
    pub(super) fn is_transient(&self, path: &str) -> bool {
        ["_live/", "_deleting/", "_erasing"].iter().any(|start| path.starts_with(&self.path(start)))
    }
}
