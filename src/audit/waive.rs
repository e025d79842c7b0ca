//! Sets aside the findings that the policy file accepts.

use super::{
    finding::Finding,
    report::{Report, Waived},
};
use crate::policy::Waiver;

/// Adds a finding to the report, as waived if a waiver holds.
pub fn admit(waivers: &[Waiver], report: &mut Report, mut finding: Finding) {
    let covering = waivers.iter().filter(|waiver| waiver.covers(finding.code, finding.namespace.as_ref()));
    match covering.max_by_key(|waiver| waiver.until) {
        Some(waiver) if report.observed_at < waiver.until => {
            report.waived.push(Waived { finding, reason: waiver.reason.clone(), until: waiver.until });
        }
        lapsed => {
            finding.message.extend(lapsed.map(|waiver| format!(" Its waiver ended at {}.", waiver.until)));
            report.findings.push(finding);
        }
    }
}
