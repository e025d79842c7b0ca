//! When to export ahead of a TTL.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportAt {
    /// `export_after`: at this age.
    Age(Duration),
    /// `export_before`: this long before expiry.
    Lead(Duration),
    Default,
}

/// How long before expiry each step happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeadTimes {
    pub export: Duration,
    pub reconcile: Duration,
    /// The time between turns: short enough that several fit into the last lead.
    pub period: Duration,
}

impl LeadTimes {
    /// With less than this left before TTL reaches unreconciled data, the brake engages.
    pub fn danger(&self) -> Duration {
        self.reconcile / 2
    }

    /// For a TTL of `after`, and a daemon that starts a cycle every `interval`.
    pub(super) fn new(after: Duration, export_at: ExportAt, reconcile: Option<Duration>, interval: Duration) -> Self {
        let usual = (interval * 10).max(Duration::from_secs(15)).max((after / 100).min(interval * 30));
        let usual = if after.is_zero() { usual } else { usual.min(after / 2) };
        let asked = match export_at {
            ExportAt::Age(age) if age < after => after - age,
            ExportAt::Lead(lead) => lead,
            // The server may have a TTL that is shorter than the export age.
            ExportAt::Age(_) | ExportAt::Default => (after / 2).max(usual),
        };
        let default = if asked.is_zero() { usual } else { usual.min(asked) };
        let reconcile = reconcile.unwrap_or(default).max(Duration::from_secs(1));
        Self { export: asked.max(reconcile), reconcile, period: interval.min(reconcile / 5) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leads(export_at: ExportAt, after: u64) -> [u64; 3] {
        let leads = LeadTimes::new(Duration::from_secs(after), export_at, None, Duration::from_secs(60));
        [leads.export, leads.reconcile, leads.period].map(|duration| duration.as_secs())
    }

    #[test]
    fn leads_scale_from_half_a_minute_to_a_year() {
        assert_eq!(leads(ExportAt::Default, 30), [15, 15, 3]);
        assert_eq!(leads(ExportAt::Age(Duration::from_secs(86_400)), 365 * 86_400), [364 * 86_400, 1800, 60]);
        assert_eq!(leads(ExportAt::Lead(Duration::from_secs(100)), 0), [100, 100, 20]);
    }

    #[test]
    fn a_server_ttl_shorter_than_the_export_age_still_gets_a_lead() {
        assert_eq!(leads(ExportAt::Age(Duration::from_secs(86_400)), 60), [30, 30, 6]);
    }
}
