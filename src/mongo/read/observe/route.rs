//! Chooses the index through which to read a time field.

use bson::Document;

use crate::{
    model::{Filter, all_of},
    mongo::catalog::{Direction, Index, TimeIndex, conditions},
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
        if index.flag("hidden") || index.is_clustered() {
            return None;
        }
        let (key, wanted) = (index.key(), conditions(scope));
        let direction = Direction::of(key.get(field)?);
        let mut answered = conditions(&index.pinned_before(field, scope)?);
        let partial = index.partial_filter().map(conditions).unwrap_or_default();
        let holds_scope =
            partial.iter().all(|condition| wanted.contains(condition) || Filter::implies(scope, condition));
        if !holds_scope {
            TimeIndex::through(index, field, scope)?;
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
