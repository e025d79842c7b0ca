//! Tells one tenant's change of plan, which takes effect by itself, from an edit of the lookup that needs approval.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bson::{Bson, doc};
use itertools::Itertools;

use crate::{
    model::{Moment, Period, TimeRange, all_of},
    mongo::{
        Mongo, MongoError,
        control::{ApprovedLookup, Control, Shortenings, TenantId},
        read::groups::{GroupRules, TenantTable},
    },
    policy::{Assignment, Policy},
};

/// Edits add up for this long, so that a slow script counts as one.
const WINDOW: Duration = Duration::from_secs(3600);
/// Up to here no approval is needed, nor up to a hundredth of the tenants and a tenth of the documents.
const FEW: Shortenings = Shortenings { since: Moment::MIN, tenants: 2, documents: 200 };
const MOST_DOCUMENTS: u32 = 100_000;
const KEYS_PER_QUERY: usize = 1000;
const COUNT_LIMIT: Duration = Duration::from_secs(60);
/// Past this, tenants that have left the lookup are forgotten.
const MOST_REMEMBERED: usize = 400_000;

#[derive(Clone, Debug)]
pub struct LookupEdit {
    /// Why it waits for approval.
    pub change: Option<String>,
    /// The lookup as it is now.
    record: ApprovedLookup,
    is_stored: bool,
    /// The policies whose records it takes over.
    gone: Vec<String>,
    /// What policies that were split off start from. They must not inherit an edit that only this one has counted.
    siblings: Vec<ApprovedLookup>,
}

/// The tenants whose retention was one period, or none, and is now a shorter one.
struct Shortened<'a> {
    old: Option<&'a Period>,
    new: &'a Period,
    keys: Vec<&'a Bson>,
}

/// A tenant that is missing keeps its former period, so that loading the lookup again is no edit.
fn merged<'a>(
    table: &'a TenantTable,
    mut periods: HashMap<TenantId, &'a Period>,
) -> (Vec<Period>, Vec<(TenantId, usize)>) {
    if periods.len() > MOST_REMEMBERED {
        periods.clear();
    }
    for (key, _, term) in table.iter() {
        match term {
            Ok(Some(period)) => drop(periods.insert(TenantId::of(key), period)),
            Ok(None) | Err(_) => drop(periods.remove(&TenantId::of(key))),
        }
    }
    let (mut distinct, mut positions, mut tenants) = (Vec::<Period>::new(), HashMap::new(), Vec::new());
    for (id, period) in periods.into_iter().sorted_by_key(|(id, _)| *id) {
        let position = positions.entry(std::ptr::from_ref(period)).or_insert_with(|| {
            distinct.iter().position(|known| known == period).unwrap_or_else(|| {
                distinct.push(period.clone());
                distinct.len() - 1
            })
        });
        tenants.push((id, *position));
    }
    (distinct, tenants)
}

fn shortened<'a>(table: &'a TenantTable, old: &HashMap<TenantId, &'a Period>) -> Vec<Shortened<'a>> {
    let mut pairs = HashMap::<_, Shortened<'a>>::new();
    for (bytes, key, term) in table.iter() {
        let (old, Ok(Some(new))) = (old.get(&TenantId::of(bytes)).copied(), term) else { continue };
        let pair = (old.map(|old| std::ptr::from_ref(old).addr()), std::ptr::from_ref(new).addr());
        pairs.entry(pair).or_insert(Shortened { old, new, keys: Vec::new() }).keys.push(key);
    }
    pairs.into_values().filter(|one| one.old.is_none_or(|old| one.new.ever_ends_before(old))).collect()
}

struct EditCounter<'a> {
    mongo: &'a Mongo,
    rules: &'a GroupRules,
    table: &'a TenantTable,
    policy: &'a Policy,
}

