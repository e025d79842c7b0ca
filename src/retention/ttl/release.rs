//! What the brake may restore, and restoring it where no export has to catch up first.

use std::{sync::Arc, time::Duration};

use super::brake::Braking;
use crate::{
    model::{Filter, Moment, Namespace},
    mongo::{
        Mongo,
        catalog::{PARKED_TTL, Ttl},
    },
    policy::{Assignment, Config, Expiry, Policy, assign},
    retention::{base::WorkError, holds::HoldCopies},
};

/// The policies may have changed while the brake was on, and `apply` cannot follow them then.
pub fn shortest_allowed(assignment: &Assignment, own_field: Option<&str>, ttl: &Ttl) -> Duration {
    let allowed = |policy: &Arc<Policy>| match policy.expiry() {
        _ if Filter::are_disjoint(&ttl.filter, &policy.query()) => None,
        Expiry::Managed | Expiry::Never => Some(PARKED_TTL),
        Expiry::Ttl if policy.time(own_field).is_some_and(|time| time.path == ttl.field) => policy.retain(),
        Expiry::Ttl | Expiry::External => None,
    };
    assignment.policies.iter().filter_map(allowed).max().unwrap_or_default()
}

/// Lets go of a brake that no `ttl` policy's export depends on, unless a hold or a pause remains.
pub async fn release_unexported(mongo: &Mongo, config: &Config, namespace: &Namespace) -> Result<(), WorkError> {
    let (control, assignment) = (mongo.control(&config.daemon.control_database), assign(config, namespace));
    let Some(brake) =
        control.brake(namespace).await?.filter(|brake| brake.is_free_of_export && !assignment.races_ttl())
    else {
        return Ok(());
    };
    let Some(collection) = mongo.describe(namespace).await? else { return Ok(()) };
    // This only saves the look at the archives. The holds that count are read under the brake's lock.
    if !control.holds_on(&brake.namespace, collection.uuid).await?.is_empty() {
        return Ok(());
    }
    let copies = HoldCopies::wherever_readable(config).await;
    let least = |ttl: &Ttl| shortest_allowed(&assignment, collection.own_time_field(), ttl);
    Braking::new(mongo, config, namespace).ease("no hold is in force", &[&copies], least, |_| Some(Moment::MAX)).await
}
