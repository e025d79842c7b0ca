//! `explain`: finds one document, and asks the server the questions that decide its fate.

use std::time::Duration;

use bson::{Bson, RawDocument, doc};
use itertools::Itertools;
use serde::Serialize;

use super::{audit, blockers::BlockerFinder, control_facts, explain_family::family_of};
use crate::{
    audit::{AuditedCollection, Blocked, Case, FamilyPart, Forecast, fate},
    model::{Namespace, all_of},
    mongo::{Mongo, MongoError, catalog::Kind, read::groups::Stay},
    policy::{Code, Config, Policy},
    retention::base::{CollectionInfo, WorkError},
};

const MOST_PARENTS: u32 = 10;

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub namespace: Namespace,
    /// In Extended JSON.
    pub id: serde_json::Value,
    #[serde(flatten)]
    pub fate: Forecast,
    /// The document and all that goes with it, where its policy has `children`.
    pub family: Vec<FamilyPart>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExplainError {
    #[error(transparent)]
    Mongo(#[from] MongoError),
    #[error("there is no collection {}; check its name", .0.escaped())]
    NoCollection(Namespace),
    #[error("{} is a view; name the collection that it reads", .0.escaped())]
    View(Namespace),
    #[error("no document has the _id {0}; if it has gone already, `retentiond archive find` looks for a copy")]
    NoDocument(String),
    #[error("several documents have the _id {0}, as they can in a time series or on several shards")]
    Ambiguous(serde_json::Value),
}

/// `None` where the policy has no such rules or cannot apply them, which is among its blockers.
async fn stay_of(
    mongo: &Mongo,
    namespace: &Namespace,
    policy: &Policy,
    document: &RawDocument,
) -> Result<Option<Stay>, MongoError> {
    let observing = async {
        let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { return Ok(None) };
        info.group_rules(mongo, policy).await
    };
    let rules = match observing.await {
        Ok(Some(rules)) => rules,
        Err(WorkError::Mongo(error)) => return Err(error),
        Ok(None) | Err(_) => return Ok(None),
    };
    let Some(dates) = rules.access.field.read(document) else { return Ok(None) };
    let Some(mut stay) = rules.stays(mongo, &[(document, dates.latest)]).await?.pop() else { return Ok(None) };
    if stay.is_over(rules.now) {
        stay.until =
            rules.due_since(mongo, document, dates.latest, stay).await?.min(rules.now - Duration::from_millis(1));
    }
    Ok(Some(stay))
}

/// A child goes with the last of its parents.
async fn follow_parents(
    mongo: &Mongo,
    config: &Config,
    audited: &AuditedCollection,
    child: &RawDocument,
    fate: &mut Forecast,
) -> Result<(), ExplainError> {
    let (own, mut parents) = (audited.namespace(), Vec::new());
    let links = audited.assignment.links_at(own).into_iter().map(|(_, link)| link).filter(|link| link.child == *own);
    let links = links.sorted().dedup().collect_vec();
    for link in &links {
        for parent in mongo.parents_along(link, child, MOST_PARENTS, config.audit.query_timeout).await? {
            let id = Vec::from_iter(parent.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok()));
            parents.push(Box::pin(explain(mongo, config, &link.parent, &id)).await?);
        }
    }
    let of = match parents.len() {
        1 => "its parent".to_owned(),
        count if count < MOST_PARENTS as usize => format!("the last of its {count} parents"),
        count => format!("the last of its parents, and of the {count} that were looked at that is"),
    };
    match parents.into_iter().max_by_key(|parent| (parent.fate.expires_at.is_none(), parent.fate.expires_at)) {
        Some(Explanation { namespace, id, fate: theirs, .. }) => {
            let reasons = [format!(
                "It goes with {of}, _id {id} in {}. What follows is about that document.",
                namespace.escaped()
            )];
            *fate = Forecast {
                reasons: reasons.into_iter().chain(theirs.reasons).collect(),
                held: fate.held || theirs.held,
                ..theirs
            };
        }
        None if links.is_empty() => {}
        None => {
            let places = links.iter().map(|link| link.parent.escaped()).dedup().join(" or ");
            fate.reasons = vec![format!("Documents here go with their parents, and it has none in {places}.")];
        }
    }
    Ok(())
}

/// Explains the document with the first of `ids` that there is one for.
pub async fn explain(
    mongo: &Mongo,
    config: &Config,
    namespace: &Namespace,
    ids: &[Bson],
) -> Result<Explanation, ExplainError> {
    let recorded = control_facts::load(mongo, config).await?;
    let audited = audit::collection(mongo, config, &recorded, namespace).await?;
    let audited = audited.ok_or_else(|| ExplainError::NoCollection(namespace.clone()))?;
    if audited.collection.kind == Kind::View {
        return Err(ExplainError::View(namespace.clone()));
    }
    let (limit, shown) = (config.audit.query_timeout, |id: &Bson| id.clone().into_relaxed_extjson());
    for id in ids {
        // An `_id` is not unique in a time series or across shards.
        let find =
            |query| mongo.first_matches(namespace, all_of([doc! { "_id": { "$eq": id } }, query]), doc! {}, 2, limit);
        let document = match &find(doc! {}).await?[..] {
            [] => continue,
            [document] => document.clone(),
            _ => return Err(ExplainError::Ambiguous(shown(id))),
        };
        let mut matched = Vec::new();
        for query in fate::questions(&audited) {
            if query.is_empty() || !find(query.clone()).await?.is_empty() {
                matched.push(query);
            }
        }
        let (mut family, mut keeper, mut stay) = (Vec::new(), None, None);
        let (mut is_referenced, mut blockers, mut finder) = (false, Vec::new(), BlockerFinder::new(mongo, config));
        for policy in audited.assignment.policies.iter().filter(|policy| matched.contains(&policy.query())) {
            match mongo.referenced(namespace, policy.references(), &[&document]).await {
                // It is among the blockers.
                Err(MongoError::NoReferrer(_)) => {}
                answers => is_referenced |= answers?.contains(&true),
            }
            if !policy.links(namespace).is_empty() {
                (family, keeper) = family_of(mongo, config, namespace, policy, &document).await?;
            }
            stay = stay.or(stay_of(mongo, namespace, policy, &document).await?);
            let found = if policy.deletes() { finder.of(namespace, policy).await } else { Vec::new() };
            blockers.extend(found.iter().map(|blocker| Blocked {
                policy: policy.name.clone(),
                why: blocker.to_string(),
                is_lasting: blocker.is_lasting(),
            }));
        }
        let monitor = mongo.monitor(limit).await.ok();
        let (document, matched, blockers) = (&document, &matched[..], &blockers[..]);
        let mut fate = Case {
            audited: &audited,
            document,
            matched,
            is_referenced,
            keeper: keeper.as_deref(),
            stay,
            monitor,
            blockers,
        }
        .fate();
        fate.reasons.extend(FamilyPart::sentence(&family));
        if audited.assignment.policies.is_empty() && audited.ttls().is_empty() {
            follow_parents(mongo, config, &audited, document, &mut fate).await?;
        }
        let doubts = recorded.findings.into_iter().filter(|finding| {
            finding.code == Code::Unreadable && finding.namespace.as_ref().is_none_or(|place| place == namespace)
        });
        fate.reasons.extend(doubts.map(|finding| finding.message));
        return Ok(Explanation { namespace: namespace.clone(), id: shown(id), fate, family });
    }
    Err(ExplainError::NoDocument(ids.iter().map(shown).join(" or ")))
}
