//! Pure values: times, durations, namespaces and queries.

mod control_id;
mod duration;
#[cfg(test)]
pub mod generate;
mod link;
mod moment;
mod namespace;
mod pattern;
mod period;
mod placeholder;
#[cfg(test)]
mod properties;
mod query;
pub mod shell;
mod time_field;
mod time_format;
mod window;

pub use self::{
    control_id::ControlId,
    duration::{BareM, DurationError, Length, format_duration, parse_duration, parse_length},
    link::{Link, Links},
    moment::{Moment, TimeRange},
    namespace::Namespace,
    pattern::Pattern,
    period::{Division, Period},
    placeholder::Placeholders,
    query::{
        CopyLimits, Filter, FilterError, Matcher, all_of, branches, compare_values, equality_key, id_readings,
        is_field_path, operators, parse_time, parse_value, project, subject_readings, type_name, values_compared,
    },
    shell::{collection, one_line, quote},
    time_field::{Dates, TimeField, may_name_position, values_at},
    time_format::{TimeFormat, TimeFormats, WIDEST_OFFSET_MINUTES, number_in},
    window::{Window, Windows},
};
