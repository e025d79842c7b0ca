//! The kinds of thing that are read, archived and deleted as one, and all that differs between them in MongoDB.

use bson::{Document, RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, doc, rawdoc};

use super::series::{self, Series};
use crate::{
    model::{Dates, TimeField, TimeRange, compare_values},
    mongo::catalog::Collection,
};

/// The server compares a document with each in a list, so a longer one is halved by `_id` first.
const LONGEST_LIST: usize = 16;

#[derive(Clone, Debug)]
pub enum Source {
    Documents,
    /// The measurements of a time series cannot be told apart or deleted under a guard. Its buckets can.
    Buckets(Series),
    /// Documents whose parent has gone. Its time was theirs, so no time is read from them.
    Children,
}

/// Which of a document's dates must lie before the end of a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DueBy {
    Earliest,
    Latest,
}

impl Source {
    pub fn of(collection: &Collection) -> Self {
        Series::of(collection).map_or(Self::Documents, Self::Buckets)
    }

    /// Whether the server stores what the application wrote. Then a query applies to it, it has an `_id` of its own,
    /// and its time can be missing or edited.
    pub fn is_as_written(&self) -> bool {
        !matches!(self, Self::Buckets(_))
    }

    /// The number of documents that it stands for.
    pub fn weight(&self, stored: &RawDocument) -> u64 {
        match self {
            Self::Documents | Self::Children => 1,
            Self::Buckets(series) => series.size(stored).unwrap_or(1) as u64,
        }
    }

    /// About the size of those documents. Each measurement repeats the metadata, and is like its bucket's highest values.
    pub fn unpacked_bytes(&self, stored: &RawDocument) -> usize {
        let size = stored.as_bytes().len();
        if self.is_as_written() {
            return size;
        }
        let highest = stored.get_document("control").and_then(|control| control.get_document("max"));
        let meta =
            stored.iter_elements().flatten().find(|element| element.key() == "meta").map_or(0, |meta| meta.size());
        let each = meta + highest.map_or(0, |highest| highest.as_bytes().len());
        size.max(each.saturating_mul(self.weight(stored) as usize))
    }

    /// When a round of deletion is worth starting. A bucket that is only partly due gets one, which counts it.
    pub fn due_by(&self) -> DueBy {
        match self {
            Self::Documents | Self::Children => DueBy::Latest,
            Self::Buckets(_) => DueBy::Earliest,
        }
    }

    pub fn dates(&self, field: &TimeField, stored: &RawDocument) -> Option<Dates> {
        match self {
            Self::Documents => field.read(stored),
            Self::Buckets(series) => series.dates(stored),
            Self::Children => None,
        }
    }

    pub(super) fn within(&self, field: &TimeField, range: TimeRange) -> Document {
        match self {
            Self::Documents => field.within(range),
            Self::Buckets(series) => series.starting_within(range),
            Self::Children => Document::new(),
        }
    }

    /// A projection that keeps what [`Self::dates`] and [`Self::weight`] read.
    pub(super) fn times_only(&self, field: &TimeField) -> Document {
        match self {
            Self::Documents | Self::Children => doc! { &field.path: 1 },
            Self::Buckets(_) => doc! { "control": 1, format!("data.{}", field.path): 1 },
        }
    }

    /// Matches those of `stored` that the server still has unchanged, under the simple collation.
    pub(in crate::mongo) fn unchanged<'a>(&self, stored: &'a [RawDocumentBuf]) -> RawDocumentBuf {
        match self {
            Self::Documents | Self::Children => {
                let with_id =
                    |one: &'a RawDocumentBuf| (one.get("_id").ok().flatten().unwrap_or(RawBsonRef::Null), one);
                let mut by_id: Vec<_> = stored.iter().map(with_id).collect();
                by_id.sort_by(|a, b| compare_values(a.0, b.0));
                rawdoc! { "$expr": is_among(&by_id) }
            }
            Self::Buckets(_) => series::unchanged(&stored.iter().map(AsRef::as_ref).collect::<Vec<_>>()),
        }
    }
}

/// Whether `$$ROOT` equals one of these documents, which are in the order of their `_id`s.
fn is_among(documents: &[(RawBsonRef<'_>, &RawDocumentBuf)]) -> RawDocumentBuf {
    let middle = documents.get(documents.len() / 2).map(|(id, _)| *id);
    // Shards can have documents with one `_id`, which must stay on one side.
    let lower = middle.map_or(0, |middle| documents.partition_point(|(id, _)| compare_values(*id, middle).is_lt()));
    match middle.filter(|_| documents.len() > LONGEST_LIST && lower > 0) {
        Some(middle) => {
            let is_lower = rawdoc! { "$lt": ["$_id", { "$literal": RawBson::from(middle) }] };
            rawdoc! { "$cond": [is_lower, is_among(&documents[..lower]), is_among(&documents[lower..])] }
        }
        None => {
            rawdoc! { "$in": ["$$ROOT", { "$literal": documents.iter().map(|(_, one)| *one).collect::<RawArrayBuf>() }] }
        }
    }
}
