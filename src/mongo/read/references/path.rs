//! Searches the way to a dotted field for what the rest of the path does not enter, as a bare key among DBRefs.

use bson::{Bson, Document, doc};

use super::{
    flaw::ReferenceFlaw,
    referrer::{Culprit, Referrer, nested_array},
    spelling::ID_NAMES,
};
use crate::{
    model::{all_of, shell},
    mongo::{catalog::Index, connect::MongoError},
};

impl Referrer<'_> {
    pub async fn passed_by(&self) -> Result<Option<ReferenceFlaw>, MongoError> {
        let Some((parent, last)) = self.reference.field.rsplit_once('.') else { return Ok(None) };
        let reference = self.reference.clone().into();
        let unindexed = self.missing_indexes(parent, last);
        let found = if unindexed.is_empty() { self.seek(parent, last).await } else { self.scan(parent, last).await };
        match found {
            Err(error) if error.is_timeout() && !unindexed.is_empty() && self.shows_stored_values() => {
                Ok(Some(ReferenceFlaw::SlowPath { reference, command: unindexed.join("; ") }))
            }
            found => {
                let (parent, culprit) = (parent.to_owned(), found?.as_ref().map(Culprit::to_string));
                Ok(culprit.map(|culprit| ReferenceFlaw::PassedBy { reference, parent, culprit }))
            }
        }
    }

    /// `a` and `a.b`, for `a.b.c`.
    fn steps(&self) -> impl Iterator<Item = &str> {
        let field = &self.reference.field;
        field.match_indices('.').map(|(end, _)| &field[..end])
    }

    /// The commands that create what [`Self::seek`] needs.
    fn missing_indexes(&self, parent: &str, last: &str) -> Vec<String> {
        let source = shell::collection(&self.source.namespace);
        let create =
            |path, options: String| format!("{source}.createIndex({{{}: 1}}, {{{options}}})", shell::quote(path));
        let steps = self.steps().filter(|step| self.index_on(step).is_none());
        let rivals = rivals(parent, last).filter(|rival| self.index_of_rival(parent, rival).is_none()).map(|rival| {
            let (name, path) = (shell::quote(&format!("has_{rival}")), shell::quote(&rival));
            create(parent, format!("name: {name}, partialFilterExpression: {{{path}: {{$exists: true}}}}"))
        });
        steps.map(|step| create(step, "sparse: true".into())).chain(rivals).collect()
    }

    /// An index sorts subdocuments by their first field, so only a partial one finds a name in any position.
    fn index_of_rival(&self, parent: &str, rival: &str) -> Option<&Index> {
        let mut indexes = self.indexes_on(parent).filter(|_| self.shows_stored_values());
        indexes.find(|index| index.partial_filter() == Some(&has(rival)))
    }

    /// Reads every document that lacks the field, since the field's own index cannot tell why it does.
    async fn scan(&self, parent: &str, last: &str) -> Result<Option<Culprit>, MongoError> {
        let mut others = vec![bare_key(parent)];
        others.extend(rivals(parent, last).map(|rival| has(&rival)));
        others.extend(self.steps().map(nested_array));
        let index = self.index_on(&self.reference.field).filter(|index| !index.flag("sparse"));
        self.find_between(index, [Bson::MinKey, f64::NAN.into()], doc! { "$or": others }).await
    }

    /// Finds what [`Self::scan`] does, through indexes that lead to no sound document.
    async fn seek(&self, parent: &str, last: &str) -> Result<Option<Culprit>, MongoError> {
        for step in self.steps() {
            if let Some(culprit) = self.find_nested_array(step).await? {
                return Ok(Some(culprit));
            }
        }
        for rival in rivals(parent, last) {
            let (index, query) = (self.index_of_rival(parent, &rival), doc! { &self.reference.field: null });
            let query = all_of([has(&rival), query]);
            if let Some(culprit) = self.find_between(index, [Bson::MinKey, Bson::MaxKey], query).await? {
                return Ok(Some(culprit));
            }
        }
        self.find(bare_key(parent)).await
    }
}

fn bare_key(parent: &str) -> Document {
    doc! { parent: { "$type": ["number", "string", "objectId", "binData"] } }
}

fn has(path: &str) -> Document {
    doc! { path: { "$exists": true } }
}

/// The paths of the key under another name than `last`. Beside any name but `$id`, an `_id` is likely the
/// subdocument's own.
fn rivals(parent: &str, last: &str) -> impl Iterator<Item = String> {
    let names = ID_NAMES.iter().filter(move |name| **name != last && (last == "$id" || name.starts_with('$')));
    names.map(move |name| format!("{parent}.{name}"))
}
