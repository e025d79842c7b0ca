//! The names of findings. They live here because the policy file can name them.

use serde::{Serialize, Serializer};

macro_rules! codes {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Code {
            $($variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

// Within one severity and collection, a report lists causes before their effects, in this order.
codes! {
    MonitorDisabled = "monitor-disabled",
    MonitorStalled = "monitor-stalled",
    PolicyClash = "policy-clash",
    Unsupported = "unsupported",
    PrivilegeMissing = "privilege-missing",
    CapRemoves = "cap-removes",
    TtlMissing = "ttl-missing",
    TtlTooLong = "ttl-too-long",
    TtlTooShort = "ttl-too-short",
    TtlFilterMismatch = "ttl-filter-mismatch",
    TtlUnexpected = "ttl-unexpected",
    TtlInert = "ttl-inert",
    TtlSuspectValue = "ttl-suspect-value",
    TtlArrayPath = "ttl-array-path",
    TtlShardMismatch = "ttl-shard-mismatch",
    TimeWrongType = "time-wrong-type",
    TimeMissing = "time-missing",
    TimePlaceholder = "time-placeholder",
    TimeOutOfRange = "time-out-of-range",
    TimeIndexMissing = "time-index-missing",
    GridfsOrphans = "gridfs-orphans",
    TimeseriesGranularity = "timeseries-granularity",
    TimeseriesCardinality = "timeseries-cardinality",
    TimeseriesShardKey = "timeseries-shard-key",
    ExportBehind = "export-behind",
    ExportGap = "export-gap",
    HoldExposed = "hold-exposed",
    HoldUnmatched = "hold-unmatched",
    ApprovalNeeded = "approval-needed",
    BrakeEngaged = "brake-engaged",
    Overdue = "overdue",
    ArchiveOverdue = "archive-overdue",
    PolicyUnmatched = "policy-unmatched",
    Unreadable = "unreadable",
    Uncovered = "uncovered",
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
