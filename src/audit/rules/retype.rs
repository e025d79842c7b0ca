//! The fix for times of a wrong type. A value in doubt is left as it is, and so never expires early.

use bson::Document;
use itertools::Itertools;

use crate::{
    audit::{AuditedCollection, CountPlan, documents, fix},
    model::{TimeField, TimeFormat, TimeFormats, all_of, collection, may_name_position},
    mongo::{
        catalog::Kind,
        connect::Version,
        read::observe::{Conversion, ConversionDoubt, Count, Encoding, Mistyped, TextNotation},
    },
};

pub fn format_names(format: TimeFormat) -> (&'static str, &'static str) {
    match format {
        TimeFormat::Date => ("a date", "dates"),
        TimeFormat::Iso8601 => ("an ISO 8601 time", "ISO 8601 times"),
        TimeFormat::EpochSeconds => ("epoch seconds", "epoch seconds"),
        TimeFormat::EpochMillis => ("epoch milliseconds", "epoch milliseconds"),
        TimeFormat::EpochMicros => ("epoch microseconds", "epoch microseconds"),
        TimeFormat::EpochNanos => ("epoch nanoseconds", "epoch nanoseconds"),
        TimeFormat::DotnetTicks => (".NET ticks", ".NET ticks"),
        TimeFormat::ObjectId => ("an ObjectId", "ObjectIds"),
        TimeFormat::Timestamp => ("a BSON Timestamp", "BSON Timestamps"),
    }
}

pub const WHICH_ORDER: &str = " Is 01/02/2024 the 1st of February, or January 2nd?";

pub fn wanted(time: &TimeField) -> String {
    time.formats.iter().map(|format| format_names(format).0).join(" or ")
}

pub fn encoding_name(encoding: &Encoding, time: &TimeField) -> String {
    match encoding {
        Encoding::Inside(path, format) => {
            format!("a subdocument with {} in `{}.{path}`", format_names(*format).0, time.path)
        }
        Encoding::ExtendedJson => "Extended JSON's `$date`, imported as plain JSON".into(),
        Encoding::Text(notation) => notation.name().into(),
    }
}

/// The advice and the commands for times that no format reads.
fn other_encodings(audited: &AuditedCollection, plan: &CountPlan, mistyped: &Mistyped) -> (String, Vec<String>) {
    let (path, mut advice, mut commands) = (&plan.probe.time.path, Vec::new(), Vec::new());
    let convert = |notation: TextNotation, is_told| update(audited, plan, notation.update(path, is_told));
    let can_convert = plan.probe.time.formats.includes(TimeFormat::Date) && obstacle(audited, plan, mistyped).is_none();
    for encoding in mistyped.encodings.keys() {
        match encoding {
            Encoding::Inside(inner, TimeFormat::Date) => {
                advice.push(format!("To go by the date inside, use time_field = \"{path}.{inner}\", with an index there."));
            }
            Encoding::Inside(inner, format) => advice.push(format!(
                "To go by the time inside, use expiry = \"managed\" with time_field = \"{path}.{inner}\" and time_format = \"{}\".",
                format.name()
            )),
            Encoding::ExtendedJson => advice.push("Import them again with mongoimport, which reads `$date`.".into()),
            Encoding::Text(_) if !can_convert => {}
            Encoding::Text(TextNotation::EitherOrder) => {
                for (notation, day) in [(TextNotation::DayFirst, "the 1st of February"), (TextNotation::MonthFirst, "January 2nd")] {
                    let command = convert(notation, true).replace('\n', "\n// ");
                    commands.push(format!("// Only if 01/02/2024 is {day}:\n// {command}"));
                }
                advice.push("Where day and month could be swapped, uncomment the command that is right.".into());
            }
            Encoding::Text(notation) => commands.push(convert(*notation, false)),
        }
        if matches!(encoding, Encoding::Text(notation) if can_convert && !notation.has_zone()) {
            advice.push("Text without a zone is read as UTC-12, so that nothing expires early; put in yours.".into());
        }
    }
    advice.extend((!commands.is_empty()).then(|| "Converted text that is past retention goes at once.".into()));
    (advice.iter().unique().map(|sentence| format!(" {sentence}")).collect(), commands)
}

pub fn fix(audited: &AuditedCollection, plan: &CountPlan, mistyped: &Mistyped) -> String {
    let time = &plan.probe.time;
    // Neither an update's pipeline nor a policy can name a position in an array.
    if may_name_position(&time.path) {
        return format!("Correct these documents, and make the application write {}.", wanted(time));
    }
    let ((advice, commands), (further, others)) =
        (of_formats(audited, plan, mistyped), other_encodings(audited, plan, mistyped));
    let (advice, commands) = (advice + &further, [commands, others].concat());
    if commands.is_empty() { advice } else { fix::script(&advice, &commands.join("\n")) }
}

/// The advice and the commands for times that another `time_format` would read.
fn of_formats(audited: &AuditedCollection, plan: &CountPlan, mistyped: &Mistyped) -> (String, Vec<String>) {
    let time = &plan.probe.time;
    let correct = match mistyped.encodings.is_empty() {
        true => format!("Correct these documents, and make the application write {}.", wanted(time)),
        false => format!("Make the application write {}.", wanted(time)),
    };
    let found = TimeFormats::of(time.formats.iter().chain(mistyped.formats.keys().copied())).unwrap_or(time.formats);
    let declare = format!("use expiry = \"managed\" with time_format = {found}");
    let if_theirs = format!("If theirs is a format that the application writes, {declare}.");
    let advice = match (obstacle(audited, plan, mistyped), effect(audited, plan, mistyped)) {
        _ if found == time.formats => correct + &left_alone(mistyped),
        _ if !time.is_date() => format!("These documents are kept. {if_theirs}"),
        (Some(obstacle), _) => {
            format!("These documents are kept, and cannot be converted, since {obstacle}. {if_theirs}")
        }
        (None, None) => format!("{correct}{} To keep their type, {declare}.", left_alone(mistyped)),
        (None, Some(effect)) => {
            let advice = format!(
                "Make the application write dates, then convert. {effect}{} It can break code that reads the old type; to keep \
                 that type, {declare} instead.",
                left_alone(mistyped)
            );
            let convert = |format: &TimeFormat| {
                update(audited, plan, Conversion::new(*format, plan.probe.now).update(&time.path))
            };
            return (advice, mistyped.convertible.keys().map(convert).collect());
        }
    };
    (advice, Vec::new())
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

fn update(audited: &AuditedCollection, plan: &CountPlan, (filter, set): (Document, Document)) -> String {
    let filter = fix::literal(&all_of([plan.probe.scope.clone(), filter]));
    format!("{}.updateMany(\n  {filter},\n  [{}]);", collection(audited.namespace()), fix::literal(&set))
}
