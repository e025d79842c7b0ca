//! Indexes, and the choice of one through which to read in time order.

use std::cmp::Reverse;

use bson::{Bson, Document, doc};

use crate::model::{Filter, all_of, branches};

/// An index specification as the server lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Index(pub Document);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    /// Old clients wrote any number, of any type.
    pub fn of(value: &Bson) -> Self {
        if value.to_string().contains('-') { Self::Descending } else { Self::Ascending }
    }
}

impl Index {
    pub fn name(&self) -> &str {
        self.0.get_str("name").unwrap_or_default()
    }

    pub fn key(&self) -> Document {
        self.0.get_document("key").cloned().unwrap_or_default()
    }

    /// The first field, if the index keeps it in order: not hashed, text, geospatial or a wildcard.
    pub fn leading_field(&self) -> Option<(&str, Direction)> {
        let key = self.0.get_document("key").ok()?;
        if key.iter().any(|(field, kind)| field.ends_with("$**") || kind.as_str().is_some()) {
            return None;
        }
        let (field, direction) = key.iter().next()?;
        Some((field, Direction::of(direction)))
    }

    pub fn partial_filter(&self) -> Option<&Document> {
        self.0.get_document("partialFilterExpression").ok()
    }

    pub fn covers_the_same_as(&self, other: &Self) -> bool {
        let shape = |index: &Self| {
            let field = |(field, kind): (String, Bson)| (field, Direction::of(&kind), kind.as_str().map(str::to_owned));
            index.key().into_iter().map(field).collect::<Vec<_>>()
        };
        shape(self) == shape(other) && self.partial_filter() == other.partial_filter()
    }

    /// Old clients stored switches as numbers.
    pub fn flag(&self, name: &str) -> bool {
        let off = [Bson::Null, Bson::Boolean(false), Bson::Int32(0), Bson::Int64(0), Bson::Double(0.0)];
        self.0.get(name).is_some_and(|value| !off.contains(value))
    }

    pub fn is_clustered(&self) -> bool {
        self.flag("clustered")
    }

    /// The values to which `query` holds the fields that come before `field`. `None` unless it holds each to one, so
    /// that the times of its matches are in one run.
    pub fn pinned_before(&self, field: &str, query: &Document) -> Option<Document> {
        let (key, wanted) = (self.key(), conditions(query));
        self.leading_field().and(key.get(field))?;
        let is_value = |one: &&Bson| !matches!(one, Bson::Document(_) | Bson::RegularExpression(_) | Bson::Array(_));
        let pin =
            |name: &String| Some((name.clone(), wanted.iter().find_map(|one| one.get(name).filter(is_value))?.clone()));
        key.keys().take_while(|name| *name != field).map(pin).collect()
    }
}

/// An index that has all the matches of a query in the order of a time field.
#[derive(Clone, Debug)]
pub struct TimeIndex {
    pub index: Index,
    /// The values of the fields that come before the time.
    pinned: Document,
    pub direction: Direction,
}

impl TimeIndex {
    /// The one that holds the fewest other documents. `collation` is the collection's, and so the query's.
    pub fn best(indexes: &[Index], field: &str, query: &Document, collation: Option<&Document>) -> Option<Self> {
        let wanted = conditions(query);
        let is_sound = |one: &Self| {
            let own = one.index.0.get_document("collation").ok();
            // Under another collation, its filter takes in other documents than the same words do in the query.
            let means_the_same = own == collation || !one.index.partial_filter().is_some_and(compares_text);
            // Its bounds would depend on a collation, and so would a delete that compares bytes.
            means_the_same && (one.pinned.is_empty() || own.or(collation).is_none())
        };
        indexes.iter().filter_map(|index| Self::through(index, field, query)).filter(is_sound).min_by_key(|one| {
            let answered = conditions(&one.scope()).iter().filter(|condition| wanted.contains(condition)).count();
            // Such a delete leaves the filter out, and would then walk all of a partial index.
            let is_slow = collation.is_some() && one.index.partial_filter().is_some();
            (is_slow, Reverse(answered), one.direction == Direction::Descending, one.index.key().len())
        })
    }

