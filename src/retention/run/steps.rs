//! What a policy does next in a turn, once it is ahead of any TTL. It is all pure.

use crate::{
    model::Moment,
    policy::{ExportAt, Policy, Undated},
    retention::{
        base::{Refusal, TurnOutcome},
        permit::Blocker,
    },
};

#[derive(Debug, PartialEq)]
pub enum NextStep {
    Quarantine,
    ExportAheadOfTtl,
    Delete,
    /// What is older than this.
    Export(Moment),
    Fail(Refusal),
    /// With the reason why deletion waits, if it does.
    End(TurnOutcome, Option<String>),
}

/// What the steps so far came to.
#[derive(Default)]
pub struct StepsTaken {
    pub is_quarantined: bool,
    pub deletion: Option<Result<TurnOutcome, Vec<Blocker>>>,
    pub export: Option<TurnOutcome>,
}

/// Documents before this time are exported early. `None` if they wait until they are past retention.
pub fn export_age_cutoff(policy: &Policy, now: Moment) -> Option<Moment> {
    match policy.export_at() {
        ExportAt::Age(age) => Some(now - age),
        ExportAt::Lead(lead) => Some(policy.cutoff(now + lead)),
        ExportAt::Default => None,
    }
}

pub fn next_step(policy: &Policy, now: Moment, taken: &StepsTaken) -> NextStep {
    if policy.undated == Undated::Quarantine && !taken.is_quarantined {
        return NextStep::Quarantine;
    }
    if policy.exports_ahead_of_ttl() {
        return taken.export.map_or(NextStep::ExportAheadOfTtl, |outcome| NextStep::End(outcome, None));
    }
    let (deleted, blocker) = match &taken.deletion {
        _ if !policy.deletes() => (TurnOutcome::Done, Some(&Blocker::ExportOnly)),
        None => return NextStep::Delete,
        Some(Ok(outcome)) => (*outcome, None),
        Some(Err(blockers)) => (TurnOutcome::Done, blockers.first()),
    };
    // Deletion exports by itself, unless it is blocked.
    let cutoff = export_age_cutoff(policy, now).or(blocker.map(|_| policy.cutoff(now)));
    let exported = match (taken.export, cutoff) {
        (None, Some(cutoff)) if policy.store().is_some() && deleted != TurnOutcome::More => {
            return NextStep::Export(cutoff);
        }
        (exported, _) => exported.unwrap_or(TurnOutcome::Done),
    };
    match blocker {
        Some(Blocker::Fault(fault)) if exported != TurnOutcome::More => NextStep::Fail(fault.clone()),
        Some(Blocker::Fault(_) | Blocker::ExportOnly) | None => NextStep::End(deleted.max(exported), None),
        Some(wait) => NextStep::End(exported, Some(wait.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{NextStep::*, TurnOutcome::*, *};

    const NOW: Moment = Moment::from_millis(1_800_000_000_000);

    fn days_ago(days: u64) -> Moment {
        NOW - Duration::from_secs(days * 86_400)
    }

    fn next(keys: &str, deletion: Option<Result<TurnOutcome, Blocker>>, export: Option<TurnOutcome>) -> NextStep {
        let config =
            crate::policy::test_config(&format!("expiry = 'managed'\nretain = '9d'\narchive = 'cold'\n{keys}"));
        let deletion = deletion.map(|deletion| deletion.map_err(|blocker| vec![blocker]));
        next_step(&config.policies[0], NOW, &StepsTaken { is_quarantined: false, deletion, export })
    }

    #[test]
    fn deletion_comes_first_and_its_backlog_puts_an_early_export_off() {
        let early = "delete = true\nexport_after = '1d'";
        assert_eq!(next(early, None, None), Delete);
        assert_eq!(next(early, Some(Ok(More)), None), End(More, None));
        assert_eq!(next(early, Some(Ok(Done)), None), Export(days_ago(1)));
        assert_eq!(next("delete = true", Some(Ok(Done)), None), End(Done, None));
        assert_eq!(next("", None, None), Export(days_ago(9)));
    }

    #[test]
    fn blocked_deletion_is_reported_only_after_the_export() {
        let blocked = |blocker, export| next("delete = true", Some(Err(blocker)), export);
        let fault = || Blocker::Fault(Refusal::ControlReplaced);
        assert_eq!(blocked(fault(), None), Export(days_ago(9)));
        assert_eq!(blocked(fault(), Some(More)), End(More, None));
        assert_eq!(blocked(fault(), Some(Done)), Fail(Refusal::ControlReplaced));
        assert_eq!(blocked(Blocker::Window, Some(Done)), End(Done, Some(Blocker::Window.to_string())));
    }
}
