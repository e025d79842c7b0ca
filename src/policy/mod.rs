//! The policy file and the pure decisions that follow from it.

mod approval;
mod assign;
pub mod bounded;
mod bson_order;
mod bucket;
mod code;
mod columns;
mod config;
mod duration;
mod error;
mod file;
mod filter;
mod filter_logic;
mod include;
mod load;
mod matcher;
mod moment;
mod mongosh;
mod namespace;
mod pattern;
mod placeholder;
mod projection;
#[cfg(test)]
mod properties;
mod rollup;
mod rollup_group;
mod rule;
mod secret;
#[cfg(test)]
pub mod seeded;
pub mod shell;
mod store_keys;
mod store_options;
mod time_field;
mod timing;
mod validate;
mod validate_archive;
mod validate_controls;
mod validate_policy;
mod values;
mod waiver;
mod window;

pub use approval::{
    ApprovalCheck, ApprovalRecords, Approved, ApprovedPruning, ApprovedReferrer, Approving, PatternShield, PruneCheck,
    PruneRule, PruneRules, Reach, Shield,
};
pub use assign::{Assignment, assign};
pub use bucket::{Provider, StoreBucket};
pub use code::Code;
pub use columns::{Column, ColumnType};
pub use config::{ArchiveConfig, ArchiveFormat, AuditSettings, Config, DaemonSettings, Location, LogFormat};
pub use duration::format_duration;
pub use error::PolicyError;
pub use filter::{Filter, FilterError, all_of, operators};
pub use load::load;
pub use matcher::{CopyLimits, Matcher, values_compared};
pub use moment::{Moment, TimeRange};
pub use mongosh::{parse_time, parse_value};
pub use namespace::Namespace;
pub use pattern::Pattern;
pub use placeholder::Placeholders;
pub use projection::project;
pub use rollup::{Rollup, RollupTarget};
pub use rollup_group::{GroupKey, GroupTest, GroupVerdict};
pub use rule::{ArchiveChoice, Expiry, Load, Policy, Reference, Undated};
pub use secret::{Secret, SecretSource};
pub use store_options::{StoreOptions, StoreSettings};
pub use time_field::{Dates, TimeField, TimeFormat, may_name_position, values_at};
pub use timing::{ExportAt, LeadTimes, Timing};
pub use waiver::Waiver;
pub use window::Windows;
