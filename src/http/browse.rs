//! Reads the archive for the browser, within limits on rows, bytes and time.

use std::time::Duration;

use bson::{Bson, RawDocument};
use bytes::Bytes;
use serde::Deserialize;

use crate::{
    archive::{ArchiveError, Effort, Found, Search, Selection, ShelfSet, Store, write_json},
    policy::{Config, Matcher, Moment, Namespace},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    pub collection: String,
    pub from: String,
    pub to: String,
    #[serde(rename = "where")]
    pub filter: String,
    pub skip: usize,
    pub bson: bool,
}

#[derive(Clone, Copy)]
pub enum Notation {
    /// Relaxed Extended JSON, which shows dates and numbers as people write them but loses number types.
    Readable,
    Canonical,
    Bson,
}

impl Notation {
    fn render(self, document: &[u8]) -> Option<Vec<u8>> {
        let (raw, mut line) = (RawDocument::from_bytes(document).ok()?, Vec::new());
        match self {
            Self::Bson => return Some(document.to_vec()),
            Self::Canonical => write_json(&mut line, raw).ok()?,
            Self::Readable => {
                let relaxed = Bson::Document(raw.try_into().ok()?).into_relaxed_extjson();
                serde_json::to_writer(&mut line, &relaxed).ok()?;
            }
        }
        line.push(b'\n');
        Some(line)
    }
}

#[derive(Clone, Copy)]
pub struct Plan {
    notation: Notation,
    rows: usize,
    bytes: usize,
    time: Duration,
}

impl Plan {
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
    given.map(parse).transpose().map_err(|error| BrowseError::Input { field, cause: error.to_string() })
}

impl Request {
    fn selection(&self) -> Result<Selection, BrowseError> {
        let (from, to) =
            (parsed("From", &self.from, str::parse::<Moment>)?, parsed("Before", &self.to, str::parse::<Moment>)?);
        let range = Selection::between(from, to);
        Ok(Selection {
            range,
            filter: parsed("Filter", &self.filter, Matcher::parse)?,
            all_versions: false,
            backwards: false,
        })
    }

    pub async fn read(&self, config: &Config, plan: Plan) -> Result<Extract, BrowseError> {
        let namespace = self
            .collection
            .parse::<Namespace>()
            .map_err(|error| BrowseError::Input { field: "Collection", cause: error.to_string() })?;
        let (selection, mut extract) = (self.selection()?, Extract::default());
        match tokio::time::timeout(plan.time, self.fill(config, &namespace, selection, plan, &mut extract)).await {
            Ok(filled) => filled?,
            Err(_) => extract.notes.push(format!(
                "Cut off after {} seconds. Narrow the time range, or use `retentiond archive find`.",
                plan.time.as_secs()
            )),
        }
        Ok(extract)
    }

    async fn fill(
        &self,
        config: &Config,
        namespace: &Namespace,
        selection: Selection,
        plan: Plan,
        extract: &mut Extract,
    ) -> Result<(), ArchiveError> {
        let mut shelves = Vec::new();
        for archive in config.distinct_archives() {
            shelves.push(Store::open(archive).await?.shelf(namespace));
        }
        let mut search = Search::start(ShelfSet::of(&shelves), selection, Effort::FirstPage).await?;
        while !extract.has_more
            && let Some(found) = search.next().await?
        {
            match found {
                Found::Documents { documents, .. } => {
                    documents.iter().for_each(|document| self.add(document, plan, extract))
                }
                Found::Damaged { is_replaced: true, .. } => {}
                Found::Damaged { damage, .. } => extract.notes.push(format!("Not read: {damage}")),
            }
        }
        extract.notes.extend(search.into_warnings().into_iter().map(|warning| format!("Note: {warning}.")));
        Ok(())
    }

    /// The first document always fits, so that paging gets past a large one.
    fn add(&self, document: &[u8], plan: Plan, extract: &mut Extract) {
        extract.passed += 1;
        if extract.has_more || extract.passed <= self.skip {
            return;
        }
        let rendered = plan.notation.render(document).unwrap_or_else(|| {
            extract.notes.push("A document cannot be shown as JSON; it is in the BSON download.".into());
            Vec::new()
        });
        extract.size += rendered.len();
        extract.has_more =
            extract.documents.len() == plan.rows || (extract.size > plan.bytes && !extract.documents.is_empty());
        extract.documents.extend((!extract.has_more).then(|| rendered.into()));
    }
}
