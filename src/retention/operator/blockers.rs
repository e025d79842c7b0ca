//! What keeps each policy from deleting, and how much it would delete, for the reports. It only reads.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use super::deletable::{Deletable, count_deletable};
use crate::{
    archive::Store,
    model::{Moment, Namespace},
    mongo::{
        Mongo,
        control::{Control, Hold},
    },
    policy::{ArchiveConfig, Config, Policy, assign},
    retention::{
        base::{CollectionInfo, Context, Refusal, WorkError},
        holds::{self, HoldCopies},
        permit::{Blocker, PermitFacts, decide},
        pipeline::{archive_fault, settled_lag},
        run::{FactReader, losses},
    },
};

/// It asks once for what several collections share.
pub struct BlockerFinder<'a> {
    mongo: &'a Mongo,
    config: &'a Config,
    control: Control,
    /// By the name of the policy's archive.
    copies: HashMap<Option<String>, Result<HoldCopies, String>>,
    /// Whether each archive has nothing in it.
    bare: HashMap<String, bool>,
    holds: Option<Vec<Hold>>,
    lag: Option<Duration>,
}

impl<'a> BlockerFinder<'a> {
    pub fn new(mongo: &'a Mongo, config: &'a Config) -> Self {
        let control = mongo.control(&config.daemon.control_database);
        Self { mongo, config, control, copies: HashMap::new(), bare: HashMap::new(), holds: None, lag: None }
    }

    pub async fn of(&mut self, namespace: &Namespace, policy: &Policy) -> Vec<Blocker> {
        if !policy.deletes() {
            return vec![Blocker::ExportOnly];
        }
        self.find(namespace, policy).await.unwrap_or_else(|error| match error {
            WorkError::Refused(refusal) => vec![Blocker::Fault(refusal)],
            other => vec![Blocker::Unknown(other.to_string())],
        })
    }

    /// A closed window, or an archive that is out of reach. While that is there, a collection costs no command.
    pub(super) async fn at_rest(&mut self, namespace: &Namespace, policy: &Policy) -> Vec<Blocker> {
        let is_closed = policy.load().windows.as_ref().is_some_and(|windows| !windows.is_open(Moment::host_now()));
        let mut blockers = Vec::from_iter((is_closed && policy.deletes()).then_some(Blocker::Window));
        let Some(settings) = policy.store().filter(|_| policy.deletes()) else { return blockers };
        if let Err(cause) = self.copies(policy).await {
            blockers.push(Blocker::Unknown(cause));
        } else if self.is_bare(settings).await {
            blockers.extend(self.refusal(namespace, policy).await.ok().flatten().map(Blocker::Fault));
        }
        blockers
    }

    async fn is_bare(&mut self, settings: &ArchiveConfig) -> bool {
        if let Some(known) = self.bare.get(&settings.name) {
            return *known;
        }
        let is_bare = async { Store::open(settings).await?.is_bare().await }.await.unwrap_or(false);
        *self.bare.entry(settings.name.clone()).or_insert(is_bare)
    }

    /// What keeps the daemon from any work for the policy, its export included.
    pub async fn refusal(&self, namespace: &Namespace, policy: &Policy) -> Result<Option<Refusal>, WorkError> {
        let info = match CollectionInfo::observe(self.mongo, namespace).await {
            Ok(Some(info)) => info,
            Err(WorkError::Refused(refusal)) => return Ok(Some(refusal)),
            other => return other.map(|_| None),
        };
        match info.scheme(policy).and_then(|scheme| info.access(&scheme.time_field, &policy.query())) {
            Err(refusal) => Ok(Some(refusal)),
            Ok(_) => match info.family(self.mongo, policy, self.config.audit.query_timeout).await {
                Err(WorkError::Refused(refusal)) => Ok(Some(refusal)),
                _ => self.archive_fault(policy, &info).await,
            },
        }
    }

    /// In the folder of any member of its family.
    async fn archive_fault(&self, policy: &Policy, info: &CollectionInfo) -> Result<Option<Refusal>, WorkError> {
        let mut fault = archive_fault(&self.control, policy, info).await?;
        for child in policy.links(info.namespace()).below(info.namespace()) {
            if let (None, Ok(Some(child))) = (&fault, CollectionInfo::observe(self.mongo, &child).await) {
                fault = archive_fault(&self.control, policy, &child).await?;
            }
        }
        Ok(fault)
    }

