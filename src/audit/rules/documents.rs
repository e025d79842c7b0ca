//! Documents that never expire, because of what their time field holds.

use std::collections::BTreeSet;

use super::{
    facts::AuditedCollection,
    finding::{Evidence, Finding, Severity},
    retype::{self, format_names},
    watch::CountPlan,
    words::{agree, capitalised, documents},
};
use crate::{
    model::TimeFormat,
    mongo::read::observe::{Count, Mistyped, TimeTally},
    policy::{Code, Undated},
};

pub fn findings(subject: &AuditedCollection, watch: &CountPlan, tally: &TimeTally) -> Vec<Finding> {
    [wrong_type(subject, watch, &tally.mistyped), missing(subject, watch, tally)].into_iter().flatten().collect()
}

fn wrong_type(subject: &AuditedCollection, watch: &CountPlan, mistyped: &Mistyped) -> Option<Finding> {
    let (size, time) = (mistyped.group.size, &watch.probe.time);
    if size.count == 0 {
        return None;
    }
    let types: Vec<String> =
        mistyped.types.iter().map(|(name, count)| format!("{} {name}", Count::exactly(*count))).collect();
    let mut message = format!(
        "{} never {}: `{}` does not hold {} (found {}).",
        capitalised(&documents(size)),
        agree(size, "expires", "expire"),
        time.path,
        format_names(time.format).0,
        types.join(", ")
    );
    let guess = |(format, count): (&TimeFormat, &u64)| {
        let (one, many) = format_names(*format);
        if *count == 1 { format!("1 looks like {one}") } else { format!("{} look like {many}", Count::exactly(*count)) }
    };
    if !mistyped.formats.is_empty() {
        message += &format!(" {}.", mistyped.formats.iter().map(guess).collect::<Vec<_>>().join(", "));
    }
    let finding = subject.finding(Code::TimeWrongType, Severity::Error, message, retype::fix(subject, watch, mistyped));
    Some(finding.shown_by(Evidence { types: mistyped.types.clone(), ..Evidence::from(&mistyped.group) }))
}

fn missing(subject: &AuditedCollection, watch: &CountPlan, tally: &TimeTally) -> Option<Finding> {
    let (size, path) = (tally.missing.size, &watch.probe.time.path);
    if size.count == 0 {
        return None;
    }
    let lack = format!("{} {} no `{path}`, or null there", capitalised(&documents(size)), agree(size, "has", "have"));
    let them = agree(size, "it", "them");
    let (severity, mut message, fix) = match watch.policy().map(|policy| (&policy.name, policy.undated)) {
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
    message.extend(near_miss(path, &tally.other_time_paths).map(|other| format!(" Did you mean `{other}`?")));
    Some(subject.finding(Code::TimeMissing, severity, message, fix).shown_by(&tally.missing))
}

/// Only another spelling of the same name: to offer `createdAt` for `expiresAt` would destroy what was meant to stay.
fn near_miss<'a>(wanted: &str, present: &'a BTreeSet<String>) -> Option<&'a String> {
    let stem = |path: &str| {
        let name = path.rsplit('.').next().unwrap_or(path).to_lowercase().replace(['_', '-'], "");
        let suffixes = ["timestamp", "datetime", "date", "time", "at", "on"];
        let stem = suffixes.iter().find_map(|suffix| name.strip_suffix(suffix));
        stem.filter(|stem| !stem.is_empty()).unwrap_or(&name).to_owned()
    };
    let allowed = stem(wanted).len() / 5;
    let distances = present.iter().map(|path| (strsim::osa_distance(&stem(wanted), &stem(path)), path));
    distances.filter(|(distance, path)| *distance <= allowed && *path != wanted).min().map(|(_, path)| path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_is_the_same_name_spelt_otherwise() {
        let is_offered = |wanted, present: &str| near_miss(wanted, &[present.to_owned()].into()).is_some();
        for present in ["createdAt", "created_at", "CreatedOn", "meta.createdDate", "craetedDate"] {
            assert!(is_offered("createdDate", present), "{present}");
        }
        assert!(!is_offered("expiredAt", "createdAt"));
        assert!(!is_offered("createdAt", "updatedAt"));
    }
}
