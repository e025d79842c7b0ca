//! The control database: state that a delete transaction can be fenced by. Every write to it is a majority write.

mod approvals;
mod daemons;
mod database;
mod exports;
mod fence;
mod holds;
mod intents;
mod known_holds;
mod lease;
mod lineage;
mod lookups;
mod pauses;
mod progress;
mod pruning;
mod receipts;
mod restores;
mod returns;
mod rollups;
mod subjects;
mod trail;
mod ttl_state;

pub(super) use self::database::{FENCES, META, RECEIPTS, majority};
pub use self::{
    daemons::RunningDaemon,
    database::Control,
    exports::{ArchiveBinding, ArchivePlace, ExportSpan, Exporter, UsedArchive},
    fence::{Fence, STEP_LIMIT},
    holds::{ArchiveCheck, Census, Doubt, Hold, MOST_HOLD_BYTES, MOST_HOLDS, Release, RenameCheck},
    intents::{INTENT_GRACE, INTENTS, Intent, OpenIntents},
    known_holds::{HoldsStamp, KnownHolds},
    lease::{Lease, LeaseState, PolicyFailure, Renewal, TurnErrors},
    lineage::{Identified, Lineage, Sample},
    lookups::{ApprovedLookup, Shortenings, TenantId},
    pauses::Pause,
    progress::{ChangesRead, Missing, Progress, Recheck},
    pruning::{BatchContents, BatchReading, PruneError},
    receipts::{RecentReceipt, foldable_before},
    restores::{RESTORES, RestoreLock, WRITE_LIMIT},
    returns::{RETURNS, ReturnCounter},
    rollups::RollupRecord,
    subjects::{SubjectCount, SubjectReceipt},
    trail::{Signature, TRAIL, TrailEvent},
    ttl_state::{Brake, BrakedTtl, Gap, StreamStart, TtlWatch},
};
