//! Reads the archive for the browser, within limits on rows, bytes and time.

use std::{future::ready, time::Duration};

use bson::{Bson, Document, RawDocument, Utf8Lossy};
use bytes::Bytes;
use serde::Deserialize;

use crate::{
    archive::{ArchiveError, ArchiveSet, Found, Search, SearchDepth, Selection, Store, write_json},
    model::{Matcher, Namespace, parse_time},
    policy::Config,
    retention::{Mistake, mistakes},
};

const PARTIAL: &str = "These documents are partial: the policy archived only the `fields` that it lists.";
const INEXACT: &str = "Some text is not UTF-8, and had bytes replaced. The BSON download is exact.";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BrowseRequest {
    pub collection: String,
    pub from: String,
    pub to: String,
    #[serde(rename = "where")]
    pub filter: String,
    pub skip: usize,
    pub bson: bool,
    /// Show a page in place of a download that would be incomplete.
    pub ask: bool,
}

#[derive(Clone, Copy)]
pub enum Notation {
    /// Relaxed Extended JSON, which shows dates and numbers as people write them but loses number types.
    Readable,
    Canonical,
    Bson,
}

impl Notation {
    /// Also whether all of its text came through.
    fn render(self, document: &[u8]) -> Option<(Vec<u8>, bool)> {
        let (raw, mut line) = (RawDocument::from_bytes(document).ok()?, Vec::new());
        let is_exact = match self {
            Self::Bson => return Some((document.to_vec(), true)),
            Self::Canonical => write_json(&mut line, raw).ok()?,
            Self::Readable => {
                let is_exact = write_json(&mut std::io::sink(), raw).ok()?;
                let Utf8Lossy(readable) = Utf8Lossy::<Document>::try_from(raw).ok()?;
                serde_json::to_writer(&mut line, &Bson::Document(readable).into_relaxed_extjson()).ok()?;
                is_exact
            }
        };
        line.push(b'\n');
        Some((line, is_exact))
    }
}

#[derive(Clone, Copy)]
pub struct BrowsePlan {
    notation: Notation,
    rows: usize,
    bytes: usize,
    time: Duration,
}

impl BrowsePlan {
    pub const PAGE: Self =
        Self { notation: Notation::Readable, rows: 50, bytes: 1 << 20, time: Duration::from_secs(15) };

    pub fn download(notation: Notation) -> Self {
        Self { notation, rows: 100_000, bytes: 32 << 20, time: Duration::from_secs(60) }
    }
}

#[derive(Default)]
pub struct Extract {
    /// Each as a line of JSON or as BSON.
    pub documents: Vec<Bytes>,
    /// More documents match.
    pub has_more: bool,
    /// Other reasons why the result may be incomplete.
    pub notes: Vec<String>,
    size: usize,
    passed: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum BrowseError {
    #[error("{field}: {cause}")]
    Input { field: &'static str, cause: String },
    #[error(transparent)]
    Archive(#[from] ArchiveError),
}

fn parsed<T, E: ToString>(
    field: &'static str,
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, BrowseError> {
    let given = Some(text).filter(|text| !text.trim().is_empty());
    given.map(parse).transpose().map_err(|error| bad_input(field, error))
}

fn bad_input(field: &'static str, cause: impl ToString) -> BrowseError {
    BrowseError::Input { field, cause: cause.to_string() }
}

impl BrowseRequest {
    fn selection(&self) -> Result<Selection, BrowseError> {
        let (from, to) = (parsed("From", &self.from, parse_time)?, parsed("Before", &self.to, parse_time)?);
        if let Some(mistake) = mistakes::in_range(from, to) {
            return Err(bad_input("From and Before", mistake));
        }
        let filter = parsed("Filter", &self.filter, Matcher::parse)?;
        Ok(Selection { range: Selection::between(from, to), filter, all_versions: false, latest_export_first: false })
    }

    /// `live` are the collections that the daemon works on.
    pub async fn read(&self, config: &Config, live: &[&Namespace], plan: BrowsePlan) -> Result<Extract, BrowseError> {
        let is_exact = live.iter().any(|name| name.to_string() == self.collection);
        let name = if is_exact { &self.collection } else { self.collection.trim() };
        let namespace = name.parse::<Namespace>().map_err(|error| bad_input("Collection", error))?;
        let (selection, mut extract) = (self.selection()?, Extract::default());
        let search = async {
            let (configured, mut archives, mut in_use) = (config.distinct_archives(), Vec::new(), Vec::new());
            for settings in &configured {
                archives.push(Store::open(settings).await?.archive(&namespace));
            }
            let search = Search::start(ArchiveSet::of(&archives), selection.clone(), SearchDepth::FirstPage).await?;
            self.fill(search, plan, &mut extract).await?;
            for archive in archives {
                in_use.extend(archive.has_batches().await?.then_some(archive));
            }
            if !in_use.is_empty() {
                return mistakes::in_search(&in_use, &selection, extract.passed > 0).await;
            }
            mistakes::in_collection(config, &configured, &namespace, ready(live.contains(&&namespace))).await
        };
        match tokio::time::timeout(plan.time, search).await {
            Ok(Err(error)) => return Err(error.into()),
            Ok(Ok(None)) => {}
            Ok(Ok(Some(mistake))) => {
                let field = if matches!(mistake, Mistake::Collection { .. }) { "Collection" } else { "Filter" };
                let error = bad_input(field, mistake);
                if extract.passed == 0 && extract.notes.is_empty() {
                    return Err(error);
                }
                extract.notes.push(error.to_string());
            }
            Err(_) => extract.notes.push(format!(
                "Cut off after {} seconds. Narrow the time range, or use `retentiond archive find`.",
                plan.time.as_secs()
            )),
        }
        Ok(extract)
    }

    async fn fill(&self, mut search: Search, plan: BrowsePlan, extract: &mut Extract) -> Result<(), ArchiveError> {
        while !extract.has_more
            && let Some(found) = search.next().await?
        {
            match found {
                Found::Documents { documents, manifest, .. } => {
                    let is_new = !documents.is_empty() && extract.notes.iter().all(|note| note != PARTIAL);
                    extract.notes.extend((is_new && manifest.origin.fields.is_some()).then(|| PARTIAL.to_owned()));
                    documents.iter().for_each(|document| self.add(document, plan, extract))
                }
                Found::Damaged { is_replaced: true, .. } => {}
                Found::Damaged { damage, .. } => extract.notes.push(format!("Not read: {damage}")),
            }
        }
        extract.notes.extend(search.warnings.into_iter().map(|warning| format!("Note: {warning}.")));
        Ok(())
    }

    /// The first document always fits, so that paging gets past a large one.
    fn add(&self, document: &[u8], plan: BrowsePlan, extract: &mut Extract) {
        extract.passed += 1;
        if extract.has_more || extract.passed <= self.skip {
            return;
        }
        let (rendered, is_exact) = plan.notation.render(document).unwrap_or_else(|| {
            extract.notes.push("A document cannot be shown as JSON; it is in the BSON download.".into());
            (Vec::new(), true)
        });
        if !is_exact && !extract.notes.iter().any(|note| note == INEXACT) {
            extract.notes.push(INEXACT.into());
        }
        extract.size += rendered.len();
        extract.has_more =
            extract.documents.len() == plan.rows || (extract.size > plan.bytes && !extract.documents.is_empty());
        extract.documents.extend((!extract.has_more).then(|| rendered.into()));
    }
}
