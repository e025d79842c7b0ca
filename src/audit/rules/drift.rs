//! The TTLs on the server against those that the policies ask for.

use std::time::Duration;

use crate::{
    audit::{
        AuditedCollection, Facts, Finding, Severity, capitalised, fix, is_same_filter, is_within, scope, ttl_name,
        wanted_ttl,
    },
    model::{Filter, format_duration},
    mongo::catalog::Ttl,
    policy::{Code, Expiry, Policy},
};

const UNDER_THE_BRAKE: &str = "Leave the TTL alone while the brake is on: changing it could remove held or unarchived \
    documents. A TTL on the policy's time field comes back no shorter than `retain`; drop any other that \
    must not come back. Then run `retentiond apply`.";

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let audited = &facts.audited;
    let policies = audited.assignment.policies.iter();
    let wanted = policies.filter_map(|policy| Some(WantedTtl { facts, policy, ttl: wanted_ttl(audited, policy)? }));
    let mut findings: Vec<Finding> = wanted.flat_map(|wanted| wanted.findings()).collect();
    if !audited.recorded.braked.is_empty() {
        // These judge the TTL by its original value, and their commands would set the parked one going.
        findings.iter_mut().for_each(|finding| finding.fix = UNDER_THE_BRAKE.into());
    }
    for ttl in audited.ttls() {
        let objections =
            audited.policies_reached(&ttl).into_iter().filter_map(|policy| unexpected(audited, policy, &ttl));
        findings.extend(objections.max_by_key(|finding| finding.severity));
    }
    findings
}

/// The TTL that one `ttl` policy asks for.
struct WantedTtl<'a> {
    facts: &'a Facts,
    policy: &'a Policy,
    ttl: Ttl,
}

impl WantedTtl<'_> {
    fn findings(&self) -> Vec<Finding> {
        let Ttl { field, filter, after, .. } = &self.ttl;
        let on_field = self.facts.audited.unbraked_ttls().into_iter().filter(|ttl| ttl.field == *field);
        let (matching, others): (Vec<Ttl>, Vec<Ttl>) = on_field
            .filter(|ttl| !Filter::are_disjoint(&ttl.filter, filter))
            .partition(|ttl| is_same_filter(field, &ttl.filter, filter));
        let others: Vec<&Ttl> = others.iter().filter(|ttl| !ttl.is_parked()).collect();
        let mut findings: Vec<Finding> =
            others.iter().filter_map(|ttl| self.mismatch(ttl, !matching.is_empty())).collect();
        // The earliest TTL wins, so a longer one beside the right one changes nothing.
        findings.extend(matching.iter().filter(|ttl| ttl.after < *after).map(|ttl| self.drift(ttl)));
        match matching.iter().min_by_key(|ttl| ttl.after) {
            Some(earliest) if earliest.after > *after => findings.push(self.drift(earliest)),
            Some(_) => {}
            None if others.is_empty() => findings.push(self.missing()),
            None => findings.extend(others.iter().filter(|ttl| ttl.after != *after).map(|ttl| self.drift(ttl))),
        }
        findings
    }

    fn missing(&self) -> Finding {
        let (audited, Ttl { field, after, .. }) = (&self.facts.audited, &self.ttl);
        let (name, after) = (&self.policy.name, format_duration(*after));
        let mut message =
            format!("Policy `{name}` wants documents to expire {after} after `{field}`, but no TTL does that.");
        if let Some(other) = audited.ttls().iter().find(|ttl| ttl.field != *field) {
            message += &format!(" {} is on `{}`.", capitalised(&ttl_name(other)), other.field);
        }
        audited.finding(Code::TtlMissing, Severity::Error, message, self.establish(""))
    }

    fn drift(&self, actual: &Ttl) -> Finding {
        let (audited, wanted) = (&self.facts.audited, self.ttl.after);
        let state = match actual.is_parked() {
            true => "is switched off".to_owned(),
            false => format!("removes documents after {}", format_duration(actual.after)),
        };
        let (ttl, name, retain) = (capitalised(&ttl_name(actual)), &self.policy.name, format_duration(wanted));
        let slip = unit_slip(actual.after, wanted);
        let message = format!("{ttl} {state}, but policy `{name}` keeps them for {retain}.{slip}");
        let command = fix::change_ttl(audited.namespace(), actual.index.as_deref(), wanted);
        if actual.after < wanted {
            let fix = fix::script("This lengthens the TTL. What it has removed does not come back.", &command);
            return audited.finding(Code::TtlTooShort, Severity::Critical, message, fix);
        }
        // Shortening a TTL with another filter would reach documents that were not counted.
        let fix = match is_same_filter(&actual.field, &actual.filter, &self.ttl.filter) {
            true => fix::script(&self.at_once(), &command),
            false => self.establish(&fix::switch_off(audited.namespace(), actual)),
        };
        audited.finding(Code::TtlTooLong, Severity::Error, message, fix)
    }

    fn mismatch(&self, actual: &Ttl, has_matching: bool) -> Option<Finding> {
        let audited = &self.facts.audited;
        let is_narrower = is_within(&actual.field, &actual.filter, &self.ttl.filter);
        let (severity, effect) = match (is_narrower, has_matching) {
            (false, _) => (Severity::Critical, "it can remove documents that the policy does not cover"),
            (true, false) => (Severity::Error, "some documents that the policy covers never expire"),
            (true, true) if actual.after < self.ttl.after => (Severity::Critical, "it removes those documents early"),
            (true, true) => return None,
        };
        let (ttl, name) = (capitalised(&ttl_name(actual)), &self.policy.name);
        let (reached, covered) = (scope(&actual.filter), scope(&self.ttl.filter));
        let message = format!("{ttl} applies to {reached}, and policy `{name}` to {covered}: {effect}.");
        let stop = fix::switch_off(audited.namespace(), actual);
        let fix = if has_matching { fix::script("This switches that TTL off.", &stop) } else { self.establish(&stop) };
        Some(audited.finding(Code::TtlFilterMismatch, severity, message, fix))
    }

    fn establish(&self, first: &str) -> String {
        match fix::establish_ttl(&self.facts.audited, &self.ttl) {
            Ok(commands) => fix::script(&self.at_once(), format!("{first}\n{commands}").trim_start()),
            Err(obstacle) => format!("{}. Use expiry = \"managed\" in this policy.", capitalised(obstacle)),
        }
    }

    fn at_once(&self) -> String {
        fix::effect_of_ttl(&self.facts.audited, self.facts.tally_of(&self.policy.name))
    }
}

