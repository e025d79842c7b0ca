//! What an erase is asked for, and which folders hold that collection, under any name that it has had.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    archive::{CollectionArchive, HoldMatcher, Lead, Store},
    model::{Matcher, Namespace},
    mongo::{
        Mongo,
        control::{Control, Identified, Lineage},
    },
    policy::{ArchiveConfig, Config},
    retention::{base::WorkError, holds},
};

type Uuids = BTreeSet<String>;

#[derive(Clone, Copy)]
pub struct EraseRequest<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    pub collection: &'a Namespace,
    /// Those to erase from. The others of the policy file are only searched.
    pub archives: &'a [&'a ArchiveConfig],
    pub subject: &'a Matcher,
    /// Keeps every version of the live documents that are held, though the holds may match none of those.
    pub held_live: Option<&'a HoldMatcher>,
    /// To the versions of live documents that a preview takes for deleted.
    pub leads: &'a [Lead],
    pub trust: QueryTrust,
    /// Called for each batch.
    pub tick: &'a dyn Fn(),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueryTrust {
    /// A person wrote the query, so it is checked for mistakes.
    Typed,
    Checked,
    /// It has a field that may be misspelt, for which no receipt must vouch.
    Doubted,
}

pub struct Folders {
    /// All that lies under the name itself, and the collection's batches under its other names.
    pub certain: Vec<Folder>,
    /// The batches of collections that it may have been, or that had its name before it.
    pub doubtful: Vec<CollectionArchive>,
    /// Its names that have no folder. A bucket may have old versions of one that was deleted.
    pub absent: Vec<CollectionArchive>,
    /// The name itself, and the one that the collection has now.
    pub live: BTreeSet<Namespace>,
}

pub struct Folder {
    pub archive: CollectionArchive,
    /// No other collection has written to it, or it has the name that was asked for.
    pub is_whole: bool,
    /// A collection that wrote to it exists here under another name, so it is this cluster's whatever `_owner` says.
    pub is_left_behind: bool,
}

/// The UUIDs that a name stands for.
#[derive(Debug, PartialEq)]
struct Kin {
    certain: Uuids,
    doubtful: Uuids,
}

fn history(lineage: &Lineage) -> impl Iterator<Item = &Identified> {
    [&lineage.current].into_iter().chain(&lineage.former)
}

impl Kin {
    /// `bearers` are all that have had the name. While one of them has it, the name means that one.
    fn of(present: Option<String>, bearers: &Uuids, lineages: &[&Lineage]) -> Self {
        let meant = present.map_or_else(|| bearers.clone(), |present| Uuids::from([present]));
        let (mut certain, mut doubtful) = (meant.clone(), bearers.clone());
        for lineage in lineages {
            let proven = || [&lineage.current.uuid].into_iter().chain(&lineage.proven);
            if proven().any(|uuid| meant.contains(uuid)) {
                certain.extend(proven().cloned());
            }
            if history(lineage).any(|one| meant.contains(&one.uuid) || bearers.contains(&one.uuid)) {
                doubtful.extend(history(lineage).map(|one| one.uuid.clone()));
            }
        }
        Self { doubtful: &doubtful - &certain, certain }
    }

    fn includes(&self, uuid: &str) -> bool {
        self.certain.contains(uuid) || self.doubtful.contains(uuid)
    }
}

