//! The other archives that hold copies of a collection, for a search that cannot ask the control database.

use serde::{Deserialize, Serialize};

use super::CollectionArchive;
use crate::archive::format::{Digest, Result};

const FOLDER: &str = "_elsewhere";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OtherArchive {
    pub url: String,
    pub archive_id: String,
}

fn file_for(url: &str) -> String {
    format!("{FOLDER}/{}", Digest::of(url.as_bytes()).hex())
}

impl CollectionArchive {
    pub async fn other_archives(&self) -> Result<Vec<OtherArchive>> {
        let files = self.read_folder::<OtherArchive>(&self.path(FOLDER)).await?;
        files.into_iter().map(|(_, other)| Ok(other?)).collect()
    }

    /// It mends a damaged record too.
    pub async fn note_other_archives(&self, others: &[OtherArchive]) -> Result<()> {
        if others.is_empty() {
            return Ok(());
        }
        let files = self.read_folder::<OtherArchive>(&self.path(FOLDER)).await?;
        let known: Vec<OtherArchive> = files.into_iter().filter_map(|(_, other)| other.ok()).collect();
        for other in others.iter().filter(|other| !known.contains(other)) {
            self.replace_sealed(&file_for(&other.url), other).await?;
        }
        Ok(())
    }

    pub async fn forget_other_archive(&self, url: &str) -> Result<()> {
        self.store.remove(&self.path(&file_for(url))).await
    }
}
