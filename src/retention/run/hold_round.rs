//! The part of each cycle's work on holds that needs the archives. Nothing else waits for it.

use super::runner::Runner;
use crate::{
    model::Moment,
    mongo::{
        Mongo,
        control::{ArchiveCheck, Control, Hold},
    },
    policy::{Config, assign},
    retention::{
        base::{Context, Refusal, WorkError},
        holds::{self, HoldCopies, HoldCounter},
        ttl::{Braking, may_brake, parking_meanwhile},
    },
};

/// Fails while the control database lacks a hold that an archive records.
pub async fn check_archived_holds(runner: &Runner) -> Result<(), WorkError> {
    let Runner { context: Context { mongo, config, .. }, silent, .. } = runner;
    let control = mongo.control(&config.daemon.control_database);
    // The silent ones too, so that the turns learn when one is back.
    let copies = HoldCopies::among(config.distinct_archives(), silent).await;
    let is_archiving = config.policies.iter().any(|policy| policy.store().is_some());
    if copies.is_empty() && !is_archiving || control.is_read_only().await? {
        return Ok(());
    }
    let holds = control.holds().await?;
    let lost: Vec<Hold> = copies.lost(&control, &holds).await?.into_iter().flatten().collect();
    if !lost.is_empty() {
        let names = lost.iter().map(|hold| format!("{:?}", hold.name)).collect();
        brake_for(mongo, &control, config, lost).await?;
        return Err(Refusal::LostHolds(names).into());
    }
    renew_archive_checks(mongo, &control, config, holds).await
}

/// The backup that lacks the hold may have its TTLs running too.
async fn brake_for(mongo: &Mongo, control: &Control, config: &Config, lost: Vec<Hold>) -> Result<(), WorkError> {
    control.establish().await?;
    let tracing = holds::trace(mongo, control, config, lost.clone());
    let followed = parking_meanwhile(mongo, config, &lost, tracing).await?;
    let mut outcome = Ok(());
    for collection in followed.holds.iter().flat_map(|hold| followed.held_by(hold)) {
        if may_brake(&assign(config, &collection.namespace)) {
            let braking = Braking::new(mongo, config, &collection.namespace);
            outcome = outcome.and(braking.engage_if_running("the control database has lost a hold").await.map(drop));
        }
    }
    outcome
}

/// Notes for each hold whether the archives have a match, so that the audit need not read them.
async fn renew_archive_checks(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    mut holds: Vec<Hold>,
) -> Result<(), WorkError> {
    let at = Moment::host_now();
    holds.retain(|hold| HoldCounter::is_check_due(hold, at));
    if holds.is_empty() {
        return Ok(());
    }
    let followed = holds::trace(mongo, control, config, holds).await?;
    for hold in &followed.holds {
        let archived = HoldCounter { mongo, config, followed: &followed }.count(hold).await?.archived;
        control.note_archive_check(hold, ArchiveCheck { at, has_match: archived.count > 0 }).await?;
    }
    Ok(())
}
