//! Counts what a policy would delete, with the selector that the delete uses. It only reads.

use std::{collections::HashSet, sync::Arc};

use futures::TryStreamExt;

use crate::{
    archive::Identity,
    audit::{Estimate, FamilyPart},
    model::{Moment, TimeRange},
    mongo::read::family::Volume,
    retention::{
        base::WorkError,
        permit::PermitFacts,
        pipeline::{Due, Purpose, Relatives, Selected, Selector},
        run::FactReader,
    },
};

/// A preview reads whole documents, so it is bounded in bytes too.
const MOST_BYTES: usize = 256 << 20;

pub struct Deletable {
    pub documents: Estimate,
    /// With their families, and scaled up where not all were read.
    pub bytes: u64,
    /// Their families, with the children that another parent may keep. Empty without `children`.
    pub family: Vec<FamilyPart>,
}

impl Deletable {
    pub const NOTHING: Self = Self { documents: Estimate::exactly(0), bytes: 0, family: Vec::new() };
}

struct Counted {
    /// For each member of the family.
    volumes: Vec<Volume>,
    children: HashSet<(usize, Identity)>,
    read: u64,
    read_bytes: usize,
}

impl Counted {
    fn add(&mut self, selected: Selected) {
        self.read += selected.weight;
        let Some((record, Some(_))) = selected.taken else { return };
        self.volumes[0] += Volume { documents: selected.weight, bytes: record.bytes.len() as u64 };
        match selected.relatives {
            Relatives::Read(children) => {
                for child in children.into_iter().filter(|child| self.children.insert((child.member, child.place))) {
                    self.volumes[child.member] += Volume { documents: 1, bytes: child.record.bytes.len() as u64 };
                    self.read_bytes += child.record.bytes.len();
                }
            }
            Relatives::Oversized { volumes, .. } => {
                self.volumes.iter_mut().zip(volumes).skip(1).for_each(|(sum, more)| *sum += more);
            }
        }
    }

    /// False if it stopped at a bound.
    async fn select(&mut self, selector: &Selector, most: u64) -> Result<bool, WorkError> {
        let mut scan = selector.scan().await?;
        while let Some(reply) = scan.next().await? {
            let (bytes, documents) = (reply.bytes(), reply.documents()?);
            let mut groups = selector.select(&bytes, &documents);
            while let Some(group) = groups.try_next().await? {
                if self.read >= most || self.read_bytes >= MOST_BYTES {
                    return Ok(false);
                }
                group.into_iter().for_each(|selected| self.add(selected));
            }
            self.read_bytes += bytes.len();
        }
        Ok(true)
    }
}

/// The cutoff is taken from `now`.
pub async fn count_deletable(
    reader: FactReader<'_>,
    facts: &PermitFacts<'_>,
    now: Moment,
) -> Result<Deletable, WorkError> {
    let FactReader { mongo, config, info, policy, .. } = reader;
    let Some(retain) = policy.retain().filter(|_| policy.deletes()) else { return Ok(Deletable::NOTHING) };
    let scheme = info.scheme(policy)?;
    let access = info.access(&scheme.time_field, &policy.query())?;
    let family = info.family(mongo, policy, config.audit.query_timeout).await?.map(|found| found.family);
    let selector = Selector::new(
        mongo,
        Arc::new(policy.clone()),
        scheme,
        access,
        TimeRange::before(retain.cutoff(now)),
        facts.deletable(),
    );
    let groups = facts.groups.as_ref().map(|rules| rules.at(now));
    if groups.is_none() && policy.has_group_rules() {
        return Ok(Deletable::NOTHING);
    }
    let selector = Selector { purpose: Purpose::Delete, placeholders: policy.placeholders, groups, ..selector };
    let selector = selector.heading(family.as_ref(), &facts.holds_and_pauses.held_children);
    let (most, limit) = (config.audit.count_limit.saturating_mul(10), config.audit.query_timeout.saturating_mul(2));
    let volumes = vec![Volume::default(); family.as_ref().map_or(1, |family| family.members.len())];
    let mut counted = Counted { volumes, children: HashSet::new(), read: 0, read_bytes: 0 };
    let is_whole = tokio::time::timeout(limit, counted.select(&selector, most)).await.unwrap_or(Ok(false))?;
    let (taken, keeps_none) =
        (counted.volumes[0].documents, policy.references().is_empty() && family.is_none() && selector.groups.is_none());
    let family = family.map(|family| FamilyPart::all(&family, &counted.volumes, is_whole)).unwrap_or_default();
    let bytes: u64 = counted.volumes.iter().map(|volume| volume.bytes).sum();
    if is_whole {
        return Ok(Deletable { documents: Estimate::exactly(taken), bytes, family });
    }
    // Times alone are quicker to read, and what else keeps a document only lowers the count.
    let due = Due { mongo, access: &selector.access, query: &selector.query, placeholders: policy.placeholders };
    let documents = match tokio::time::timeout(limit, due.count(selector.range, most)).await.ok().transpose()? {
        Some(count) if count < most => Estimate::at_most(count),
        Some(count) if keeps_none && selector.access.source.is_as_written() => Estimate::at_least(count),
        _ => Estimate::at_least(taken),
    };
    let scale = if documents.count > taken { documents.count as f64 / counted.read.max(1) as f64 } else { 1.0 };
    Ok(Deletable { documents, bytes: (bytes as f64 * scale) as u64, family })
}
