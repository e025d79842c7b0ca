//! Erases a subject from a collection's archive. It never touches the live collection.

use std::collections::BTreeSet;

use bson::Document;
use serde::Serialize;

use super::{
    Operator, Refusal, WorkError,
    custody::{BATCHES_PER_RECEIPT, Custody, holds_on},
};
use crate::{
    archive::{Damage, Erasure, RemovalKind, Shelf},
    mongo::{Mongo, catalog::Kind},
    policy::{Config, Matcher, Namespace, all_of, assign},
};

const MOST_LIVE_COUNTED: u64 = 10_000;

#[derive(Default, Serialize)]
pub struct Erased {
    /// Copies, with each version counted.
    pub documents: u64,
    pub batches: u64,
    pub held: u64,
    pub holds: BTreeSet<String>,
    /// Matches in MongoDB that a policy would export again, counted up to 10,000.
    pub live: u64,
    pub problems: Vec<Damage>,
}

impl Erased {
    fn add(&mut self, erasure: Erasure) {
        self.documents += erasure.batches.iter().map(|(_, removed)| removed.documents).sum::<u64>();
        self.batches += erasure.batches.len() as u64;
        self.held += erasure.held;
        self.holds.extend(erasure.holds);
        self.problems.extend(erasure.problems);
    }
}

async fn live_matches(
    mongo: &Mongo,
    config: &Config,
    namespace: &Namespace,
    subject: &Matcher,
) -> Result<u64, WorkError> {
    let policies = assign(config, namespace).policies;
    let mut exported: Vec<Document> =
        policies.iter().filter(|policy| policy.store().is_some()).map(|policy| policy.query()).collect();
    // A bucket is exported whole, with the measurements that are outside the filter.
    if !exported.is_empty() && mongo.describe(namespace).await?.is_some_and(|found| found.kind == Kind::TimeSeries) {
        exported = vec![Document::new()];
    }
    let mut live = 0;
    for query in exported {
        live +=
            mongo.count_matches(namespace, all_of([query, subject.filter.query().clone()]), MOST_LIVE_COUNTED).await?;
    }
    Ok(live)
}

/// What [`Operator::erase`] would do. It only reads.
pub async fn preview_erasure(
    mongo: &Mongo,
    config: &Config,
    namespace: &Namespace,
    shelves: &[Shelf],
    subject: &Matcher,
    tick: &dyn Fn(),
) -> Result<Erased, WorkError> {
    let mut erased = Erased { live: live_matches(mongo, config, namespace, subject).await?, ..Erased::default() };
    for shelf in shelves {
        let holds = holds_on(&mongo.control(&config.daemon.control_database), shelf).await?;
        erased.add(shelf.plan_erasure(subject, &holds, tick).await?);
    }
    Ok(erased)
}

impl Operator<'_> {
    pub async fn erase(
        &self,
        namespace: &Namespace,
        shelves: &[Shelf],
        subject: &Matcher,
        despite_live: bool,
        tick: &dyn Fn(),
    ) -> Result<Erased, WorkError> {
        Custody::with(self, namespace, async |custody| {
            let mut erased =
                Erased { live: live_matches(self.mongo, self.config, namespace, subject).await?, ..Erased::default() };
            if erased.live > 0 && !despite_live {
                return Err(Refusal::StillLive(erased.live).into());
            }
            for shelf in shelves {
                let holds = holds_on(&self.control, shelf).await?;
                // Leftovers hold documents too.
                custody.fenced(shelf.tidy(custody.epoch())).await?;
                let erasure = shelf.plan_erasure(subject, &holds, tick).await?;
                custody.fenced(shelf.begin_erasure(&erasure)).await?;
                for batches in erasure.batches.chunks(BATCHES_PER_RECEIPT) {
                    custody
                        .record(shelf, RemovalKind::Erase, batches.iter().map(|(_, removed)| removed.clone()).collect())
                        .await?;
                    for (name, removed) in batches {
                        tick();
                        custody.fenced(shelf.erase_from(name, removed, &erasure, custody.epoch())).await?;
                    }
                }
                custody.fenced(shelf.finish_erasure(&erasure)).await?;
                erased.add(erasure);
            }
            Ok(erased)
        })
        .await
    }
}
