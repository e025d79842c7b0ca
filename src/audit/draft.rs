//! A first policy file, from what is on the server. It states the TTLs that already run, and nothing else is live.

use std::cmp::Reverse;

use bson::Bson;
use bytesize::ByteSize;
use itertools::Itertools;

use super::{
    CountPlan, Facts, Finding, Observation, Severity, is_same_filter, is_same_rule, judge, rules::gridfs, words,
};
use crate::{
    model::{Filter, Pattern, format_duration, may_name_position},
    mongo::{
        catalog::{Kind, Ttl},
        read::Monitor,
    },
    policy::Code,
};

const HEADER: &str = "\
# Written by `retentiond init`. It describes the TTLs that the server already has, and enables no deletion.
# After an edit: `retentiond check` validates it, `audit` compares the server with it, and `plan` previews changes.
";

const NO_TTL: &str = "\
# Nothing expires in the collections below, largest first. Uncomment each policy, and choose its expiry:
#   \"never\"     keep everything; any TTL is then a critical finding
#   \"ttl\"       MongoDB removes documents; add time_field and retain, then run `retentiond apply`
#   \"managed\"   retentiond exports them, and removes them if told to; add time_field, retain and archive
#   \"external\"  the application removes them; add time_field and retain
";

const KEEPS_UNDATED: &str = "undated = \"keep\"    # some documents do not have the field, and stay\n";

/// `mongodb` is the body of the `[mongodb]` table.
pub fn policy_file(mongodb: &str, observation: &Observation) -> String {
    let mut sections = vec![HEADER.to_owned(), format!("[mongodb]\n{mongodb}")];
    sections.push("# [archives.cold]\n# url = \"/var/lib/retentiond/archive\"    # a folder that exists\n".into());
    sections.extend(unseen(observation).iter().map(|gap| comment(gap)));
    let seen = observation.collections.iter().filter(|facts| facts.are_indexes_known);
    let (expiring, mut others): (Vec<&Facts>, Vec<&Facts>) = seen.partition(|facts| !running_ttls(facts).is_empty());
    let mut names = Vec::new();
    sections.extend(expiring.iter().map(|facts| ttl_policies(facts, &doubts(facts, observation), &mut names)));
    others.sort_by_key(|facts| Reverse(facts.storage.map(|storage| storage.live_bytes)));
    sections.extend(others.first().map(|_| NO_TTL.to_owned()));
    for facts in others {
        sections.push(
            introduction(facts, &doubts(facts, observation))
                + &commented(&(head(facts, &mut names) + "expiry = \"never\"\n")),
        );
    }
    sections.join("\n")
}

/// What the file cannot describe.
pub fn unseen(observation: &Observation) -> Vec<String> {
    let databases = observation.unlisted.iter().map(|(database, error)| words::unlisted(database.as_deref(), error));
    let collections = observation.collections.iter().filter(|facts| !facts.are_indexes_known).filter_map(|facts| {
        Some(format!("Could not list the indexes of `{}`: {}.", facts.audited.namespace(), facts.failure.as_ref()?))
    });
    databases.chain(collections).collect()
}

/// Of several with one field and filter, only the earliest has an effect.
fn running_ttls(facts: &Facts) -> Vec<Ttl> {
    let mut ttls: Vec<Ttl> = facts.audited.unbraked_ttls().into_iter().filter(|ttl| !ttl.is_parked()).collect();
    ttls.sort_by_key(|ttl| ttl.after);
    let is_first = |(position, ttl): &(usize, &Ttl)| !ttls[..*position].iter().any(|other| is_same_rule(ttl, other));
    ttls.iter().enumerate().filter(is_first).map(|(_, ttl)| ttl.clone()).collect()
}

fn ttl_policies(facts: &Facts, doubts: &[Finding], names: &mut Vec<String>) -> String {
    let ttls = running_ttls(facts);
    let policy = |ttl: &Ttl| {
        let (field, retain) = (quoted(&ttl.field), format_duration(ttl.after));
        let filter = (!ttl.filter.is_empty()).then(|| format!("filter = {}\n", quoted(&filter_text(ttl))));
        head(facts, names)
            + &format!("expiry = \"ttl\"\ntime_field = {field}\nretain = \"{retain}\"\n")
            + &filter.unwrap_or_default()
            + if is_optional(facts, doubts, ttl) { KEEPS_UNDATED } else { "" }
    };
    let policies = ttls.iter().map(policy).join("\n");
    match reason_to_leave_out(facts, doubts, &ttls) {
        Some(reason) => introduction(facts, doubts) + &comment(reason) + &commented(&policies),
        None => introduction(facts, doubts) + &policies,
    }
}

