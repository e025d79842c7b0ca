//! Pure values: times, durations, namespaces and queries.

mod control_id;
mod duration;
#[cfg(test)]
pub mod generate;
mod link;
mod moment;
mod namespace;
mod pattern;
mod placeholder;
#[cfg(test)]
mod properties;
mod query;
pub mod shell;
mod time_field;
mod window;

pub use self::{
    control_id::ControlId,
    duration::{BareM, DurationError, format_duration, parse_duration},
    link::{Link, Links},
    moment::{Moment, TimeRange},
    namespace::Namespace,
    pattern::Pattern,
    placeholder::Placeholders,
    query::{
        CopyLimits, Filter, Matcher, all_of, branches, compare_values, equality_key, is_field_path, operators,
        parse_time, parse_value, project, type_name, values_compared,
    },
    shell::{collection, one_line, quote},
    time_field::{Dates, TimeField, TimeFormat, may_name_position, values_at},
    window::{Window, Windows},
};
