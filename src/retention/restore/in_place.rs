//! Which archived documents would stay, if they were put back into their own collection.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bson::{Document, RawDocument, Uuid};
use itertools::Itertools;

use crate::{
    archive::{CollectionArchive, HoldMatcher, Identity, Manifest},
    model::{Links, Matcher, Moment, Namespace, TimeField},
    mongo::{Mongo, MongoError, catalog::Ttl, connect::Version, read::groups::GroupRules},
    policy::{Config, Expiry, Policy, assign},
    retention::{
        base::{CollectionInfo, WorkError},
        holds::{self, HoldCopies, keep_in},
        purge::{HeldFolder, holds_among, kept_with_relatives},
    },
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Welcome {
    Stays,
    /// A policy would delete it, unless it is held.
    Expired,
    /// No hold of ours would keep it.
    TakenByTtl,
}

pub struct InPlace {
    namespace: Namespace,
    /// The documents must stay until then.
    until: Moment,
    /// A hold will keep those that are expired.
    pub keeps_expired: bool,
    policies: Vec<(Arc<Policy>, Option<GroupRules>)>,
    ttls: Vec<Ttl>,
    collation: Option<Document>,
    holds: Vec<HoldMatcher>,
    /// The copies that a hold on a member of their family keeps.
    held_relatives: HashSet<Identity>,
}

impl InPlace {
    /// `archives` are the collection's folders. `kept_until` is the end of `--keep`.
    pub async fn observe(
        mongo: &Mongo,
        config: &Config,
        namespace: &Namespace,
        archives: &[CollectionArchive],
        kept_until: Option<Moment>,
    ) -> Result<Self, WorkError> {
        let (info, now) = (CollectionInfo::observe(mongo, namespace).await?, mongo.server().await?.now);
        let (control, mut policies) = (mongo.control(&config.daemon.control_database), Vec::new());
        for policy in assign(config, namespace).policies {
            let groups = match &info {
                Some(info) if policy.deletes() => info.group_rules(mongo, &policy).await?,
                _ => None,
            };
            let removes = policy.deletes() || matches!(policy.expiry(), Expiry::Ttl | Expiry::External);
            policies.extend(removes.then_some((policy, groups)));
        }
        // One that ends by itself may end before these documents are due.
        let mut all = holds::as_followed(mongo, &control, config).await?;
        all.retain(|hold| hold.until.is_none_or(|end| end >= kept_until.unwrap_or(now)));
        let uuid: Option<Uuid> = info.as_ref().map(|info| info.uuid);
        let own = all.iter().filter(|hold| hold.applies_to(namespace, uuid));
        let holds = own.filter_map(|hold| keep_in(hold, namespace, uuid).transpose()).try_collect()?;
        let (mut links, mut folders) = (Links::default(), Vec::new());
        for archive in archives.iter().filter(|_| !all.is_empty()) {
            let own = archive.links().await?;
            for name in own.iter().flat_map(|link| [&link.parent, &link.child]).unique() {
                let archive = archive.store().archive(name);
                let holds = holds_among(&control, &archive, None, &HoldCopies::default(), all.clone()).await?;
                folders.push(HeldFolder { archive, holds });
            }
            links.0.extend(own.0);
        }
        let mut kept = kept_with_relatives(&links, &folders, &|| ()).await?;
        // What must stay for a time cannot rely on a TTL staying parked.
        let brake = if kept_until.is_some() { control.brake(namespace).await? } else { None };
        let unparked = |ttl: Ttl| {
            let braked = brake.iter().flat_map(|brake| &brake.ttls).find(|braked| braked.index == ttl.index);
            Ttl { after: braked.map_or(ttl.after, |braked| Duration::from_secs(braked.original_seconds.into())), ..ttl }
        };
        Ok(Self {
            namespace: namespace.clone(),
            until: kept_until.unwrap_or(now),
            keeps_expired: kept_until.is_some(),
            policies,
            ttls: info.iter().flat_map(CollectionInfo::ttls).map(unparked).filter(|ttl| !ttl.is_parked()).collect(),
            collation: info.and_then(|info| info.collection.collation().cloned()),
            holds,
            held_relatives: kept
                .remove(namespace)
                .into_iter()
                .flat_map(|by_hold| by_hold.into_values())
                .flatten()
                .collect(),
        })
    }

    /// For each document, which comes with the time that it is filed under.
    pub async fn judge(
        &self,
        mongo: &Mongo,
        manifest: &Manifest,
        documents: &[(&RawDocument, Moment)],
    ) -> Result<Vec<Welcome>, MongoError> {
        let (mut verdicts, scheme) = (vec![Welcome::Stays; documents.len()], &manifest.origin.scheme);
        for ttl in &self.ttls {
            let field = TimeField::date(&ttl.field);
            let is_due =
                |one: &RawDocument| field.read(one).is_some_and(|dates| dates.earliest + ttl.after < self.until);
            let due = documents.iter().map(|(one, _)| *one).enumerate().filter(|(_, one)| is_due(one)).collect();
            for (position, _) in self.matching(mongo, &ttl.filter, due).await? {
                verdicts[position] = Welcome::TakenByTtl;
            }
        }
        let is_held = |(document, time): (&RawDocument, Moment)| {
            self.holds.iter().any(|hold| hold.matcher.matches(document))
                || !self.held_relatives.is_empty() && self.held_relatives.contains(&scheme.identity_of(document, time))
        };
        for (policy, groups) in &self.policies {
            let Some(field) = policy.time(Some(&scheme.time_field.path)) else { continue };
            let (cutoff, is_ours) = (policy.cutoff(self.until), policy.deletes());
            let time_of =
                |one: &RawDocument| field.read(one).map(|dates| if is_ours { dates.latest } else { dates.earliest });
            let is_due = |one: &(&RawDocument, Moment)| {
                time_of(one.0).is_some_and(|time| time < cutoff)
                    && (policy.expiry() == Expiry::External || !is_held(*one))
            };
            let due = documents.iter().enumerate().filter(|(_, one)| is_due(one)).map(|(at, (one, _))| (at, *one));
            let due = self.matching(mongo, &policy.query(), due.collect()).await?;
            let mut is_kept = vec![false; due.len()];
            // What keeps a document today may cease to, so under `--keep` the hold covers it all the same.
            if !self.keeps_expired && !due.is_empty() {
                let plain = due.iter().map(|(_, one)| *one).collect_vec();
                is_kept = mongo.referenced(&self.namespace, policy.references(), &plain).await?;
                if let Some(groups) = groups {
                    let timed = plain.iter().map(|one| (*one, time_of(one).unwrap_or(Moment::MAX))).collect_vec();
                    let stays = groups.stays(mongo, &timed).await?;
                    is_kept.iter_mut().zip(stays).for_each(|(is_kept, stay)| *is_kept |= !stay.is_over(self.until));
                }
            }
            for ((position, _), _) in due.into_iter().zip(is_kept).filter(|(_, is_kept)| !is_kept) {
                verdicts[position] =
                    verdicts[position].max(if is_ours { Welcome::Expired } else { Welcome::TakenByTtl });
            }
        }
        Ok(verdicts)
    }

    /// A server too old to say leaves all of them matching, so that nothing is restored only to go again.
    async fn matching<'d>(
        &self,
        mongo: &Mongo,
        query: &Document,
        mut documents: Vec<(usize, &'d RawDocument)>,
    ) -> Result<Vec<(usize, &'d RawDocument)>, MongoError> {
        if query.is_empty() || documents.is_empty() {
            return Ok(documents);
        }
        if let Some(matcher) = Matcher::of(query.clone()).ok().filter(|_| self.collation.is_none()) {
            documents.retain(|(_, document)| matcher.may_match(document));
            return Ok(documents);
        }
        if mongo.server().await?.version < Version(5, 1) {
            return Ok(documents);
        }
        let plain = documents.iter().map(|(_, one)| *one).collect_vec();
        let matches = mongo.would_match(&self.namespace.database, &plain, query, self.collation.as_ref()).await?;
        Ok(documents.into_iter().zip(matches).filter(|(_, is_match)| *is_match).map(|(one, _)| one).collect())
    }
}
