//! Queries: reading them as people write them, matching them, and what can be proved about them.

mod bson_order;
mod filter;
mod json;
mod logic;
mod matcher;
mod mongosh;
mod projection;
mod typed_id;

pub use self::{
    bson_order::{compare as compare_values, equality_key},
    filter::{Filter, all_of, branches, is_field_path, operators, type_name},
    json::FilterError,
    matcher::{CopyLimits, Matcher, values_compared},
    mongosh::{parse_time, parse_value},
    projection::project,
    typed_id::{id_readings, subject_readings},
};
