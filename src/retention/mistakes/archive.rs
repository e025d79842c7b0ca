//! Looks in the archives for why nothing was found there.

use bson::{Document, RawDocument};

use super::{census::FieldCensus, nearest::nearest};
use crate::{
    archive::{ArchiveError, ArchiveSet, CollectionArchive, Digest, Found, Search, SearchDepth, Selection, Store},
    model::{Moment, Namespace, TimeRange},
    policy::{ArchiveConfig, Config, assign},
    retention::base::Mistake,
};

/// It reads from `range` on until each field has been seen with the type that `query` gives it, which one batch usually
/// shows. So a mistake is one by every archived document, of any time, and by those that were erased.
pub async fn in_query(
    archives: &[CollectionArchive],
    query: &Document,
    range: TimeRange,
) -> Result<Vec<Mistake>, ArchiveError> {
    let mut census = FieldCensus::new(query);
    let mut is_whole =
        read(archives, range, &mut census, |so_far| so_far.is_in_doubt() || so_far.seeks_garbled()).await?;
    if range != TimeRange::ALL {
        is_whole &= read(archives, TimeRange::ALL, &mut census, FieldCensus::is_in_doubt).await?;
    }
    if census.is_in_doubt() {
        for archive in archives {
            for receipt in archive.receipts().await?.into_iter().flatten() {
                census.add_shapes(|shape| receipt.shapes.contains(&digest(receipt.at, shape)));
            }
        }
    }
    // What could not be read may have the field, and the command reports that anyway. A near miss is told even so.
    let is_told = |mistake: &Mistake| is_whole || !matches!(mistake, Mistake::Field { near: None, .. });
    Ok(census.mistakes().into_iter().filter(is_told).collect())
}

/// The first mistake of a search that has run. One that found something can have a mistake only among alternatives.
pub async fn in_search(
    archives: &[CollectionArchive],
    selection: &Selection,
    has_found: bool,
) -> Result<Option<Mistake>, ArchiveError> {
    match selection.filter.as_ref().map(|matcher| matcher.filter.query()) {
        Some(query) if !has_found || FieldCensus::new(query).has_alternatives => {
            Ok(in_query(archives, query, selection.range).await?.into_iter().next())
        }
        _ => Ok(None),
    }
}

/// False if it passed a damaged batch.
async fn read(
    archives: &[CollectionArchive],
    range: TimeRange,
    census: &mut FieldCensus,
    wants_more: fn(&FieldCensus) -> bool,
) -> Result<bool, ArchiveError> {
    if !wants_more(census) {
        return Ok(true);
    }
    let selection = Selection { range, filter: None, all_versions: true, latest_export_first: true };
    let mut search = Search::start(ArchiveSet::of(archives), selection, SearchDepth::FirstPage).await?;
    let mut is_whole = true;
    while wants_more(census)
        && let Some(found) = search.next().await?
    {
        match found {
            Found::Documents { documents, .. } => {
                documents.iter().filter_map(|bytes| RawDocument::from_bytes(bytes).ok()).for_each(|one| census.add(one))
            }
            Found::Damaged { is_replaced, .. } => is_whole &= is_replaced,
        }
    }
    Ok(is_whole)
}

/// Why no document can lie between these two bounds.
pub fn in_range(from: Option<Moment>, to: Option<Moment>) -> Option<Mistake> {
    match from.zip(to)? {
        (from, to) if from > to => Some(Mistake::SwappedBounds),
        (from, to) => (from == to).then_some(Mistake::SameBounds),
    }
}

/// What the receipt of an erasure at this time keeps of its query, so that the same one is not later taken for a mistake.
pub fn shapes(at: Moment, query: &Document) -> Vec<String> {
    FieldCensus::new(query).shapes().iter().map(|shape| digest(at, shape)).collect()
}

fn digest(salt: Moment, shape: &str) -> String {
    Digest::of(format!("{} {shape}", salt.millis()).as_bytes()).hex()
}

/// For a name that none of `archives` holds. It is no mistake if a policy will export that collection to one of them.
/// A pattern covers misspelt names too, so then it asks whether the collection `exists`.
pub async fn in_collection(
    config: &Config,
    archives: &[&ArchiveConfig],
    name: &Namespace,
    exists: impl Future<Output = bool>,
) -> Result<Option<Mistake>, ArchiveError> {
    let is_chosen =
        |store: &ArchiveConfig| archives.iter().any(|one| one.location.to_string() == store.location.to_string());
    let mut exporting: Vec<_> = assign(config, name).exporting().cloned().collect();
    exporting.retain(|policy| policy.store().is_some_and(|store| is_chosen(store)));
    let is_named =
        exporting.iter().flat_map(|policy| &policy.collections).any(|one| one.literal().as_ref() == Some(name))
            || exporting.iter().any(|policy| policy.named_members().contains(name));
    if is_named || !exporting.is_empty() && exists.await {
        return Ok(None);
    }
    let named = config.policies.iter().filter(|policy| policy.store().is_some()).flat_map(|policy| &policy.collections);
    let mut names: Vec<String> = named.filter_map(|pattern| Some(pattern.literal()?.to_string())).collect();
    for archive in archives {
        names.extend(Store::open(archive).await?.archives().await?.iter().map(|archive| archive.namespace.to_string()));
    }
    Ok(Some(Mistake::Collection { name: name.clone(), near: nearest(&name.to_string(), &names) }))
}
