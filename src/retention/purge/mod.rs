//! Takes data out of the archive, and accounts for it: prune, erase and evidence. Also copies it.

mod archive_lock;
mod copy;
mod erase;
mod evidence;
mod family_holds;
mod folder_holds;
mod former_archives;
mod old_versions;
mod prune;
mod write_off;

pub use self::{
    archive_lock::ArchiveLock,
    copy::{ArchiveCopy, unprotected},
    erase::{CopyFolders, EraseOutcome, EraseRequest, QueryTrust},
    evidence::{Account, EvidenceReport, evidence, is_on_record},
    family_holds::{HeldFolder, kept_with_relatives},
    folder_holds::holds_among,
    former_archives::{identities, if_destroyed, is_intact, is_unlisted, recorded_in},
    prune::{
        Damaged, PruneApproval, Pruned, Pruning, Unreached, heir_of, is_child, left_behind, overdue_copies,
        pending_prunes, plan_pruning, prune_errors, prune_round, unreached,
    },
};