fn unexpected(audited: &AuditedCollection, policy: &Policy, ttl: &Ttl) -> Option<Finding> {
    let is_on_field = audited.time_of(policy).is_some_and(|time| time.path == ttl.field);
    let (severity, objection) = match policy.expiry() {
        _ if ttl.is_parked() => return None,
        Expiry::Ttl if is_on_field => return None,
        Expiry::Ttl => (Severity::Error, "uses another field"),
        Expiry::Managed => (Severity::Critical, "leaves deletion to the daemon, and TTL waits for no export or hold"),
        Expiry::Never => (Severity::Critical, "says that nothing here may expire"),
        Expiry::External if is_on_field && policy.retain().map(|retain| retain.longest()) <= Some(ttl.after) => {
            (Severity::Warning, "leaves deletion to the application")
        }
        Expiry::External => (Severity::Error, "leaves deletion to the application, and TTL can come first"),
    };
    let (name, after, field) = (capitalised(&ttl_name(ttl)), format_duration(ttl.after), &ttl.field);
    let message =
        format!("{name} removes documents {after} after `{field}`, but policy `{}` {objection}.", policy.name);
    let advice = "This switches the TTL off, except for dates over 68 years old. Remove it from the application too, \
        which may create it again.";
    let fix = fix::script(advice, &fix::switch_off(audited.namespace(), ttl));
    Some(audited.finding(Code::TtlUnexpected, severity, message, fix))
}

fn unit_slip(actual: Duration, wanted: Duration) -> &'static str {
    let is_times =
        |long: Duration, short: Duration, factor| !short.is_zero() && short.checked_mul(factor) == Some(long);
    if is_times(actual, wanted, 1000) {
        " That is exactly 1000 times too long: milliseconds were given as seconds."
    } else if is_times(wanted, actual, 86_400) {
        " Days were given as seconds."
    } else {
        ""
    }
}
