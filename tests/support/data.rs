//! Documents to seed, and their comparison.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use bson::{Bson, DateTime, Document, RawDocumentBuf, doc};
use rand::distr::{Alphanumeric, SampleString};

pub fn seconds_ago(seconds: i64) -> DateTime {
    DateTime::from_millis(DateTime::now().timestamp_millis() - seconds * 1000)
}

/// Negative for the future.
pub fn days_ago(days: i64) -> DateTime {
    seconds_ago(days * 86_400)
}

/// Text that hardly compresses.
pub fn noise(length: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), length)
}

/// `{_id, at, payload}` of about 150 bytes, where `at` is `days` old and rises by a millisecond with `_id`.
pub fn aged_documents(ids: Range<i32>, days: i64) -> Vec<Document> {
    let start = days_ago(days).timestamp_millis();
    ids.map(|id| {
        let at = DateTime::from_millis(start + i64::from(id));
        doc! { "_id": id, "at": at, "payload": noise(112) }
    })
    .collect()
}

pub fn raw(document: &Document) -> RawDocumentBuf {
    RawDocumentBuf::try_from(document).unwrap()
}

/// The same bytes the same number of times, in any order.
#[track_caller]
pub fn assert_same_documents(actual: &[RawDocumentBuf], expected: &[RawDocumentBuf]) {
    let mut surplus = BTreeMap::<&[u8], i64>::new();
    for (documents, weight) in [(actual, 1), (expected, -1)] {
        for document in documents {
            *surplus.entry(document.as_bytes()).or_default() += weight;
        }
    }
    surplus.retain(|_, count| *count != 0);
    let examples: Vec<String> = surplus
        .iter()
        .take(5)
        .map(|(bytes, count)| {
            let text = Document::from_reader(*bytes).unwrap().to_string();
            format!("{count:+} {text:.300}")
        })
        .collect();
    assert!(
        surplus.is_empty(),
        "got {} documents, expected {}; {} differ (+ surplus, - missing):\n{}",
        actual.len(),
        expected.len(),
        surplus.len(),
        examples.join("\n")
    );
}

/// Each of `expected` is among `kept`, which may hold further copies and other documents.
#[track_caller]
pub fn assert_none_lost(kept: &[RawDocumentBuf], expected: &[RawDocumentBuf]) {
    assert!(!expected.is_empty(), "nothing was expected");
    let kept: HashSet<&[u8]> = kept.iter().map(|document| document.as_bytes()).collect();
    let lost: Vec<_> = expected.iter().filter(|document| !kept.contains(document.as_bytes())).collect();
    assert!(lost.is_empty(), "{} of {} are lost, first {:?}", lost.len(), expected.len(), lost[0].get("_id"));
}

/// One Extended JSON document to a line.
#[track_caller]
pub fn parse_json_lines(text: &str) -> Vec<RawDocumentBuf> {
    text.lines()
        .map(|line| {
            let json: serde_json::Value = serde_json::from_str(line).unwrap();
            raw(Bson::try_from(json).unwrap().as_document().unwrap())
        })
        .collect()
}
