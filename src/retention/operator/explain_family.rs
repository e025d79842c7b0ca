//! What `explain` says of a document's family.

use bson::RawDocument;

use crate::{
    audit::FamilyPart,
    model::Namespace,
    mongo::{Mongo, MongoError},
    policy::{Config, Policy},
    retention::{
        base::{CollectionInfo, WorkError},
        holds,
    },
};

/// What is below `document` in each collection, and what of that keeps it. Nothing where the policy cannot work, which
/// is among its blockers.
pub async fn family_of(
    mongo: &Mongo,
    config: &Config,
    namespace: &Namespace,
    policy: &Policy,
    document: &RawDocument,
) -> Result<(Vec<FamilyPart>, Option<String>), MongoError> {
    let observing = async {
        let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { return Ok(None) };
        info.family(mongo, policy, config.audit.query_timeout).await
    };
    let family = match observing.await {
        Ok(Some(found)) => found.family,
        Err(WorkError::Mongo(error)) => return Err(error),
        Ok(None) | Err(_) => return Ok((Vec::new(), None)),
    };
    let mut held = Vec::new();
    for hold in holds::as_followed(mongo, &mongo.control(&config.daemon.control_database), config).await? {
        for member in family.members.iter().filter(|member| hold.applies_to(&member.namespace, Some(member.uuid))) {
            held.push((member.namespace.clone(), hold.filter()?.query().clone()));
        }
    }
    let (_, keeper) = mongo.measure(&family.under_holds(&held).into(), 0, document).await?;
    Ok((
        FamilyPart::all(&family, &mongo.volumes(&family, 0, document).await?, true),
        keeper.map(|keeper| keeper.to_string()),
    ))
}
