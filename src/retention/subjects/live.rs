//! The live relatives of one document. It reads only their keys.

use std::collections::{BTreeMap, HashSet};

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use itertools::Itertools;

use crate::{
    model::{Link, Links, Namespace, all_of, equality_key},
    mongo::{
        Mongo, MongoError,
        control::STEP_LIMIT,
        read::{keys_of, spellings},
    },
    retention::permit::ErasurePermit,
};

const IDS_PER_QUERY: usize = 1000;
/// A child with this many parents is taken to have one more.
const MOST_PARENTS: u32 = 1000;

pub type DocumentKey = (Namespace, Vec<u8>);

pub fn key_of(namespace: &Namespace, document: &RawDocument) -> DocumentKey {
    (namespace.clone(), document.get("_id").ok().flatten().map(equality_key).unwrap_or_default())
}

pub fn id_of(document: &RawDocumentBuf) -> Option<Bson> {
    Bson::try_from(document.get("_id").ok()??).ok()
}

/// Documents of one collection, with the query that found them.
pub struct FoundDocuments {
    pub namespace: Namespace,
    pub query: Document,
    pub documents: Vec<RawDocumentBuf>,
}

impl FoundDocuments {
    /// Between them they match these documents, as long as those still match.
    pub fn queries(&self) -> Vec<Document> {
        let query = |part: &[RawDocumentBuf]| {
            let ids = doc! { "_id": { "$in": part.iter().filter_map(id_of).collect_vec() } };
            all_of([ids, self.query.clone()])
        };
        self.documents.chunks(IDS_PER_QUERY).map(query).collect()
    }
}

pub struct LiveFamilies<'a> {
    pub mongo: &'a Mongo,
    pub links: &'a Links,
}

