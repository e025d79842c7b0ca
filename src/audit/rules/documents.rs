//! Documents that do not expire as they should, because of what their time field holds.

use itertools::Itertools;

use super::retype::{self, format_names};
use crate::{
    audit::{
        AuditedCollection, CountPlan, Evidence, Finding, Severity, agree, capitalised, documents, documents_have, names,
    },
    model::TimeFormat,
    mongo::{
        catalog::Kind,
        connect::Version,
        read::observe::{Count, Encoding, Mistyped, TextNotation, TimeTally},
    },
    policy::{Code, Undated},
};

/// `others` are the collection's other findings.
pub fn findings(audited: &AuditedCollection, plan: &CountPlan, tally: &TimeTally, others: &[Finding]) -> Vec<Finding> {
    // To set the field would then remove the document.
    let is_safer_unset = plan.policy().is_none() && others.iter().any(|other| other.code == Code::TtlWholeDocument);
    let unset = misnamed(audited, plan, tally).or_else(|| missing(audited, plan, tally).filter(|_| !is_safer_unset));
    let undated = [wrong_type(audited, plan, &tally.mistyped), unset];
    undated.into_iter().flatten().chain(out_of_range(audited, plan, tally)).collect()
}

fn wrong_type(audited: &AuditedCollection, plan: &CountPlan, mistyped: &Mistyped) -> Option<Finding> {
    let (size, time) = (mistyped.group.size, &plan.probe.time);
    if size.count == 0 {
        return None;
    }
    let types = mistyped.types.iter().map(|(name, count)| format!("{} {name}", Count::exactly(*count))).join(", ");
    let (who, expire) = (capitalised(&documents(size)), agree(size, "expires", "expire"));
    let wanted = retype::wanted(time);
    let mut message = format!("{who} never {expire}: `{}` does not hold {wanted} (found {types}).", time.path);
    let guess = |(format, count): (&TimeFormat, &u64)| {
        let (one, many) = format_names(*format);
        if *count == 1 { format!("1 looks like {one}") } else { format!("{} look like {many}", Count::exactly(*count)) }
    };
    let other = |(encoding, count): (&Encoding, &u64)| {
        format!(
            "{} {} {}",
            Count::exactly(*count),
            if *count == 1 { "has" } else { "have" },
            retype::encoding_name(encoding, time)
        )
    };
    let guesses = mistyped.formats.iter().map(guess).chain(mistyped.encodings.iter().map(other)).join(", ");
    message.extend((!guesses.is_empty()).then(|| format!(" {guesses}.")));
    message.extend(
        mistyped.encodings.contains_key(&Encoding::Text(TextNotation::EitherOrder)).then_some(retype::WHICH_ORDER),
    );
    let finding = audited.finding(Code::TimeWrongType, Severity::Error, message, retype::fix(audited, plan, mistyped));
    Some(finding.shown_by(Evidence { types: mistyped.types.clone(), ..Evidence::from(&mistyped.group) }))
}

/// A field that no document has can be one that only a few get. Another name for the same thing says that it is not.
fn misnamed(audited: &AuditedCollection, plan: &CountPlan, tally: &TimeTally) -> Option<Finding> {
    let (path, others) = (&plan.probe.time.path, Some(&tally.other_time_paths).filter(|_| tally.is_unused)?);
    let parent = |path: &str| path.rsplit_once('.').map(|(parent, _)| parent.to_owned());
    let is_reported = plan.policy().is_some_and(|policy| policy.undated == Undated::Report);
    let (is_sure, hint) = match names::near_miss(path, others) {
        Some(meant) => (parent(meant) == parent(path) || names::is_for_all(path), format!("Did you mean `{meant}`?")),
        None if names::is_for_all(path) => {
            (true, format!("They have a date in `{}`.", others.iter().take(3).join("`, `")))
        }
        None => return None,
    };
    let severity = if is_sure || is_reported { Severity::Error } else { Severity::Warning };
    let who_has = capitalised(&documents_have(tally.missing.size));
    let message = format!("{who_has} no `{path}`, and none has it, so nothing expires. {hint}");
    let fix = match plan.policy() {
        Some(_) => "Correct time_field. `retentiond plan` then says how many documents would go at once.",
        None => {
            "Write a `ttl` policy with the right time_field. `retentiond plan` then says how many documents would expire at once."
        }
    };
    Some(audited.finding(Code::TimeMissing, severity, message, fix).shown_by(&tally.missing))
}

