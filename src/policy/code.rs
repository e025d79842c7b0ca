//! The names of findings. They live here because the policy file can name them.

use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

/// Within one severity and collection, a report lists causes before their effects, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    MonitorDisabled,
    MonitorStalled,
    PolicyClash,
    Unsupported,
    PrivilegeMissing,
    CapRemoves,
    TtlMissing,
    TtlTooLong,
    TtlTooShort,
    TtlFilterMismatch,
    TtlUnexpected,
    TtlInert,
    TtlSuspectValue,
    TtlArrayPath,
    TtlShardMismatch,
    TtlFilterEmpty,
    TtlWholeDocument,
    TimeWrongType,
    TimeMissing,
    TimePlaceholder,
    TimeOutOfRange,
    TimeIndexMissing,
    TenantUnknown,
    GroupIndexMissing,
    ChildIndexMissing,
    ChildrenLeft,
    GridfsOrphans,
    TimeseriesGranularity,
    TimeseriesCardinality,
    TimeseriesShardKey,
    ExportBehind,
    ExportGap,
    HoldExposed,
    HoldUnmatched,
    ApprovalNeeded,
    BrakeEngaged,
    Overdue,
    ArchiveOverdue,
    PreImages,
    SpaceReclaimable,
    FilterUncovered,
    PolicyUnmatched,
    Unreadable,
    Uncovered,
}

impl Code {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }
}