/// Whether the application sets the field only where a document is to expire.
fn is_optional(facts: &Facts, doubts: &[Finding], ttl: &Ttl) -> bool {
    let own = |plan: &CountPlan| plan.probe.time.path == ttl.field && plan.probe.scope == ttl.filter;
    doubts.iter().all(|doubt| doubt.code != Code::TimeMissing)
        && facts.surveyed().any(|(plan, tally)| own(plan) && !tally.missing.is_empty())
}

fn reason_to_leave_out(facts: &Facts, doubts: &[Finding], ttls: &[Ttl]) -> Option<&'static str> {
    let namespace = facts.audited.namespace();
    let can_be_written = |ttl: &Ttl| {
        let is_path = Filter::parse(&serde_json::json!({ &ttl.field: 1 }).to_string()).is_ok();
        is_path && !may_name_position(&ttl.field) && ttl.field == ttl.field.trim() && reads_back(ttl, &filter_text(ttl))
    };
    let can_be_named = Pattern::escape(namespace).parse::<Pattern>().is_ok_and(|pattern| pattern.matches(namespace));
    if ttls.iter().array_combinations().any(|[a, b]| !Filter::are_disjoint(&b.filter, &a.filter)) {
        Some("These TTLs reach the same documents, and a document has one policy. Keep the one that is meant.")
    } else if doubts
        .iter()
        .any(|finding| finding.severity == Severity::Critical && finding.code == Code::TtlSuspectValue)
    {
        Some("Write the retention that is meant, then uncomment this.")
    } else if !can_be_named || !ttls.iter().all(can_be_written) {
        Some("A policy cannot state this name, field or filter exactly. The audit still checks its TTL.")
    } else {
        None
    }
}

/// Plain JSON, unless that would change what the filter matches.
fn filter_text(ttl: &Ttl) -> String {
    let relaxed = Bson::from(&ttl.filter).into_relaxed_extjson().to_string();
    if reads_back(ttl, &relaxed) { relaxed } else { Bson::from(&ttl.filter).into_canonical_extjson().to_string() }
}

fn reads_back(ttl: &Ttl, text: &str) -> bool {
    Filter::parse(text).is_ok_and(|filter| is_same_filter(&ttl.field, filter.query(), &ttl.filter))
}

/// Once a policy states a value, the audit takes it as meant. So the file has to carry the doubt.
fn doubts(facts: &Facts, observation: &Observation) -> Vec<Finding> {
    let sleep = observation.monitor.as_ref().map_or(Monitor::DEFAULT_SLEEP, |monitor| monitor.sleep);
    let findings =
        judge::of_collection(facts, sleep).into_iter().chain(gridfs::finding(facts, &observation.collections));
    // A backlog passes, and says nothing against the TTL itself.
    let is_doubt = |finding: &Finding| finding.severity >= Severity::Warning && finding.code != Code::Overdue;
    findings.filter(is_doubt).collect()
}

fn introduction(facts: &Facts, doubts: &[Finding]) -> String {
    let kind = match facts.audited.collection.kind {
        Kind::TimeSeries => ", a time series",
        Kind::Clustered => ", clustered",
        Kind::Capped => ", capped",
        Kind::Ordinary | Kind::View => "",
    };
    let size = facts.storage.map(|storage| format!(", {}", ByteSize(storage.live_bytes))).unwrap_or_default();
    let doubts = doubts.iter().map(|finding| comment(&format!("CHECK: {}", finding.message)));
    comment(&format!("{}{kind}{size}", facts.audited.namespace())) + &doubts.collect::<String>()
}

/// The start of a policy, under a name that is not in `names` yet.
fn head(facts: &Facts, names: &mut Vec<String>) -> String {
    let namespace = facts.audited.namespace();
    let usual = namespace.to_string().replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
    let numbered = (2..).map(|number| format!("{usual}-{number}"));
    let name = [usual.clone()].into_iter().chain(numbered).find(|name| !names.contains(name)).unwrap_or_default();
    let head =
        format!("[[policy]]\nname = {}\ncollections = [{}]\n", quoted(&name), quoted(&Pattern::escape(namespace)));
    names.push(name);
    head
}

pub fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// Names come from the database, and must not end the comment.
fn comment(text: &str) -> String {
    let options = textwrap::Options::new(118).initial_indent("# ").subsequent_indent("# ");
    textwrap::fill(&text.replace(char::is_control, " "), options) + "\n"
}

fn commented(toml: &str) -> String {
    toml.lines().map(|line| if line.is_empty() { "#\n".into() } else { format!("# {line}\n") }).collect()
}