fn missing(audited: &AuditedCollection, plan: &CountPlan, tally: &TimeTally) -> Option<Finding> {
    let (size, path) = (tally.missing.size, &plan.probe.time.path);
    if size.count == 0 {
        return None;
    }
    let lack = format!("{} no `{path}`, or null there", capitalised(&documents_have(size)));
    let them = agree(size, "it", "them");
    let (severity, mut message, fix) = match plan.policy().map(|policy| (&policy.name, policy.undated)) {
        None => (
            Severity::Info,
            format!("{lack}, so the TTL on that field never removes {them}."),
            "Nothing, if that is how the application marks what to keep. Otherwise make it set the field.",
        ),
        Some((_, Undated::Keep)) => return None,
        Some((name, Undated::Quarantine)) => (
            Severity::Warning,
            format!("{lack}, so policy `{name}` copies {them} to quarantine and never removes {them}."),
            "Make the application set the field.",
        ),
        Some((name, Undated::Report)) => (
            Severity::Error,
            format!("{lack}, so policy `{name}` never removes {them}."),
            "Correct time_field, or make the application set the field. If no date means \"keep\", write undated = \"keep\".",
        ),
    };
    message.extend(names::near_miss(path, &tally.other_time_paths).map(|other| format!(" Did you mean `{other}`?")));
    Some(audited.finding(Code::TimeMissing, severity, message, fix).shown_by(&tally.missing))
}

/// Dates that are valid and still break expiry.
fn out_of_range(audited: &AuditedCollection, plan: &CountPlan, tally: &TimeTally) -> Vec<Finding> {
    let is_by_bucket = audited.collection.kind == Kind::TimeSeries && plan.is_native();
    let version = audited.server.version;
    let halts_all = (Severity::Error, "On this version that stops expiry in the whole collection.");
    let (early, late) = match is_by_bucket {
        true if version >= Version(8, 0) => (
            (Severity::Warning, "The earliest of such dates may never expire."),
            (Severity::Info, "This version copes, but 6.0 and 7.0 would stop expiring the whole collection."),
        ),
        true if version >= Version(6, 0) => (halts_all, halts_all),
        true => (
            (Severity::Error, "On this version such measurements never expire."),
            (Severity::Critical, "On this version a date after 2106 wraps around, and can be removed at once."),
        ),
        false => (
            (Severity::Error, "The TTL of a clustered collection never reaches such dates."),
            (Severity::Warning, "Either that stands for \"never\", or the unit was wrong."),
        ),
    };
    let fix = match is_by_bucket {
        true => "Remove these measurements and fix their source. On 6.0 and 7.0, expiry resumes only after a restart.",
        false => {
            "Correct or remove these documents, and fix their source. If they are meant to stay, waive this finding."
        }
    };
    let far = if is_by_bucket { "after January 2038" } else { "more than 100 years ahead" };
    [(&tally.too_early, "before 1970", early), (&tally.too_late, far, late)]
        .into_iter()
        .filter(|(group, ..)| !group.is_empty())
        .map(|(group, when, (severity, effect))| {
            let who_has = capitalised(&documents_have(group.size));
            let message = format!("{who_has} a `{}` {when}. {effect}", plan.probe.time.path);
            audited.finding(Code::TimeOutOfRange, severity, message, fix).shown_by(group)
        })
        .collect()
}
