//! `subject show`: every live document of a person and every archived version, with their children. It only reads.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use bson::RawDocument;
use itertools::Itertools;
use serde::Serialize;

use super::{
    live::{LiveFamilies, key_of},
    request::{SubjectPlace, SubjectRequest},
};
use crate::{
    archive::{ArchiveSet, CollectionArchive, Digest, Entry, Found, Manifest, Search, SearchDepth, Selection},
    model::{Link, Links, Namespace, TimeRange},
    mongo::Mongo,
    retention::{
        base::{LinkKeys, WorkError},
        purge::{identities, if_destroyed, is_unlisted},
    },
};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Whence {
    Live,
    Archive,
}

type Showing<'a> = &'a mut dyn FnMut(&Namespace, Whence, &RawDocument);

impl SubjectRequest<'_> {
    /// Gives why the answer may be incomplete.
    pub async fn show(&self, mongo: &Mongo, show: Showing<'_>) -> Result<Vec<String>, WorkError> {
        let (mut problems, mut shown) = (Vec::new(), HashSet::new());
        // A document can be reached in several ways, and lie in an archive and in its copy.
        let once: Showing<'_> = &mut |namespace, whence, document| {
            if shown.insert((namespace.clone(), whence, Digest::of(document.as_bytes()))) {
                show(namespace, whence, document);
            }
        };
        for place in &self.places {
            problems.extend(self.doubts(mongo, place).await?);
            show_live(mongo, place, once).await?;
            let folders = self.folders(&place.namespace).await?;
            for named in folders.iter().cloned().into_group_map_by(|folder| folder.namespace.clone()).into_values() {
                problems.extend(show_archived(&named, place, once).await?);
            }
            let (control, reached) = (mongo.control(&self.config.daemon.control_database), identities(&folders).await);
            for used in control.used_archives(Some(&place.namespace)).await? {
                if is_unlisted(self.config, &used, false) && !reached.contains(&used.archive_id) {
                    let (url, fix) = (&used.place.url, if_destroyed(&used.place));
                    problems.push(format!("the archive at {url:?} is not searched; add it under [archives]. {fix}"));
                }
            }
        }
        Ok(problems.into_iter().unique().collect())
    }
}

async fn show_live(mongo: &Mongo, place: &SubjectPlace, show: Showing<'_>) -> Result<(), WorkError> {
    let (namespace, families) = (&place.namespace, LiveFamilies { mongo, links: &place.links });
    mongo.each_match(namespace, place.query(), None, &mut |one| show(namespace, Whence::Live, &one)).await?;
    if place.links.down_from(namespace).next().is_none() {
        return Ok(());
    }
    for top in families.find(namespace, place.query()).await?.documents.iter().unique_by(|one| key_of(namespace, one)) {
        for group in families.below(namespace, top, None).await?.0 {
            for query in group.queries() {
                mongo
                    .each_match(&group.namespace, query, None, &mut |one| show(&group.namespace, Whence::Live, &one))
                    .await?;
            }
        }
    }
    Ok(())
}

/// `folders` have one name.
async fn show_archived(
    folders: &[CollectionArchive],
    place: &SubjectPlace,
    show: Showing<'_>,
) -> Result<Vec<String>, WorkError> {
    let Some(top) = folders.first().map(|folder| &folder.namespace) else { return Ok(Vec::new()) };
    let (mut links, mut problems, mut times) = (Links::default(), Vec::new(), Vec::<TimeRange>::new());
    for folder in folders {
        links.0.extend(folder.links().await?.0);
    }
    let mut keys: BTreeMap<&Link, LinkKeys> = links.iter().map(|link| (link, LinkKeys::of_parents(link))).collect();
    for name in links.top_down([top]) {
        let own = folders.iter().map(|folder| folder.store().archive(&name)).collect_vec();
        let filter = (name == *top).then(|| place.matcher.clone());
        let selection = Selection { range: TimeRange::ALL, filter, all_versions: true, latest_export_first: false };
        let mut search = Search::start(ArchiveSet::of(&own), selection, SearchDepth::FirstPage).await?;
        if name != *top {
            let mut batches = HashSet::new();
            for folder in &own {
                let all = folder.batches(TimeRange::ALL).await?.into_iter();
                batches.extend(all.filter(|one| times.iter().any(|range| range.overlaps(one.range))).map(|one| one.id));
            }
            let above = keys.extract_if(.., |link, _| link.child == name).map(|(_, keys)| keys).collect_vec();
            let belongs =
                move |at: &Manifest, copy: &Entry<'_>| above.iter().any(|one| !one.parents_of(at, copy).is_empty());
            search.narrow(&batches, Arc::new(belongs));
        }
        while let Some(found) = search.next().await? {
            match found {
                Found::Documents { documents, times: own_times, .. } => {
                    times.extend(TimeRange::spanning(own_times.iter().copied()));
                    for (bytes, time) in documents.iter().zip(own_times) {
                        let Ok(document) = RawDocument::from_bytes(bytes) else { continue };
                        show(&name, Whence::Archive, document);
                        let below = keys.iter_mut().filter(|(link, _)| link.parent == name);
                        below.for_each(|(_, keys)| keys.add(document, time, 0));
                    }
                }
                Found::Damaged { damage, is_replaced } => problems.extend((!is_replaced).then(|| damage.to_string())),
            }
        }
        problems.extend(search.warnings.iter().map(|warning| format!("{}: {warning}", name.escaped())));
    }
    Ok(problems)
}
