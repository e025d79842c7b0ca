//! What a retention of 30, 90 or 365 days would free, from a sample.

use std::{collections::BTreeSet, time::Duration};

use bson::{RawBsonRef, RawDocument, RawDocumentBuf};
use serde::Serialize;

use super::names::words;
use crate::{
    model::{Moment, Namespace, Placeholders, TimeField, TimeFormat},
    mongo::read::observe::SampledDocument,
};

const DAY: Duration = Duration::from_hours(24);
pub const SAVINGS_DAYS: [u32; 3] = [30, 90, 365];
/// A field that fewer documents have is not their time.
const USUAL: f64 = 0.8;
const MOST_PATHS: usize = 100;
const OF_CREATION: [&str; 8] = ["created", "create", "creation", "inserted", "timestamp", "ts", "time", "upload"];
const OF_SOMETHING_ELSE: [&str; 8] = ["birth", "birthday", "birthdate", "born", "dob", "expires", "expiry", "due"];

#[derive(Clone, Debug, Serialize)]
pub struct Savings {
    pub namespace: Namespace,
    /// That of its policy or TTL, or else a guess.
    pub time_field: String,
    pub sampled: usize,
    pub live_bytes: u64,
    /// Of the documents without such a time.
    pub undated_bytes: u64,
    pub estimates: [Freed; SAVINGS_DAYS.len()],
}

#[derive(Clone, Debug, Serialize)]
pub struct Unestimated {
    pub namespace: Namespace,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Freed {
    pub retain_days: u32,
    /// Before compression.
    pub bytes: u64,
}

fn time_in(field: &TimeField, document: &RawDocumentBuf) -> Option<Moment> {
    field.read(document).filter(|dates| !Placeholders::Undated.covers(*dates)).map(|dates| dates.latest)
}

fn date_paths(document: &RawDocument, above: &str, paths: &mut BTreeSet<String>) {
    for (key, value) in document.iter().map_while(Result::ok) {
        match value {
            RawBsonRef::DateTime(_) if paths.len() < MOST_PATHS => drop(paths.insert(format!("{above}{key}"))),
            RawBsonRef::Document(inner) => date_paths(inner, &format!("{above}{key}."), paths),
            _ => {}
        }
    }
}

/// A date that most documents have and that lies in the past, best one named after their creation. Or else the `_id`.
fn likely_field(documents: &[RawDocumentBuf], now: Moment) -> Option<TimeField> {
    let mut keys = BTreeSet::new();
    documents.iter().for_each(|one| date_paths(one, "", &mut keys));
    let has_word = |key: &str, list: &[&str]| words(key).iter().any(|word| list.contains(&word.as_str()));
    let mut keys = Vec::from_iter(keys.iter().map(String::as_str).filter(|key| !has_word(key, &OF_SOMETHING_ELSE)));
    keys.sort_by_key(|key| (key.contains('.'), !has_word(key, &OF_CREATION)));
    let by_id = TimeField::date("_id").narrowed(TimeFormat::ObjectId);
    keys.into_iter().map(TimeField::date).chain([by_id]).find(|field| {
        let past = documents.iter().filter(|one| time_in(field, one).is_some_and(|time| time <= now + DAY));
        past.count() as f64 >= USUAL * documents.len() as f64
    })
}

impl Savings {
    /// `None` if the documents have no time.
    pub fn estimate(
        namespace: &Namespace,
        live_bytes: u64,
        known: Option<TimeField>,
        sample: &[SampledDocument],
        now: Moment,
    ) -> Option<Self> {
        let documents: Vec<_> =
            sample.iter().map(|one| RawDocumentBuf::try_from(&one.fields).unwrap_or_default()).collect();
        let all = Some(sample.iter().map(|one| one.weight as f64).sum::<f64>()).filter(|all| *all > 0.0)?;
        let field = known.or_else(|| likely_field(&documents, now))?;
        let bytes_of = |is_meant: &dyn Fn(Option<Moment>) -> bool| {
            let meant = sample.iter().zip(&documents).filter(|(_, document)| is_meant(time_in(&field, document)));
            (meant.map(|(one, _)| one.weight as f64).sum::<f64>() / all * live_bytes as f64) as u64
        };
        let estimates = SAVINGS_DAYS.map(|retain_days| Freed {
            retain_days,
            bytes: bytes_of(&|time| time.is_some_and(|time| time < now - DAY * retain_days)),
        });
        let (namespace, undated_bytes) = (namespace.clone(), bytes_of(&|time| time.is_none()));
        Some(Self {
            namespace,
            time_field: field.path.clone(),
            sampled: sample.len(),
            live_bytes,
            undated_bytes,
            estimates,
        })
    }
}

#[cfg(test)]
mod tests {
    use bson::{Document, doc, oid::ObjectId};

    use super::*;

    const NOW: Moment = Moment::from_millis(1_800_000_000_000);

    fn estimate(documents: &[(u64, Document)]) -> Option<(String, [u64; 3])> {
        let sample = documents.iter().cloned().map(|(weight, fields)| SampledDocument { weight, fields });
        let savings = Savings::estimate(&Namespace::new("a", "b"), 1000, None, &sample.collect::<Vec<_>>(), NOW)?;
        Some((savings.time_field, savings.estimates.map(|freed| freed.bytes)))
    }

    #[test]
    fn it_goes_by_bytes_and_by_the_time_of_creation() {
        let aged = |days: u32| doc! { "accessedAt": NOW, "birthDate": NOW - DAY * 9000, "createdAt": NOW - DAY * days };
        let found = estimate(&[(10, aged(1)), (20, aged(40)), (70, aged(400))]);
        assert_eq!(found, Some(("createdAt".into(), [900, 700, 700])));
        assert_eq!(estimate(&[(1, doc! { "meta": aged(40) })]), Some(("meta.createdAt".into(), [1000, 0, 0])));
    }

    #[test]
    fn without_a_date_in_the_past_it_takes_the_id_or_nothing() {
        let old = ObjectId::from_parts(1_700_000_000, [0; 5], [0; 3]);
        assert_eq!(estimate(&[(1, doc! { "_id": old, "renewal": NOW + DAY * 9 })]), Some(("_id".into(), [1000; 3])));
        assert_eq!((estimate(&[(1, doc! { "dob": NOW - DAY * 9000 })]), estimate(&[])), (None, None));
    }
}
