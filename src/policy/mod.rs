//! The policy file and the pure decisions that follow from it.

mod approval;
mod assign;
mod bounded;
mod code;
mod columns;
mod config;
mod error;
mod family;
mod groups;
mod load;
mod rollup;
mod rollup_group;
mod rule;
mod secret;
mod store;
mod timing;

pub use self::{
    approval::{
        ApprovalCheck, ApprovalRecords, Approved, ApprovedPruning, Approving, PatternShield, PruneCheck, PruneRule,
        PruneRules, Reach, ReferrerState, Shield,
    },
    assign::{Assignment, Clash, assign},
    bounded::{read_bytes, read_text},
    code::Code,
    columns::{Column, ColumnType},
    config::{AuditSettings, Config, DaemonSettings, LogFormat, Pace, Subject, Waiver},
    error::PolicyError,
    groups::{KeepLast, RetainBy, Scale, TenantDoubt, Term},
    load::{archive_at, load},
    rollup::{Rollup, RollupTarget},
    rollup_group::{GroupKey, GroupTest, GroupVerdict},
    rule::{Expiry, Load, Policy, Reference, Retention, Undated},
    secret::{Secret, SecretSource},
    store::{
        ArchiveConfig, ArchiveFormat, Encryption, Location, Provider, StoreBucket, StoreOptions, StoreSettings,
        age_recipient,
    },
    timing::{ExportAt, LeadTimes},
};
use self::{
    error::{Checked, MAX_QUOTED_BYTES, clipped},
    rule::{Archiving, TtlExport},
    secret::{SUFFIXES, SecretOrigin},
};

/// A policy file with the archive `cold`, and one policy on `a.b` that has `keys`.
#[cfg(test)]
pub fn test_config(keys: &str) -> Config {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("retentiond.toml");
    let head = "[mongodb]\nuri = 'mongodb://127.0.0.1'\n[archives.cold]\nurl = '/cold'";
    let policy = "[[policy]]\nname = 'p'\ncollections = ['a.b']\ntime_field = 'at'";
    std::fs::write(&path, format!("{head}\n{policy}\n{keys}")).unwrap();
    load(&path).unwrap()
}
