//! Each tenant's retention, read at once from the collection that `retain_by` names.

use std::{collections::HashMap, time::Duration};

use bson::{Bson, Document, RawBson, RawBsonRef, RawDocument, doc};
use itertools::Itertools;

use crate::{
    model::{Moment, Period, equality_key, values_at},
    mongo::{
        connect::{Mongo, MongoError},
        read::references::{keys_of, spellings},
    },
    policy::{RetainBy, TenantDoubt, Term},
};

pub const MOST_TENANTS: usize = 200_000;
const READ_LIMIT: Duration = Duration::from_secs(30);

pub struct TenantTable {
    pub rule: RetainBy,
    /// Each that some tenant has, once.
    terms: Vec<Term>,
    /// Each key as it is stored, with the position of its term.
    tenants: HashMap<Vec<u8>, (Bson, usize)>,
}

fn bytes_of(key: &Bson) -> Option<Vec<u8>> {
    RawBson::try_from(key.clone()).ok().map(|key| equality_key(key.as_raw_bson_ref()))
}

impl TenantTable {
    const CONFLICTING: usize = 0;

    fn of<'a>(rule: &RetainBy, documents: impl Iterator<Item = &'a RawDocument>) -> Self {
        let (mut terms, mut tenants) = (vec![Err(TenantDoubt::Conflicting)], HashMap::<_, (Bson, usize)>::new());
        let mut by_value = HashMap::new();
        for document in documents {
            let mut values = Vec::new();
            let is_whole = values_at(document, &rule.value, &mut |value| values.push(value));
            let value = values.into_iter().at_most_one().ok().filter(|_| is_whole);
            let term = value.map(|value| value.unwrap_or(RawBsonRef::Null)).map_or(Self::CONFLICTING, |value| {
                *by_value.entry(equality_key(value)).or_insert_with(|| {
                    terms.push(rule.term(value));
                    terms.len() - 1
                })
            });
            for (bytes, key) in keys_of(document, &rule.key).into_iter().flatten().map(|key| (bytes_of(&key), key)) {
                let known = &mut tenants.entry(bytes.unwrap_or_default()).or_insert((key, term)).1;
                *known = if terms[*known] == terms[term] { term } else { Self::CONFLICTING };
            }
        }
        Self { rule: rule.clone(), terms, tenants }
    }

    /// Each tenant's key as bytes and as it is stored, and its term.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Bson, &Term)> {
        self.tenants.iter().map(|(bytes, (key, term))| (&bytes[..], key, &self.terms[*term]))
    }

    pub fn len(&self) -> usize {
        self.tenants.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tenants.is_empty()
    }

    /// Matches the documents of the tenants with these keys.
    pub fn naming(&self, keys: &[&Bson]) -> Document {
        let (field, values) = (&self.rule.field, keys.iter().flat_map(|key| spellings(key)).collect_vec());
        let is_reference = doc! { field: { "$type": "object" }, format!("{field}.$id"): { "$in": &values } };
        doc! { "$or": [{ field: { "$in": values } }, is_reference] }
    }

    pub fn periods(&self) -> impl Iterator<Item = &Period> {
        self.terms.iter().flatten().flatten()
    }

    /// The tenant with just this key, or else all that spell it in another way.
    fn named(&self, value: RawBsonRef<'_>) -> Vec<&(Bson, usize)> {
        if let Some(exact) = self.tenants.get(&equality_key(value)) {
            return vec![exact];
        }
        let key = value.as_document().and_then(|reference| reference.get("$id").ok()?).unwrap_or(value);
        let others = Bson::try_from(key).iter().flat_map(spellings).collect_vec();
        // An edit is counted by the spellings of the tenant's key, so no other may lead to it.
        let is_counted =
            |(own, _): &&(Bson, usize)| spellings(own).iter().any(|one| bytes_of(one) == Some(equality_key(key)));
        others.iter().filter_map(|other| self.tenants.get(&bytes_of(other)?)).filter(is_counted).collect()
    }

    fn tenants_of(&self, document: &RawDocument) -> Result<Vec<&(Bson, usize)>, TenantDoubt> {
        let (mut tenants, mut doubt) = (Vec::new(), None);
        let is_whole = values_at(document, &self.rule.field, &mut |value| match self.named(value) {
            _ if value == RawBsonRef::Null => doubt = Some(TenantDoubt::Unnamed),
            found if found.is_empty() => doubt = Some(TenantDoubt::Unknown),
            found => tenants.extend(found),
        });
        doubt.or((tenants.is_empty() || !is_whole).then_some(TenantDoubt::Unnamed)).map_or(Ok(tenants), Err)
    }

    /// When the last of its tenants lets a document with this time go. `None` is never.
    pub(super) fn end(&self, document: &RawDocument, time: Moment) -> Result<Option<Moment>, TenantDoubt> {
        self.tenants_of(document)?.into_iter().try_fold(Some(Moment::MIN), |latest, (_, term)| {
            let period = self.terms[*term].as_ref().map_err(|doubt| *doubt)?;
            Ok(latest.zip(period.as_ref()).map(|(latest, period)| latest.max(period.end(time))))
        })
    }
}

