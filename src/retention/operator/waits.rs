//! What a one-off run has left undone without failing.

use std::collections::BTreeMap;

use super::blockers::BlockerFinder;
use crate::{
    model::{Moment, Namespace},
    policy::assign,
    retention::{
        base::{Context, WorkError},
        run::losses,
    },
};

/// Why deletion waits in each of `worked`, and what its archives lack. The cutoffs are taken from `began`.
pub async fn waits(
    context: &Context,
    worked: &[Namespace],
    began: Moment,
) -> Result<BTreeMap<Namespace, Vec<String>>, WorkError> {
    let mut waits: BTreeMap<Namespace, Vec<String>> = BTreeMap::new();
    if worked.is_empty() {
        return Ok(waits);
    }
    let (progress, mut finder) =
        (context.control().all_progress().await?, BlockerFinder::new(&context.mongo, &context.config));
    for namespace in worked {
        let policies = assign(&context.config, namespace).policies;
        waits.insert(namespace.clone(), losses(&progress, namespace, &policies).into_iter().collect());
        for policy in policies.iter().filter(|policy| policy.deletes()) {
            let own = progress.iter().find(|one| one.namespace == *namespace && one.policy == policy.name);
            let mut why = own.and_then(|own| own.waiting.clone());
            if let Some(budget) = policy.load().max_per_cycle.filter(|_| why.is_none()) {
                let left = finder.deletable(namespace, policy, began).await?;
                why = (left.count > 0).then(|| format!("max_per_cycle is {budget}, which leaves {left} for later"));
            }
            waits.entry(namespace.clone()).or_default().extend(why.map(|why| format!("deletion: {why}")));
        }
    }
    Ok(waits)
}