impl Folders {
    /// It only reads.
    pub async fn find(request: &EraseRequest<'_>, control: &Control, stores: &[Store]) -> Result<Self, WorkError> {
        let EraseRequest { mongo, config, collection: name, .. } = *request;
        let followed = holds::trace(mongo, control, config, Vec::new()).await?;
        let lineages: Vec<&Lineage> = followed.lineages().collect();
        let recorded = || lineages.iter().flat_map(|lineage| history(lineage));
        let recorded_under = |name: &Namespace| -> Uuids {
            recorded().filter(|one| one.namespace == *name).map(|one| one.uuid.clone()).collect()
        };
        let (mut certain, mut doubtful, mut bearers) = (Vec::new(), Vec::new(), recorded_under(name));
        let mut found = Vec::new();
        for archive in stores.iter().map(|store| store.archive(name)) {
            let Some(uuids) = archive.collections().await? else { continue };
            bearers.extend(uuids.iter().cloned());
            found.push((archive, uuids));
        }
        let present = mongo.describe(name).await?.and_then(|one| one.uuid).map(|uuid| uuid.to_string());
        let kin = Kin::of(present.clone(), &bearers, &lineages);

        // A UUID never leaves its database.
        let related = recorded().filter(|one| kin.includes(&one.uuid)).map(|one| &one.namespace.database);
        let databases: BTreeSet<&String> = related.chain([&name.database]).collect();
        for store in stores {
            for archive in store.archives_of(|database| databases.iter().any(|one| *one == database)).await? {
                if archive.namespace != *name
                    && let Some(uuids) = archive.collections().await?
                {
                    let uuids = &uuids | &recorded_under(&archive.namespace);
                    found.push((archive, uuids));
                }
            }
        }

        let listed = followed.collections.iter().filter_map(|one| Some((one.uuid?.to_string(), &one.namespace)));
        let mut live: BTreeMap<String, &Namespace> = listed.chain(present.map(|uuid| (uuid, name))).collect();
        live.retain(|uuid, _| kin.certain.contains(uuid));
        for (archive, uuids) in found {
            let is_named = archive.namespace == *name;
            if !is_named && !uuids.is_disjoint(&kin.doubtful) {
                doubtful.push(archive.only(&uuids & &kin.doubtful));
            }
            if is_named || !uuids.is_disjoint(&kin.certain) {
                let is_whole = is_named || uuids.is_subset(&kin.certain);
                let is_left_behind = live.iter().any(|(uuid, now)| uuids.contains(uuid) && **now != archive.namespace);
                let archive = if is_whole { archive } else { archive.only(&uuids & &kin.certain) };
                certain.push(Folder { archive, is_whole, is_left_behind });
            }
        }
        // Where the control database has forgotten a rename into another database, the archive still tells of it.
        for Folder { archive, .. } in certain.iter().filter(|one| one.archive.namespace == *name) {
            for other in archive.under_other_names().await? {
                if !databases.contains(&other.namespace.database) && other.has_batches().await? {
                    doubtful.push(other);
                }
            }
        }
        let had = recorded().filter(|one| kin.certain.contains(&one.uuid)).map(|one| &one.namespace);
        let had: BTreeSet<&Namespace> = had.chain([name]).collect();
        let mut absent: Vec<CollectionArchive> =
            stores.iter().flat_map(|store| had.iter().map(|name| store.archive(name))).collect();
        absent.retain(|archive| {
            certain.iter().all(|one| one.archive.name() != archive.name() || one.archive.namespace != archive.namespace)
        });
        Ok(Self { certain, doubtful, absent, live: live.into_values().chain([name]).cloned().collect() })
    }

    /// Those under which something can be written to the collection's folders.
    pub fn names(&self) -> BTreeSet<Namespace> {
        self.certain.iter().map(|folder| &folder.archive.namespace).chain(&self.live).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uuids(letters: &str) -> Uuids {
        letters.chars().map(String::from).collect()
    }

    fn lineage(current: &str, former: &str, proven: &str) -> Lineage {
        let identified = |uuid: String| Identified { namespace: Namespace::new(&uuid, "events"), uuid };
        Lineage {
            current: identified(current.into()),
            former: uuids(former).into_iter().map(identified).collect(),
            proven: uuids(proven).into_iter().collect(),
            samples: Vec::new(),
            gone_at: None,
        }
    }

    #[test]
    fn only_a_proven_link_is_certain_in_either_direction() {
        let (moved, unrelated) = (lineage("c", "ab", "b"), lineage("z", "y", "y"));
        let kin =
            |present: Option<&str>, bearers| Kin::of(present.map(Into::into), &uuids(bearers), &[&moved, &unrelated]);
        assert_eq!(kin(Some("c"), "c"), Kin { certain: uuids("bc"), doubtful: uuids("a") });
        assert_eq!(kin(None, "b"), Kin { certain: uuids("bc"), doubtful: uuids("a") });
        assert_eq!(kin(None, "a"), Kin { certain: uuids("a"), doubtful: uuids("bc") });
        assert_eq!(kin(Some("n"), "bn"), Kin { certain: uuids("n"), doubtful: uuids("abc") });
    }
}