impl Mongo {
    /// `None` if there are too many.
    pub(super) async fn tenants(&self, rule: &RetainBy, query: Document) -> Result<Option<TenantTable>, MongoError> {
        let paths = [&rule.key, &rule.value];
        // The server refuses a path beside one inside it.
        let is_inside = |path: &&String| paths.iter().any(|other| path.starts_with(&format!("{other}.")));
        let projection: Document =
            paths.into_iter().filter(|path| !is_inside(path)).map(|path| (path.clone(), 1.into())).collect();
        let most = MOST_TENANTS as i64 + 1;
        let find = doc! { "filter": query, "projection": projection, "limit": most, "batchSize": most };
        let found = self.find(&rule.collection, find, READ_LIMIT).await?;
        Ok((found.len() <= MOST_TENANTS).then(|| TenantTable::of(rule, found.iter().map(AsRef::as_ref))))
    }

    /// The tenants of these documents as they are now.
    pub(super) async fn tenants_again(
        &self,
        known: &TenantTable,
        documents: &[(&RawDocument, Moment)],
    ) -> Result<TenantTable, MongoError> {
        let tenants = documents.iter().flat_map(|(document, _)| known.tenants_of(document).unwrap_or_default());
        let keys = tenants.unique_by(|tenant| std::ptr::from_ref(*tenant)).map(|(key, _)| key).collect_vec();
        let query = doc! { &known.rule.key: { "$in": keys } };
        Ok(self.tenants(&known.rule, query).await?.unwrap_or_else(|| TenantTable::of(&known.rule, [].into_iter())))
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, bson, oid::ObjectId};
    use proptest::{collection::vec, option, sample::select};

    use super::*;
    use crate::{model::generate::for_all, policy::test_config};

    const DAY: i64 = 86_400_000;

    fn end(scale: &str, tenants: &[Document], tenant: Bson) -> Result<Option<i64>, TenantDoubt> {
        let by = format!("retain_by = {{ field = 't', collection = 'a.t', key = 'k', value = 'v', {scale} }}");
        let config = test_config(&format!("expiry = 'managed'\nretain = '1d'\narchive = 'cold'\n{by}"));
        let raw = |document: &Document| RawDocumentBuf::try_from(document).unwrap();
        let tenants = tenants.iter().map(raw).collect_vec();
        let table = TenantTable::of(config.policies[0].retain_by.as_ref().unwrap(), tenants.iter().map(AsRef::as_ref));
        table.end(&raw(&doc! { "t": tenant }), Moment::from_millis(0)).map(|end| end.map(|end| end.millis() / DAY))
    }

    #[test]
    fn a_document_stays_as_long_as_any_of_its_tenants_says_and_for_good_in_doubt() {
        let tenants = vec((0..6_i32, option::weighted(0.9, select(&[-1, 0, 7, 7, 30, 9_999_999]))), 0..8);
        for_all(300, (tenants, vec(0..7_i32, 0..3)), |(tenants, named)| {
            let days = |key: &i32| {
                let mut own = tenants.iter().filter(|(own, _)| own == key).map(|(_, days)| *days);
                own.all_equal_value().ok().flatten().filter(|days| (0..=30).contains(days))
            };
            let model = named.iter().map(days).collect::<Option<Vec<i64>>>().and_then(|all| all.into_iter().max());
            let documents = tenants.iter().map(|(key, days)| doc! { "k": key, "v": days }).collect_vec();
            assert_eq!(end("unit = 'd'", &documents, named.into()).ok().flatten(), model);
        });
    }

    #[test]
    fn a_key_is_found_in_another_spelling_and_a_value_only_as_it_is() {
        let (id, values) = (ObjectId::new(), "values = { free = '30d', 2 = '1y', top = 'never' }");
        let with = |value: Bson, tenant: Bson| end(values, &[doc! { "k": id, "v": value }], tenant);
        assert_eq!(with(bson!("free"), id.to_hex().into()), Ok(Some(30)));
        assert_eq!(with(bson!(2.0), bson!({ "$ref": "t", "$id": id })), Ok(Some(365)));
        assert_eq!(with(bson!("top"), id.into()), Ok(None));
        assert_eq!(with(bson!("Free"), id.into()), Err(TenantDoubt::Unlisted));
        assert_eq!(with(bson!(["free", "top"]), id.into()), Err(TenantDoubt::Conflicting));
        assert_eq!(end("unit = 'd'", &[doc! { "k": 1, "v": "30" }], 1.into()), Err(TenantDoubt::Implausible));
    }
}
