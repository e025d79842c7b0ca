//! `explain`: finds one document, and asks the server the questions that decide its fate.

use bson::{Bson, doc};
use itertools::Itertools;
use serde::Serialize;

use super::{audit, blockers::BlockerFinder, control_facts};
use crate::{
    audit::{Blocked, Case, Forecast, fate},
    model::{Namespace, all_of},
    mongo::{Mongo, MongoError, catalog::Kind},
    policy::{Code, Config},
};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub namespace: Namespace,
    /// In Extended JSON.
    pub id: serde_json::Value,
    #[serde(flatten)]
    pub fate: Forecast,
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
        let (mut is_referenced, mut blockers, mut finder) = (false, Vec::new(), BlockerFinder::new(mongo, config));
        for policy in audited.assignment.policies.iter().filter(|policy| matched.contains(&policy.query())) {
            match mongo.referenced(namespace, policy.references(), &[&document]).await {
                // It is among the blockers.
                Err(MongoError::NoReferrer(_)) => {}
                answers => is_referenced |= answers?.contains(&true),
            }
            let found = if policy.deletes() { finder.of(namespace, policy).await } else { Vec::new() };
            blockers.extend(found.iter().map(|blocker| Blocked {
                policy: policy.name.clone(),
                why: blocker.to_string(),
                is_lasting: blocker.is_lasting(),
            }));
        }
        let monitor = mongo.monitor(limit).await.ok();
        let (document, matched, blockers) = (&document, &matched[..], &blockers[..]);
        let mut fate = Case { audited: &audited, document, matched, is_referenced, monitor, blockers }.fate();
        let doubts = recorded.findings.into_iter().filter(|finding| {
            finding.code == Code::Unreadable && finding.namespace.as_ref().is_none_or(|place| place == namespace)
        });
        fate.reasons.extend(doubts.map(|finding| finding.message));
        return Ok(Explanation { namespace: namespace.clone(), id: shown(id), fate });
    }
    Err(ExplainError::NoDocument(ids.iter().map(shown).join(" or ")))
}
