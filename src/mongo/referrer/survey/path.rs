//! Searches the way to a dotted field for what the rest of the path does not enter, as a bare key among DBRefs.

use bson::{Bson, Document, bson, doc};

use super::{
    Survey, is_late,
    search::{Culprit, nested_array},
};
use crate::{
    mongo::{MongoError, references::spelling::ID_NAMES, referrer::ReferenceFlaw},
    policy::shell,
};

impl Survey<'_> {
    pub(super) async fn passed_by(&self) -> Result<Option<ReferenceFlaw>, MongoError> {
        let Some((parent, last)) = self.reference.field.rsplit_once('.') else { return Ok(None) };
        let reference = self.reference.clone().into();
        let unindexed: Vec<&str> = self.steps().filter(|step| self.index_on(step).is_none()).collect();
        let found = if unindexed.is_empty() { self.seek(parent, last).await } else { self.scan(parent, last).await };
        match found {
            Err(error) if is_late(&error) && !unindexed.is_empty() && self.referrer.shows_stored_values() => {
                let source = shell::collection(&self.referrer.source.namespace);
                let create =
                    |step: &&str| format!("{source}.createIndex({{{}: 1}}, {{sparse: true}})", shell::quote(step));
                let command = unindexed.iter().map(create).collect::<Vec<_>>().join("; ");
                Ok(Some(ReferenceFlaw::SlowPath { reference, command }))
            }
            found => Ok(found?.map(|culprit| ReferenceFlaw::PassedBy {
                reference,
                parent: parent.to_owned(),
                culprit: culprit.to_string(),
            })),
        }
    }

    /// `a` and `a.b`, for `a.b.c`.
    fn steps(&self) -> impl Iterator<Item = &str> {
        let field = &self.reference.field;
        field.match_indices('.').map(|(end, _)| &field[..end])
    }

    /// Reads every document that lacks the field, since the field's own index cannot tell why it does.
    async fn scan(&self, parent: &str, last: &str) -> Result<Option<Culprit>, MongoError> {
        let mut others = vec![bare_key(parent), rival(parent, last)];
        others.extend(self.steps().map(nested_array));
        let index = self.index_on(&self.reference.field).filter(|index| !index.flag("sparse"));
        self.find_between(index, [Bson::MinKey, f64::NAN.into()], doc! { "$or": others }).await
    }

    /// With an index on each step, reads no sound document.
    async fn seek(&self, parent: &str, last: &str) -> Result<Option<Culprit>, MongoError> {
        for step in self.steps() {
            if let Some(culprit) = self.find_nested_array(step).await? {
                return Ok(Some(culprit));
            }
        }
        // Subdocuments sort by their first field, which is text under `$ref` in a DBRef and under `$oid` in an id.
        let starting = |name: &str| [bson!({ name: "" }), bson!({ format!("{name}\u{1}"): "" })];
        let ranges = match (last, starting("$ref")) {
            ("$id", [first, past]) => vec![[bson!({}), first], [past, bson!([])]],
            ("$oid", db_refs) => vec![db_refs],
            (_, db_refs) => vec![db_refs, starting("$oid")],
        };
        for range in ranges {
            if let Some(culprit) = self.find_between(self.index_on(parent), range, rival(parent, last)).await? {
                return Ok(Some(culprit));
            }
        }
        self.find(bare_key(parent)).await
    }
}

fn bare_key(parent: &str) -> Document {
    doc! { parent: { "$type": ["number", "string", "objectId", "binData"] } }
}

/// The key under another name than `last`. Beside any name but `$id`, an `_id` is likely the subdocument's own.
fn rival(parent: &str, last: &str) -> Document {
    let names = ID_NAMES.iter().filter(|name| **name != last && (last == "$id" || name.starts_with('$')));
    doc! { "$or": names.map(|name| doc! { format!("{parent}.{name}"): { "$exists": true } }).collect::<Vec<_>>() }
}
