//! Documents that have expired and are still there.

use std::time::Duration;

use crate::{
    audit::{AuditedCollection, CountPlan, Finding, Severity, agree, capitalised, documents, rough_duration},
    mongo::read::observe::TimeTally,
    policy::{Code, Expiry, Retention},
};

const MINUTE: Duration = Duration::from_secs(60);
/// A monitor that sleeps for longer is a fault of its own, and excuses no more than this.
const LONGEST_NORMAL_SLEEP: Duration = Duration::from_secs(120);
/// The cycles within which a daemon has read again all old documents that stayed.
const LONGEST_ROUND: u32 = 1440;
/// An application's schedule is unknown. A nightly job is the slowest that passes for normal.
const EXTERNAL_LATENESS: (Duration, Duration) = (Duration::from_secs(300), Duration::from_secs(25 * 3600));

/// How long ago the oldest overdue document expired.
pub fn age(plan: &CountPlan, tally: &TimeTally) -> Duration {
    let since = tally.due_since.or(tally.oldest.map(|oldest| plan.retain.end(oldest)));
    since.map_or(Duration::ZERO, |since| plan.probe.now.since(since))
}

/// `others` are the collection's other findings, one of which may be the cause.
pub fn finding(
    audited: &AuditedCollection,
    plan: &CountPlan,
    tally: &TimeTally,
    monitor_sleep: Duration,
    others: &[Finding],
) -> Option<Finding> {
    tally.oldest?;
    let (age, normal, size) = (age(plan, tally), normal_lateness(audited, plan, monitor_sleep), tally.overdue.size);
    if age <= normal || plan.is_native() && !audited.recorded.braked.is_empty() {
        return None;
    }
    let (severity, fix) = match plan.policy().map(|policy| &policy.retention) {
        Some(Retention::Managed { delete: false, .. }) => {
            (Severity::Info, "Nothing, while the policy only exports. Set delete = true to have them removed.")
        }
        Some(Retention::Managed { references, .. }) if !references.is_empty() => (
            Severity::Info,
            "This includes what keep_if_referenced keeps. `retentiond status` says whether anything blocks the rest.",
        ),
        Some(Retention::Managed { .. }) if audited.recorded.has_held_children => (
            Severity::Info,
            "This includes what a hold on a child keeps. `retentiond status` says whether anything blocks the rest.",
        ),
        Some(Retention::Managed { .. })
            if plan.policy().is_some_and(|one| !one.links(audited.namespace()).is_empty()) =>
        {
            (
                Severity::Error,
                "Check that `retentiond run` is running. `retentiond explain` says whether a damaged file keeps a family.",
            )
        }
        Some(Retention::Managed { .. }) => {
            (Severity::Error, "`retentiond status` says whether a daemon is deleting them, and what blocks it.")
        }
        Some(Retention::External { .. }) => {
            (Severity::Error, "Check the application's clean-up job, or hand the work over with expiry = \"managed\".")
        }
        _ => (
            Severity::Error,
            "If the TTL monitor is working, it is behind: audit again to see whether the number falls.",
        ),
    };
    let causes: &[Code] = match plan.is_native() {
        true => {
            &[Code::TtlMissing, Code::TtlTooLong, Code::TtlFilterMismatch, Code::TtlShardMismatch, Code::TimeOutOfRange]
        }
        false => &[Code::PolicyClash, Code::Unsupported, Code::TimeIndexMissing, Code::ApprovalNeeded],
    };
    let cause =
        others.iter().find(|other| severity.min(other.severity) >= Severity::Error && causes.contains(&other.code));
    let fix = cause.map_or(fix.to_owned(), |cause| format!("Fix {} first.", cause.code.name()));
    let (who, are) = (capitalised(&documents(size)), agree(size, "is", "are"));
    let (retain, age, normal) = (plan.retain.after(), rough_duration(age), rough_duration(normal));
    let lateness = format!("The oldest expired {age} ago; up to {normal} is normal.");
    let message = match plan.policy().filter(|policy| policy.has_group_rules()) {
        Some(policy) => format!("{who} {are} still there, though policy `{}` lets them go. {lateness}", policy.name),
        None => format!("{who} {are} still there more than {retain} `{}`. {lateness}", plan.probe.time.path),
    };
    Some(audited.finding(Code::Overdue, severity, message, fix).shown_by(&tally.overdue))
}

/// Two rounds of the remover, since a document can just miss one, and a minute for the work.
fn normal_lateness(audited: &AuditedCollection, plan: &CountPlan, monitor_sleep: Duration) -> Duration {
    let wait = match plan.policy() {
        Some(policy) if policy.expiry() == Expiry::Managed => {
            let closed = policy.load().windows.as_ref().map_or(Duration::ZERO, |windows| windows.longest_wait());
            let cycles = if policy.keep_last.is_some() { LONGEST_ROUND } else { 2 };
            policy.interval.saturating_mul(cycles).saturating_add(policy.batch_age).saturating_add(MINUTE + closed)
        }
        Some(policy) if policy.expiry() == Expiry::External => {
            (plan.retain.shortest() / 10).clamp(EXTERNAL_LATENESS.0, EXTERNAL_LATENESS.1)
        }
        _ => monitor_sleep.min(LONGEST_NORMAL_SLEEP) * 2 + MINUTE,
    };
    wait.saturating_add(audited.collection.bucket_span().unwrap_or_default())
}
