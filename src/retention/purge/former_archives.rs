//! Archives that hold copies of a collection, and that no command reaches any more.

use std::{collections::BTreeSet, path::Path};

use futures::future::join_all;

use crate::{
    archive::{ArchiveError, CollectionArchive, OtherArchive, Store},
    model::{Namespace, shell},
    mongo::control::{ArchivePlace, UsedArchive},
    policy::{ArchiveConfig, Config, Location},
};

/// Whether it has left the policy file. `is_reached` says that an archive of the file has its identity: it was moved
/// there if its old folder is gone, and otherwise only copied.
pub fn is_unlisted(config: &Config, used: &UsedArchive, is_reached: bool) -> bool {
    let folder = Path::new(&used.place.url);
    let was_moved = || is_reached && folder.is_absolute() && matches!(folder.try_exists(), Ok(false));
    !config.has_archive_at(&used.place.url) && !was_moved()
}

/// The identities of those folders whose owner can be read.
pub async fn identities<'a>(folders: impl IntoIterator<Item = &'a CollectionArchive>) -> Vec<String> {
    let owners = join_all(folders.into_iter().map(CollectionArchive::owner)).await;
    owners.into_iter().flatten().flatten().map(|owner| owner.archive_id).collect()
}

/// The archives that these folders know to hold copies of their collection too.
pub async fn recorded_in(folders: &[CollectionArchive]) -> Result<BTreeSet<UsedArchive>, ArchiveError> {
    let mut used = BTreeSet::new();
    for folder in folders {
        for OtherArchive { url, archive_id } in folder.other_archives().await? {
            used.insert(UsedArchive { place: ArchivePlace { namespace: folder.namespace.clone(), url }, archive_id });
        }
    }
    Ok(used)
}

/// The end of a message about an archive that is out of reach.
pub fn if_destroyed(ArchivePlace { namespace, url }: &ArchivePlace) -> String {
    let (name, url) = (shell::word(&namespace.to_string()), shell::word(url));
    format!("If it was destroyed, run `retentiond archive write-off --collection {name} --archive {url}`")
}

/// Whether the collection's folder is still there, or cannot be read. A bucket that has left the policy file cannot be asked.
pub async fn is_intact(config: &Config, namespace: &Namespace, url: &str) -> bool {
    let folder = ArchiveConfig::plain(url.into(), Location::Folder(url.into()));
    let listed = config.archive_at(url);
    if listed.is_none() && matches!(Path::new(url).try_exists(), Ok(false)) {
        return false;
    }
    let owner = async { Store::open(listed.map_or(&folder, |listed| listed)).await?.archive(namespace).owner().await };
    !matches!(owner.await, Ok(None))
}