impl LiveFamilies<'_> {
    pub async fn find(&self, namespace: &Namespace, query: Document) -> Result<FoundDocuments, MongoError> {
        let down = self.links.down_from(namespace).map(|link| link.key.clone());
        let paths = down.chain(self.links.up_from(namespace).map(|link| link.field.clone())).collect_vec();
        let mut documents = Vec::new();
        self.mongo.each_match(namespace, query.clone(), Some(&paths), &mut |one| documents.push(one)).await?;
        Ok(FoundDocuments { namespace: namespace.clone(), query, documents })
    }

    async fn children(&self, link: &Link, parents: &[RawDocumentBuf]) -> Result<Vec<FoundDocuments>, MongoError> {
        let mut keys = Vec::new();
        for parent in parents {
            let unclear =
                format!("`{}` in {} has a value by which children cannot be looked up", link.key, link.parent);
            keys.extend(keys_of(parent, &link.key).ok_or(MongoError::Reply(unclear))?);
        }
        let mut found = Vec::new();
        for part in keys.chunks(IDS_PER_QUERY) {
            // Drivers write a file's `_id` into its chunks as it is.
            let values = if link.leads_to_chunks() { part.to_vec() } else { part.iter().flat_map(spellings).collect() };
            found.push(self.find(&link.child, doc! { &link.field: { "$in": values } }).await?);
        }
        Ok(found)
    }

    /// All that lies below `top`, from the top down. With `going`, only the children that have no other parents than
    /// those in it, and it adds them. It gives the others apart.
    pub async fn below(
        &self,
        namespace: &Namespace,
        top: &RawDocument,
        mut going: Option<&mut HashSet<DocumentKey>>,
    ) -> Result<(Vec<FoundDocuments>, HashSet<DocumentKey>), MongoError> {
        let (mut all, mut shared, mut seen) = (Vec::new(), HashSet::new(), HashSet::new());
        let mut reached = BTreeMap::from([(namespace.clone(), vec![top.to_owned()])]);
        for child in self.links.below(namespace) {
            for link in self.links.up_from(&child) {
                for found in self.children(link, reached.get(&link.parent).map_or(&[], Vec::as_slice)).await? {
                    let mut documents = Vec::new();
                    for one in found.documents.into_iter().filter(|one| seen.insert(key_of(&child, one))) {
                        if let Some(going) = going.as_deref_mut() {
                            if self.has_other_parent(link, &one, going).await? {
                                shared.insert(key_of(&child, &one));
                                continue;
                            }
                            going.insert(key_of(&child, &one));
                        }
                        documents.push(one);
                    }
                    reached.entry(child.clone()).or_default().extend(documents.iter().cloned());
                    all.push(FoundDocuments { documents, ..found });
                }
            }
        }
        Ok((all, shared))
    }

    /// `found_by` leads from a parent in `going` to `child`.
    async fn has_other_parent(
        &self,
        found_by: &Link,
        child: &RawDocument,
        going: &HashSet<DocumentKey>,
    ) -> Result<bool, MongoError> {
        for link in self.links.up_from(&found_by.child).filter(|link| !link.leads_to_chunks()) {
            let parents = self.mongo.parents_along(link, child, MOST_PARENTS, STEP_LIMIT).await?;
            if parents.len() >= MOST_PARENTS as usize
                || parents.iter().any(|one| !going.contains(&key_of(&link.parent, one)))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Those of `orphans` that can have no parent but the one that led to them, neither live nor archived.
    pub async fn with_one_parent(&self, child: &Namespace, orphans: &[(Link, Bson)]) -> Result<Vec<Bson>, MongoError> {
        let only = self.links.up_from(child).exactly_one().ok().filter(|link| link.key == "_id");
        let Some(link) = only else { return Ok(Vec::new()) };
        let ids = orphans.iter().filter(|(found_by, _)| found_by == link).map(|(_, id)| id).collect_vec();
        let found = self.find(child, doc! { "_id": { "$in": ids } }).await?.documents;
        let has_one = |one: &&RawDocumentBuf| keys_of(one, &link.field).is_some_and(|keys| keys.len() == 1);
        Ok(found.iter().filter(has_one).filter_map(id_of).collect())
    }

    /// Without those that a document outside `query` has too, on another shard.
    pub async fn unique_ids(
        &self,
        namespace: &Namespace,
        mut ids: Vec<Bson>,
        query: Document,
    ) -> Result<Vec<Bson>, MongoError> {
        let others = self.find(namespace, doc! { "_id": { "$in": &ids }, "$nor": [query] }).await?.documents;
        let others = others.iter().filter_map(id_of).collect_vec();
        ids.retain(|id| !others.contains(id));
        Ok(ids)
    }

    /// The `_id`s of the matches: those that are held, and the others.
    pub async fn held_and_free(
        &self,
        namespace: &Namespace,
        query: Document,
        permit: &ErasurePermit,
    ) -> Result<[Vec<Bson>; 2], MongoError> {
        let (all, mut split) = (self.find(namespace, query.clone()).await?.documents, [Vec::new(), Vec::new()]);
        let free = self.find(namespace, permit.query(namespace, query)).await?.documents;
        let free: HashSet<DocumentKey> = free.iter().map(|one| key_of(namespace, one)).collect();
        for one in &all {
            let is_free = free.contains(&key_of(namespace, one)) && !self.is_held(namespace, one, permit).await?;
            split[usize::from(is_free)].extend(id_of(one));
        }
        Ok(split)
    }

    /// Whether a hold matches any member of a family that `document` is part of.
    pub async fn is_held(
        &self,
        namespace: &Namespace,
        document: &RawDocument,
        permit: &ErasurePermit,
    ) -> Result<bool, MongoError> {
        let members = self.links.iter().flat_map(|link| [&link.parent, &link.child]);
        let mut heads = Vec::from_iter(
            members
                .clone()
                .any(|one| !permit.held_in(one).is_empty())
                .then(|| (namespace.clone(), document.to_owned())),
        );
        while let Some((name, head)) = heads.pop() {
            let mut has_parent = false;
            for link in self.links.up_from(&name) {
                let parents = self.mongo.parents_along(link, &head, MOST_PARENTS, STEP_LIMIT).await?;
                has_parent |= !parents.is_empty();
                heads.extend(parents.into_iter().map(|parent| (link.parent.clone(), parent)));
            }
            if has_parent {
                continue;
            }
            let (below, _) = self.below(&name, &head, None).await?;
            for group in
                below.into_iter().chain([FoundDocuments { namespace: name, query: doc! {}, documents: vec![head] }])
            {
                let held = permit.held_in(&group.namespace);
                for query in group.queries().into_iter().filter(|_| !held.is_empty()) {
                    if self
                        .mongo
                        .has_match(&group.namespace, all_of([query, doc! { "$or": &held }]), STEP_LIMIT)
                        .await?
                    {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }
}
