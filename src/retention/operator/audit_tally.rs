//! One count of the audit. Where a range of the index cannot say what is overdue, it goes the daemon's own way.

use bson::doc;

use crate::{
    audit::{AuditedCollection, CountPlan},
    model::all_of,
    mongo::{
        Mongo, MongoError,
        connect::Tolerate,
        read::{
            TimeAccess,
            observe::{Probe, ProbeTarget, Recount, TimeTally},
        },
    },
    policy::Config,
    retention::base::LookupEdit,
};

#[derive(Clone, Copy)]
pub struct Tallier<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    pub audited: &'a AuditedCollection,
    pub target: ProbeTarget<'a>,
}

impl Tallier<'_> {
    pub async fn tally(self, plan: &CountPlan, probe: &Probe) -> Result<TimeTally, MongoError> {
        let Self { mongo, config, audited, target } = self;
        let mut tally = mongo.tally(target, probe, &config.audit).await?;
        let with_groups = plan.policy().filter(|policy| policy.has_group_rules());
        if with_groups.is_none() && (probe.time.is_date() || !tally.is_sample) {
            return Ok(tally);
        }
        let (collection, topology) = (target.collection, audited.server.topology);
        let filter = plan.policy().map(|policy| policy.query()).unwrap_or_default();
        let access = match TimeAccess::find(collection, target.indexes, topology, &probe.time, &filter) {
            None if with_groups.is_none() => return Ok(tally),
            found => found.unwrap_or_else(|| TimeAccess::unindexed(collection, topology, &probe.time)),
        };
        let mut groups = None;
        if let Some(policy) = with_groups {
            match mongo.group_rules(policy, (collection, target.indexes), access.clone(), probe.now).await? {
                Ok(rules) => groups = rules,
                Err(flaw) => {
                    tally.replace_overdue(<_>::default());
                    tally.overdue.size.exact = false;
                    return Ok(TimeTally { group_flaw: Some(flaw), ..tally });
                }
            }
        }
        let unheld = (!probe.not_overdue.is_empty()).then(|| doc! { "$nor": &probe.not_overdue });
        let query = all_of([probe.scope.clone()].into_iter().chain(unheld));
        let (cutoff, placeholders) = (probe.cutoff, probe.placeholders);
        let recount = Recount { access: &access, groups: groups.as_ref(), query, cutoff, placeholders };
        tally.replace_overdue(mongo.recount(&recount, &config.audit).await?);
        if let Some((policy, rules)) = with_groups.zip(groups).filter(|_| !tally.overdue.is_empty() || tally.is_sample)
        {
            let control = mongo.control(&config.daemon.control_database);
            // A control database that cannot be read is a finding of its own.
            let edit = LookupEdit::find(mongo, &control, &audited.assignment, policy, &rules).await;
            tally.lookup_change = edit.tolerate(MongoError::is_forbidden)?.flatten().and_then(|edit| edit.change);
        }
        Ok(tally)
    }
}