    pub fn through(index: &Index, field: &str, query: &Document) -> Option<Self> {
        let pinned = index.pinned_before(field, query).filter(|_| !index.flag("hidden"))?;
        let root = |path: &str| path.split('.').next().map(str::to_owned);
        // Null matches several keys, and in one array with the time a value is indexed with only some of the dates.
        let is_one_run = pinned.iter().all(|(path, value)| {
            !matches!(value, Bson::Null | Bson::Undefined | Bson::MinKey | Bson::MaxKey) && root(path) != root(field)
        });
        let dated = all_of([query.clone(), doc! { field: { "$exists": true } }]);
        let holds_all = |only: &Document| *only == doc! { field: { "$type": "date" } } || Filter::implies(&dated, only);
        let direction = Direction::of(index.key().get(field)?);
        (is_one_run && index.partial_filter().is_none_or(holds_all)).then(|| Self {
            index: index.clone(),
            pinned,
            direction,
        })
    }

    pub fn name(&self) -> &str {
        self.index.name()
    }

    /// Matches the documents that a walk over the times meets.
    pub fn scope(&self) -> Document {
        all_of([self.pinned.clone(), self.index.partial_filter().cloned().unwrap_or_default()])
    }

    /// The first key with this time.
    pub fn bound(&self, time: Bson) -> Document {
        let mut leading = self.pinned.values().cloned().chain([time]);
        let lowest = |direction: Bson| match Direction::of(&direction) {
            Direction::Ascending => Bson::MinKey,
            Direction::Descending => Bson::MaxKey,
        };
        let value = |(field, direction)| (field, leading.next().unwrap_or_else(|| lowest(direction)));
        self.index.key().into_iter().map(value).collect()
    }
}

fn compares_text(filter: &Document) -> bool {
    fn has_text(value: &Bson) -> bool {
        match value {
            Bson::Document(inner) => compares_text(inner),
            Bson::Array(items) => items.iter().any(has_text),
            other => matches!(other, Bson::String(_) | Bson::Symbol(_)),
        }
    }
    filter.iter().any(|(key, value)| key != "$type" && has_text(value))
}

/// The conditions that a query joins with "and", one to a document.
pub fn conditions(query: &Document) -> Vec<Document> {
    let split = |(key, value): (&String, &Bson)| match value {
        Bson::Array(_) if key == "$and" => branches(value).flat_map(conditions).collect(),
        _ => vec![doc! { key: value }],
    };
    query.iter().flat_map(split).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(other: Document, field: &str, query: Document, is_collated: bool) -> String {
        let indexes = [Index(doc! { "name": "time", "key": { field: 1 } }), Index(other)];
        let collation = is_collated.then(|| doc! { "locale": "fr" });
        TimeIndex::best(&indexes, field, &query, collation.as_ref()).unwrap().name().to_owned()
    }

    #[test]
    fn an_index_that_answers_the_filter_is_chosen_only_where_it_has_every_match_in_one_run() {
        let both = doc! { "name": "both", "key": { "s": -1, "t": 1 } };
        let part = doc! { "name": "part", "key": { "t": 1 }, "partialFilterExpression": { "s": "closed" } };
        for index in [&both, &part] {
            assert_ne!(best(index.clone(), "t", doc! { "s": "closed", "x": 1 }, false), "time");
            for query in [
                doc! {},
                doc! { "s": { "$ne": 1 } },
                doc! { "s": null },
                doc! { "$or": [{ "s": "closed" }, { "x": 1 }] },
            ] {
                assert_eq!(best(index.clone(), "t", query, false), "time");
            }
        }
        assert_eq!(best(both.clone(), "t", doc! { "s": "closed" }, true), "time");
        let collated = doc! { "name": "both", "key": { "s": 1, "t": 1 }, "collation": { "locale": "fr" } };
        assert_eq!(best(collated, "t", doc! { "s": "closed" }, false), "time");
        assert_eq!(
            best(doc! { "name": "both", "key": { "a.s": 1, "a.t": 1 } }, "a.t", doc! { "a.s": 1 }, false),
            "time"
        );
    }

    #[test]
    fn a_partial_index_serves_only_under_the_collation_of_its_collection() {
        let french = doc! { "locale": "fr" };
        let partial = |only: Document| doc! { "name": "part", "key": { "t": 1 }, "partialFilterExpression": only };
        let serves = |index: &Document, collation| {
            TimeIndex::best(&[Index(index.clone())], "t", &doc! { "s": "closed" }, collation).is_some()
        };
        let mut index = partial(doc! { "s": "closed" });
        assert!(!serves(&index, Some(&french)) && serves(&partial(doc! { "t": { "$type": "date" } }), Some(&french)));
        index.insert("collation", &french);
        assert!(serves(&index, Some(&french)) && !serves(&index, None));
        assert_eq!(best(index, "t", doc! { "s": "closed" }, true), "time");
    }
}
