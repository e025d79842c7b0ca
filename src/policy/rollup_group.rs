//! What the `by` of a rollup's row says about the measurements that it stands for.

use bson::{Bson, Document, RawDocumentBuf, doc};

use super::Rollup;
use crate::model::{Matcher, branches};

/// Whether a group's measurements match a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupVerdict {
    None,
    Unknown,
    All,
}

/// A query on measurements, ready to be tried on groups.
pub enum GroupTest {
    All(Vec<GroupTest>),
    Any(Vec<GroupTest>),
    Field { path: String, condition: Bson, matcher: Option<Box<Matcher>> },
}

impl GroupTest {
    pub fn new(query: &Document) -> Self {
        let test = |(path, condition): (&String, &Bson)| match path.as_str() {
            "$and" => Self::All(branches(condition).map(Self::new).collect()),
            "$or" => Self::Any(branches(condition).map(Self::new).collect()),
            _ => {
                let text = Bson::from(doc! { path: condition }).into_canonical_extjson().to_string();
                let matcher = Matcher::parse(&text).ok().map(Box::new);
                Self::Field { path: path.clone(), condition: condition.clone(), matcher }
            }
        };
        Self::All(query.iter().map(test).collect())
    }

    pub fn judge(&self, by: &Document) -> GroupVerdict {
        match self {
            Self::All(tests) => tests.iter().map(|test| test.judge(by)).min().unwrap_or(GroupVerdict::All),
            Self::Any(tests) => tests.iter().map(|test| test.judge(by)).max().unwrap_or(GroupVerdict::None),
            Self::Field { path, matcher, .. } => match matcher.as_ref().zip(measurement_with(path, by)) {
                Some((matcher, measurement)) if matcher.matches(&measurement) => GroupVerdict::All,
                Some((matcher, measurement)) if !matcher.may_match(&measurement) => GroupVerdict::None,
                _ => GroupVerdict::Unknown,
            },
        }
    }

    /// Whether the group holds a value that the query names, though the rest of the query may not apply.
    pub fn is_named_in(&self, by: &Document) -> bool {
        match self {
            Self::All(tests) | Self::Any(tests) => tests.iter().any(|test| test.is_named_in(by)),
            Self::Field { condition, .. } => {
                let held = || by.values().flat_map(names_in);
                self.judge(by) == GroupVerdict::All
                    || names_in(condition).iter().any(|name| held().any(|own| own == *name))
            }
        }
    }

    /// Queries for the rows and parts whose least or greatest value of a field is one that this query names.
    pub fn in_values(&self) -> Vec<Document> {
        match self {
            Self::All(tests) | Self::Any(tests) => tests.iter().flat_map(Self::in_values).collect(),
            Self::Field { path, condition, .. } => {
                let in_column = |(head, rest): (&str, &str), end: &str| {
                    let value = format!("values.{}.{end}", Rollup::column(head));
                    doc! { "$and": [{ &value: { "$ne": null } }, { format!("{value}{rest}"): condition }] }
                };
                splits(path).flat_map(|split| ["min", "max"].map(|end| in_column(split, end))).collect()
            }
        }
    }
}

/// Each field that holds `path`, with the rest of the path.
fn splits(path: &str) -> impl Iterator<Item = (&str, &str)> {
    path.match_indices('.').map(|(at, _)| path.split_at(at)).chain([(path, "")])
}

/// As much of a measurement as `path` can reach, if the group has it.
fn measurement_with(path: &str, by: &Document) -> Option<RawDocumentBuf> {
    let (head, value) = splits(path).find_map(|(head, _)| Some((head, by.get(Rollup::column(head))?)))?;
    // A missing field is grouped as null.
    if *value == Bson::Null {
        return Some(RawDocumentBuf::new());
    }
    let nested = head.rsplit('.').fold(value.clone(), |inner, name| doc! { name: inner }.into());
    RawDocumentBuf::try_from(nested.as_document()?).ok()
}

/// The values that could name someone under any field. A number or a date is too common.
fn names_in(value: &Bson) -> Vec<&Bson> {
    match value {
        Bson::Document(fields) => fields.values().flat_map(names_in).collect(),
        Bson::Array(items) => items.iter().flat_map(names_in).collect(),
        Bson::String(_) | Bson::ObjectId(_) | Bson::Binary(_) => vec![value],
        _ => Vec::new(),
    }
}

/// Equal for a group and for the measurements in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupKey(String);

impl GroupKey {
    /// `None` for a group that has no value, and so names nobody.
    pub fn of(by: &Document) -> Option<Self> {
        by.values().any(|value| *value != Bson::Null).then(|| Self(format!("{:?}", comparable(by.into()))))
    }

    pub fn of_measurement(measurement: &Document, columns: &[String]) -> Option<Self> {
        let value = |column: &String| (column.clone(), column_in(measurement, column).unwrap_or(Bson::Null));
        Self::of(&columns.iter().map(value).collect())
    }
}

/// An underscore in a column's name can stand for a dot.
fn column_in(fields: &Document, column: &str) -> Option<Bson> {
    fields.iter().find_map(|(name, value)| match column.strip_prefix(name.as_str())? {
        "" => Some(value.clone()),
        rest => column_below(value, rest.strip_prefix('_')?),
    })
}

fn column_below(value: &Bson, column: &str) -> Option<Bson> {
    match value {
        Bson::Document(fields) => column_in(fields, column),
        Bson::Array(items) => Some(items.iter().filter_map(|item| column_below(item, column)).collect()),
        _ => None,
    }
}

/// The server groups equal numbers together, whatever their type.
fn comparable(value: Bson) -> Bson {
    match value {
        Bson::Int32(number) => Bson::Int64(number.into()),
        Bson::Double(number) if number as i64 as f64 == number => Bson::Int64(number as i64),
        Bson::Array(items) => items.into_iter().map(comparable).collect(),
        Bson::Document(fields) => {
            Bson::Document(fields.into_iter().map(|(name, inner)| (name, comparable(inner))).collect())
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_decides_only_what_its_fields_show() {
        let (whole, one) = (doc! { "user": { "mail": "a", "n": 1 } }, doc! { "user_mail": "a" });
        let judge = |query: Document| [&whole, &one].map(|by| GroupTest::new(&query).judge(by));
        assert_eq!(judge(doc! { "user.mail": "a" }), [GroupVerdict::All; 2]);
        assert_eq!(judge(doc! { "user.mail": "b", "value": 1 }), [GroupVerdict::None; 2]);
        assert_eq!(judge(doc! { "user.mail": "a", "value": 1 }), [GroupVerdict::Unknown; 2]);
        assert_eq!(
            judge(doc! { "$or": [{ "user.n": 1.0 }, { "user.mail": "b" }] }),
            [GroupVerdict::All, GroupVerdict::Unknown]
        );
    }

    #[test]
    fn a_measurement_has_the_key_of_its_group() {
        let measurement = doc! { "user": 1, "user_data": { "home_town": "x" }, "tags": [{ "n": 1.0 }, { "n": 2 }] };
        let by = doc! { "user_data_home_town": "x", "tags_n": [1, 2_i64], "absent": null };
        let columns: Vec<String> = by.keys().cloned().collect();
        assert_eq!(GroupKey::of_measurement(&measurement, &columns), GroupKey::of(&by));
        assert_eq!(GroupKey::of(&doc! { "absent": null }), None);
    }
}