impl EditCounter<'_> {
    fn is_surely_too_much(&self, total: Shortenings) -> bool {
        total.documents > MOST_DOCUMENTS || total.tenants > FEW.tenants.max(self.table.len() as u32 / 100)
    }

    /// Adds what is due now and was not before.
    async fn count(&self, edits: Vec<Shortened<'_>>, mut total: Shortenings) -> Result<Shortenings, MongoError> {
        let GroupRules { access, floor, now, .. } = self.rules;
        for Shortened { old, new, keys } in edits {
            let from = old.map_or(Moment::MIN, |old| old.cutoff(*now));
            let range = TimeRange { from, to: new.cutoff(*now).min(floor.cutoff(*now)) };
            for keys in keys.chunks(KEYS_PER_QUERY).filter(|_| !range.is_empty()) {
                if self.is_surely_too_much(total) {
                    return Ok(total);
                }
                let query = all_of([self.policy.query(), self.table.naming(keys), access.field.within(range)]);
                let (field, most) = (&self.table.rule.field, MOST_DOCUMENTS + 1);
                let counts = self.mongo.counts_by(&access.namespace, query, field, most, COUNT_LIMIT).await?;
                (total.tenants, total.documents) =
                    (total.tenants + counts.len() as u32, total.documents + counts.iter().sum::<u32>());
            }
        }
        Ok(total)
    }

    async fn is_too_much(&self, total: Shortenings) -> Result<bool, MongoError> {
        if self.is_surely_too_much(total) || total.documents <= FEW.documents {
            return Ok(self.is_surely_too_much(total));
        }
        let enough = u64::from(total.documents) * 10;
        let all = self.mongo.count_within(&self.rules.access.namespace, &doc! {}, enough, COUNT_LIMIT).await?;
        Ok(all < Some(enough))
    }
}

impl LookupEdit {
    /// `None` without `retain_by`. A collection's first lookup is taken as it is, like its first policy.
    pub async fn find(
        mongo: &Mongo,
        control: &Control,
        assignment: &Assignment,
        policy: &Policy,
        rules: &GroupRules,
    ) -> Result<Option<Self>, MongoError> {
        let Some(table) = rules.tenants.as_deref().filter(|_| policy.deletes()) else { return Ok(None) };
        let (namespace, now) = (&rules.access.namespace, rules.now);
        let stored = control.approved_lookups(namespace).await?;
        let is_gone = |one: &&ApprovedLookup| assignment.policies.iter().all(|policy| policy.name != one.policy);
        let own = stored.iter().find(|one| one.policy == policy.name);
        let old = own.or(stored.iter().find(is_gone)).or(stored.first());
        let is_new = |other: &&Arc<Policy>| {
            other.name != policy.name && other.retain_by.is_some() && stored.iter().all(|one| one.policy != other.name)
        };
        let siblings = assignment.policies.iter().filter(is_new).filter_map(|other| Some(old?.under(&other.name)));
        let siblings = siblings.collect();
        let known = old.map(ApprovedLookup::periods).unwrap_or_default();
        let edits = if old.is_some() { shortened(table, &known) } else { Vec::new() };
        let (periods, tenants) = merged(table, known);
        let mut record = ApprovedLookup::new(namespace, &policy.name, periods, &tenants);
        (record.recent, record.shortened_at) =
            old.map_or((<_>::default(), Moment::MIN), |old| (old.recent, old.shortened_at));
        let before = Some(record.recent).filter(|recent| now.since(recent.since) < WINDOW);
        let before = before.unwrap_or(Shortenings { since: now, ..<_>::default() });
        let (counter, tenants) = (EditCounter { mongo, rules, table, policy }, table.rule.collection.escaped());
        let change = match counter.count(edits, before).await {
            Ok(total) if total == before => None,
            Ok(total) => {
                (record.recent, record.shortened_at) = (total, now);
                let Shortenings { tenants: some, documents, .. } = total;
                let what = format!("{documents} or more documents, of {some} or more tenants, due");
                counter
                    .is_too_much(total)
                    .await?
                    .then(|| format!("edits of {tenants} in the last hour have made {what}"))
            }
            Err(error) if error.is_timeout() => {
                record.shortened_at = now;
                let field = &table.rule.field;
                Some(format!(
                    "what an edit of {tenants} makes due could not be counted, for want of an index on `{field}`"
                ))
            }
            Err(error) => return Err(error),
        };
        let gone = stored.iter().filter(is_gone).map(|one| one.policy.clone()).collect();
        Ok(Some(Self { change, is_stored: own == Some(&record), record, gone, siblings }))
    }

    pub fn shortened_at(&self) -> Moment {
        self.record.shortened_at
    }

    /// For one that needs no approval.
    pub async fn accept(&self, control: &Control) -> Result<(), MongoError> {
        if self.is_stored { Ok(()) } else { self.save(control, &self.record).await }
    }

    pub async fn approve(&self, control: &Control) -> Result<(), MongoError> {
        self.save(control, &self.record.clone().approved()).await
    }

    async fn save(&self, control: &Control, record: &ApprovedLookup) -> Result<(), MongoError> {
        for sibling in &self.siblings {
            control.start_lookup(sibling).await?;
        }
        control.save_lookup(record, &self.gone).await
    }
}
