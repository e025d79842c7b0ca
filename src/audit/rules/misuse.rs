//! Retention that works as it is written, and not as it was probably meant.

use itertools::Itertools;

use crate::{
    audit::{CountReason, Facts, Finding, Severity, agree, capitalised, documents, fix, names, ttl_name},
    mongo::{
        catalog::Ttl,
        read::observe::{EmptyFilter, TestedField},
    },
    policy::Code,
};

/// Things that a document has for a while, and that expire by themselves.
const PARTS: [&str; 20] = [
    "otp",
    "token",
    "code",
    "pin",
    "reset",
    "verif",
    "confirm",
    "activation",
    "password",
    "lock",
    "ban",
    "suspen",
    "trial",
    "subscription",
    "session",
    "invit",
    "magic",
    "mfa",
    "coupon",
    "lease",
];
/// Collections whose documents are meant to outlast all of those.
const LASTING: [&str; 12] = [
    "user", "account", "customer", "member", "profile", "people", "person", "admin", "employee", "student", "patient",
    "order",
];

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let filters = facts.empty_filters.iter().filter_map(|empty| empty_filter(facts, empty));
    let ttls = facts.audited.active_ttls().into_iter().filter_map(|ttl| whole_document(facts, &ttl));
    filters.chain(ttls).chain(pre_images(facts)).chain(uncovered(facts)).collect()
}

fn mistake_in(empty: &EmptyFilter, TestedField { path, wanted, has_other_case }: &TestedField) -> Option<String> {
    let Some(types) = empty.types.get(path) else {
        let fitting = empty.types.iter().filter(|(_, types)| wanted.is_none_or(|wanted| types.contains(wanted)));
        let meant = fitting.map(|(other, _)| other).find(|other| names::is_same_flag(path, other))?;
        return Some(format!("The documents that were read have no `{path}`. Did you mean `{meant}`?"));
    };
    match wanted.filter(|wanted| !types.is_empty() && !types.contains(wanted)) {
        Some(wanted) => {
            let found = types.iter().join(" or ");
            Some(format!(
                "It compares `{path}` with a {wanted}, and the documents that were read have a {found} there."
            ))
        }
        None => has_other_case.then(|| format!("Documents have its text for `{path}` with other capital letters.")),
    }
}

fn empty_filter(facts: &Facts, empty: &EmptyFilter) -> Option<Finding> {
    let mistake = empty.tested.iter().find_map(|tested| mistake_in(empty, tested))?;
    let message = format!(
        "The partial filter of the TTL index `{}` matches no document, so nothing expires. {mistake}",
        empty.index
    );
    let fix = "Write a `ttl` policy with the right `filter`. `retentiond plan` then says how many documents would expire at once.";
    Some(facts.audited.finding(Code::TtlFilterEmpty, Severity::Error, message, fix))
}

/// A policy or a partial filter says that whole documents were meant.
fn whole_document(facts: &Facts, ttl: &Ttl) -> Option<Finding> {
    let audited = &facts.audited;
    let is_among =
        |list: &[&str], word: &str| list.iter().any(|start| word.starts_with(start) && word.len() <= start.len() + 8);
    let (own, field) = (names::words(&audited.namespace().collection), names::words(&ttl.field));
    let is_optional =
        facts.surveyed().any(|(plan, tally)| plan.probe.time.path == ttl.field && !tally.missing.is_empty());
    let is_lasting = own.last().is_some_and(|word| is_among(&LASTING, word));
    let is_suspect = field.iter().any(|word| is_among(&PARTS, word))
        && !own.iter().any(|word| is_among(&PARTS, word))
        && (is_lasting || is_optional && field.iter().any(|word| word.starts_with("expir") || word == "until"));
    if !is_suspect || !ttl.filter.is_empty() || !audited.policies_reached(ttl).is_empty() {
        return None;
    }
    let (name, field) = (capitalised(&ttl_name(ttl)), &ttl.field);
    let message =
        format!("{name} removes the whole document when `{field}` has passed, not just the part that expires then.");
    let advice = "This switches the TTL off. Keep what expires in a collection of its own, or compare its time in the application. \
                  If whole documents are meant to go, say so in a `ttl` policy instead.";
    let fix = fix::script(advice, &fix::switch_off(audited.namespace(), ttl));
    Some(audited.finding(Code::TtlWholeDocument, Severity::Warning, message, fix))
}

fn pre_images(facts: &Facts) -> Option<Finding> {
    let audited = Some(&facts.audited).filter(|audited| audited.keeps_pre_images_of_deletes())?;
    let (severity, how_long) = match facts.do_pre_images_expire {
        true => (Severity::Info, "until its expireAfterSeconds has passed"),
        false => (Severity::Warning, "for as long as the oplog has their delete"),
    };
    let message = format!("Pre-images are on, so deleted documents live on in config.system.preimages {how_long}.");
    let advice = "If no change stream needs them, this switches them off. Otherwise limit their life with setClusterParameter and \
                  changeStreamOptions.preAndPostImages.expireAfterSeconds.";
    let command = fix::coll_mod(audited.namespace(), "changeStreamPreAndPostImages: {enabled: false}");
    Some(audited.finding(Code::PreImages, severity, message, fix::script(advice, &command)))
}

/// One filter is a choice of what goes. Several are a division, which is meant to leave nothing out.
fn uncovered(facts: &Facts) -> Option<Finding> {
    let (plan, tally) = facts.tallies.iter().find(|(plan, _)| matches!(plan.reason, CountReason::Uncovered))?;
    let (audited, old) = (&facts.audited, Some(&tally.overdue).filter(|old| !old.is_empty())?);
    let severity = if audited.assignment.policies.len() > 1 { Severity::Warning } else { Severity::Info };
    let (who, are, oldest) = (capitalised(&documents(old.size)), agree(old.size, "is", "are"), tally.oldest?);
    let message = format!(
        "{who} {are} older than any policy here allows, and in none of their filters, so nothing removes them. The oldest `{}` is {oldest}.",
        plan.probe.time.path
    );
    let fix = "Widen a filter, or add a policy for them: with expiry = \"never\" if they are to stay.";
    Some(audited.finding(Code::FilterUncovered, severity, message, fix).shown_by(old))
}
