//! The policy file and the pure decisions that follow from it.

mod assign;
mod code;
mod config;
mod duration;
mod error;
mod file;
mod filter;
mod filter_logic;
mod load;
mod moment;
mod namespace;
mod pattern;
mod rule;
mod secret;
pub mod shell;
mod time_field;
mod validate;
mod validate_policy;
mod waiver;

pub use assign::{Assignment, assign};
pub use code::Code;
pub use config::{ArchiveConfig, AuditSettings, Config, DaemonSettings, Location, LogFormat};
pub use duration::format_duration;
pub use error::PolicyError;
pub use filter::{Filter, all_of, parse_extended_json};
pub use load::load;
pub use moment::{Moment, TimeRange};
pub use namespace::Namespace;
pub use pattern::Pattern;
pub use rule::{ArchiveChoice, Expiry, Policy, Undated};
pub use secret::{Secret, SecretSource};
pub use time_field::{Dates, TimeField, TimeFormat, values_at};
pub use waiver::Waiver;
