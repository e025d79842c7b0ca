//! Chooses the index through which to read a time field.

use bson::{Bson, Document};

use crate::{
    model::{Filter, all_of, branches},
    mongo::catalog::{Direction, Index},
};

#[derive(Debug, PartialEq)]
pub(super) struct Route {
    pub index: String,
    /// Conditions that the index answers by itself.
    pub answered: Document,
    /// The rest of the scope, which needs the documents.
    pub residual: Document,
    pub is_descending: bool,
    /// Documents without the field are in the index too.
    pub holds_missing: bool,
    /// So are those with a value of any type.
    pub holds_mistyped: bool,
}

impl Route {
    pub fn best(indexes: &[Index], field: &str, scope: &Document) -> Option<Self> {
        let routes = indexes.iter().filter_map(|index| Some((Self::through(index, field, scope)?, index.key().len())));
        let cost = |route: &Self| (!route.residual.is_empty(), !route.holds_missing, route.is_descending);
        routes.min_by_key(|(route, width)| (cost(route), *width)).map(|(route, _)| route)
    }

    fn through(index: &Index, field: &str, scope: &Document) -> Option<Self> {
        if index.flag("hidden") || index.is_clustered() || index.leading_field().is_none() {
            return None;
        }
        let (key, wanted) = (index.key(), conditions(scope));
        let direction = Direction::of(key.get(field)?);
        // Fields ahead of the time must each be held to one value, or the times are not in one run.
        let is_value = |one: &Bson| !matches!(one, Bson::Document(_) | Bson::RegularExpression(_) | Bson::Array(_));
        let pin = |name: &String| wanted.iter().find(|condition| condition.get(name).is_some_and(is_value)).cloned();
        let pinned = key.keys().take_while(|name| *name != field).map(pin);
        let mut answered = pinned.collect::<Option<Vec<Document>>>()?;
        let partial = index.partial_filter().map(conditions).unwrap_or_default();
        let holds_scope =
            partial.iter().all(|condition| wanted.contains(condition) || Filter::implies(scope, condition));
        if !holds_scope {
            Index::for_time(std::slice::from_ref(index), field, scope)?;
        }
        answered.extend(partial);
        Some(Self {
            index: index.name().to_owned(),
            residual: all_of(wanted.into_iter().filter(|condition| !answered.contains(condition))),
            answered: all_of(answered),
            is_descending: direction == Direction::Descending,
            holds_missing: holds_scope && !index.flag("sparse"),
            holds_mistyped: holds_scope,
        })
    }
}

/// The conditions that a query joins with "and", one to a document.
fn conditions(query: &Document) -> Vec<Document> {
    let split = |(key, value): (&String, &Bson)| match value {
        Bson::Array(_) if key == "$and" => branches(value).flat_map(conditions).collect(),
        _ => vec![bson::doc! { key: value }],
    };
    query.iter().flat_map(split).collect()
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    #[test]
    fn an_index_that_answers_the_filter_is_preferred() {
        let indexes = [
            Index(doc! { "name": "time", "key": { "t": 1 } }),
            Index(doc! { "name": "both", "key": { "s": 1, "t": 1 } }),
        ];
        let route = |scope| Route::best(&indexes, "t", &scope).map(|route| (route.index, route.residual));
        assert_eq!(route(doc! { "s": "closed" }), Some(("both".into(), doc! {})));
        assert_eq!(route(doc! { "s": { "$ne": 1 } }), Some(("time".into(), doc! { "s": { "$ne": 1 } })));
    }

    #[test]
    fn a_partial_index_serves_only_a_scope_inside_it() {
        let indexes = [Index(doc! { "name": "part", "key": { "t": 1 }, "partialFilterExpression": { "s": 1 } })];
        assert!(Route::best(&indexes, "t", &doc! { "s": 1, "x": 2 }).is_some_and(|route| route.holds_missing));
        assert_eq!(Route::best(&indexes, "t", &doc! {}), None);
    }
}
