//! The fix for times of a wrong type. A value in doubt is left as it is, and so never expires early.

use crate::{
    audit::{AuditedCollection, CountPlan, documents, fix},
    model::{TimeFormat, all_of, collection, may_name_position},
    mongo::{
        catalog::Kind,
        connect::Version,
        read::observe::{Conversion, ConversionDoubt, Count, Mistyped},
    },
};

pub fn format_names(format: TimeFormat) -> (&'static str, &'static str) {
    match format {
        TimeFormat::Date => ("a date", "dates"),
        TimeFormat::Iso8601 => ("an ISO 8601 time", "ISO 8601 times"),
        TimeFormat::EpochSeconds => ("epoch seconds", "epoch seconds"),
        TimeFormat::EpochMillis => ("epoch milliseconds", "epoch milliseconds"),
        TimeFormat::ObjectId => ("an ObjectId", "ObjectIds"),
    }
}

pub fn fix(audited: &AuditedCollection, plan: &CountPlan, mistyped: &Mistyped) -> String {
    let time = &plan.probe.time;
    let correct = format!("Correct these documents, and make the application write {}.", format_names(time.format).0);
    // Neither an update's pipeline nor a policy can name a position in an array.
    if may_name_position(&time.path) {
        return correct;
    }
    let commonest = mistyped.formats.iter().max_by_key(|(_, count)| **count).map(|(format, _)| format.name());
    let Some(declare) = commonest.map(|name| format!("use expiry = \"managed\" with time_format = \"{name}\"")) else {
        return correct + &left_alone(mistyped);
    };
    if time.format != TimeFormat::Date {
        return format!("These documents are kept. If theirs is the format that the application writes, {declare}.");
    }
    if let Some(obstacle) = obstacle(audited, plan, mistyped) {
        return format!(
            "These documents are kept, and cannot be converted, since {obstacle}. If theirs is the format that the \
             application writes, {declare}."
        );
    }
    let Some(effect) = effect(audited, plan, mistyped) else {
        return format!("{correct}{} To keep their type, {declare}.", left_alone(mistyped));
    };
    let advice = format!(
        "Make the application write dates, then convert. {effect}{} It can break code that reads the old type; to keep \
         that type, {declare} instead.",
        left_alone(mistyped)
    );
    let commands: Vec<String> = mistyped.convertible.keys().map(|format| command(audited, plan, *format)).collect();
    fix::script(&advice, &commands.join("\n"))
}

/// Why the server would refuse the update.
fn obstacle(audited: &AuditedCollection, plan: &CountPlan, mistyped: &Mistyped) -> Option<&'static str> {
    match audited.collection.kind {
        _ if plan.probe.time.path.split('.').next() == Some("_id") => Some("an `_id` never changes"),
        _ if mistyped.is_in_shard_key => Some("the field is in the shard key"),
        Kind::TimeSeries => Some("a time series allows no such update"),
        Kind::Capped if audited.server.version < Version(6, 0) => Some("a capped collection fixes their size"),
        _ => None,
    }
}

/// `None` if nothing can be converted.
fn effect(audited: &AuditedCollection, plan: &CountPlan, mistyped: &Mistyped) -> Option<String> {
    let all = || mistyped.convertible.values().flat_map(|notations| notations.values());
    let (earliest, latest) = (all().map(|alike| alike.earliest.0).min()?, all().map(|alike| alike.latest.0).max()?);
    let due = Count { count: all().map(|alike| alike.due).sum(), exact: mistyped.group.size.exact };
    let at_once = match plan.is_native() {
        true => fix::at_once(audited, Some(due)),
        false => format!("This puts {} past retention at once.", documents(due)),
    };
    Some(format!("The values that were read become {earliest} to {latest}; check that this is right. {at_once}"))
}

fn left_alone(mistyped: &Mistyped) -> String {
    let sentence = |(doubt, count): (&ConversionDoubt, &u64)| {
        let reason = match doubt {
            ConversionDoubt::NoZone => {
                "the text names no time zone, and read as UTC it could expire early; if you know the zone, give it to \
                 $dateFromString as `timezone`"
            }
            ConversionDoubt::DigitsOfADate => {
                "the number looks like the digits of a date, such as 202601311200, in an unknown zone"
            }
            ConversionDoubt::Implausible => "the time would be implausible, so the unit or the calendar may be another",
            ConversionDoubt::AmongDoubtful => "too many values of the same kind are no plausible times",
            ConversionDoubt::InArray => "the value is in an array",
            ConversionDoubt::NotRead => "the server does not parse this notation correctly",
            ConversionDoubt::NotTried => "the server did not answer a trial of the conversion",
        };
        let size = Count { count: *count, exact: mistyped.group.size.exact };
        format!(" No conversion is offered for {}: {reason}.", documents(size))
    };
    mistyped.doubts.iter().map(sentence).collect()
}

fn command(audited: &AuditedCollection, plan: &CountPlan, format: TimeFormat) -> String {
    let probe = &plan.probe;
    let (filter, set) = Conversion::new(format, probe.now).update(&probe.time.path);
    let filter = fix::literal(&all_of([probe.scope.clone(), filter]));
    format!("{}.updateMany(\n  {filter},\n  [{}]);", collection(audited.namespace()), fix::literal(&set))
}