    /// What the policy would delete once nothing blocks it, with its cutoff taken no later than `now`. With `restored`
    /// it counts as after an approval, which restores those holds and ends what former policies kept.
    pub async fn deletable(
        &mut self,
        namespace: &Namespace,
        policy: &Policy,
        now: Moment,
        restored: Option<&[Hold]>,
    ) -> Result<Deletable, WorkError> {
        let Some(info) = CollectionInfo::observe(self.mongo, namespace).await? else { return Ok(Deletable::NOTHING) };
        let mut holds = self.holds().await?;
        holds.extend_from_slice(restored.unwrap_or_default());
        let Self { mongo, config, ref control, .. } = *self;
        let assignment = assign(config, namespace);
        let reader = FactReader { mongo, control, config, info: &info, assignment: &assignment, policy };
        let holds_and_pauses = reader.holds_and_pauses(&holds, &HoldCopies::default()).await?;
        let mut facts = PermitFacts { holds_and_pauses, ..reader.read().await?.0 };
        if restored.is_some() || !facts.approval.changes.is_empty() {
            facts.approval.spared.clear();
        }
        count_deletable(reader, &facts, now.min(info.server.now)).await
    }

    async fn find(&mut self, namespace: &Namespace, policy: &Policy) -> Result<Vec<Blocker>, WorkError> {
        let Some(info) = CollectionInfo::observe(self.mongo, namespace).await? else { return Ok(Vec::new()) };
        let (copies, lag) = (self.copies(policy).await, self.lag(namespace).await?);
        let holds = self.holds().await?;
        let Self { mongo, config, ref control, .. } = *self;
        let assignment = assign(config, namespace);
        let reader = FactReader { mongo, control, config, info: &info, assignment: &assignment, policy };
        let (mut facts, _) = reader.read().await?;
        facts.replication_lag = lag;
        facts.holds_and_pauses =
            reader.holds_and_pauses(&holds, copies.as_ref().unwrap_or(&HoldCopies::default())).await?;
        match copies {
            Ok(_) => match self.archive_fault(policy, &info).await {
                Ok(fault) => facts.faults.extend(fault),
                Err(error) => facts.unknown.push(error.to_string()),
            },
            Err(cause) => facts.unknown.push(cause),
        }
        Ok(decide(&facts).err().unwrap_or_default())
    }

    async fn holds(&mut self) -> Result<Vec<Hold>, WorkError> {
        if self.holds.is_none() {
            self.holds = Some(holds::as_followed(self.mongo, &self.control, self.config).await?);
        }
        Ok(self.holds.clone().unwrap_or_default())
    }

    async fn copies(&mut self, policy: &Policy) -> Result<HoldCopies, String> {
        let name = policy.store().map(|archive| archive.name.clone());
        if let Some(listed) = self.copies.get(&name) {
            return listed.clone();
        }
        let listed = match policy.store() {
            Some(archive) => HoldCopies::in_archive(archive).await,
            None => Ok(HoldCopies::wherever_readable(self.config).await),
        };
        // Holds count only when read after the copies.
        self.holds = None;
        self.copies.entry(name).or_insert(listed).clone()
    }

    /// One that is too high stands for the other collections too, so that only the first waits for it.
    async fn lag(&mut self, namespace: &Namespace) -> Result<Duration, WorkError> {
        let (Some(most), None) = (self.config.daemon.max_replication_lag, self.lag) else {
            return Ok(self.lag.unwrap_or_default());
        };
        let lag = settled_lag(self.mongo, namespace, most).await?;
        self.lag = Some(lag).filter(|lag| *lag > most);
        Ok(lag)
    }
}

/// What a one-off run has left undone without failing: why deletion waits in each of `worked`, and what its archives
/// lack. The cutoffs are taken from `began`.
pub async fn waits(
    context: &Context,
    worked: &[Namespace],
    began: Moment,
) -> Result<BTreeMap<Namespace, Vec<String>>, WorkError> {
    let mut waits = BTreeMap::new();
    if worked.is_empty() {
        return Ok(waits);
    }
    let (progress, mut finder) =
        (context.control().all_progress().await?, BlockerFinder::new(&context.mongo, &context.config));
    for namespace in worked {
        let policies = assign(&context.config, namespace).policies;
        let mut reasons = Vec::from_iter(losses(&progress, namespace, &policies));
        for policy in policies.iter().filter(|policy| policy.deletes()) {
            let own = progress.iter().find(|one| one.namespace == *namespace && one.policy == policy.name);
            let mut why = own.and_then(|own| own.waiting.clone());
            if let Some(budget) = policy.load().max_per_cycle.filter(|_| why.is_none()) {
                let left = finder.deletable(namespace, policy, began, None).await?.documents;
                why = (left.count > 0).then(|| format!("max_per_cycle is {budget}, which leaves {left} for later"));
            }
            reasons.extend(why.map(|why| format!("deletion: {why}")));
        }
        waits.insert(namespace.clone(), reasons);
    }
    Ok(waits)
}
