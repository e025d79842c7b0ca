//! Reads of users' data: cursors, change streams, samples and references.

mod access;
mod changes;
pub mod family;
pub mod groups;
mod lag;
mod load;
mod lookup;
mod merge;
pub mod observe;
mod references;
mod renames;
mod scan;
mod series;
mod source;

pub use self::{
    access::TimeAccess,
    changes::{Change, ChangeFeed, ClusterTime, DocumentId, NameChange, StreamScope, Write},
    observe::Monitor,
    references::{ID_NAMES, ReferenceFlaw, ReferenceRecheck, has_lookup_index, keys_of, spellings},
    renames::renames_between,
    scan::{ReplySize, Scan},
    series::{Series, TAG, among, same_source},
    source::{DueBy, Source},
};
