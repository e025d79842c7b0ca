//! Reads of users' data: cursors, change streams, samples and references.

mod changes;
pub mod family;
mod lag;
mod load;
mod lookup;
pub mod observe;
mod references;
mod renames;
mod scan;
mod series;
mod source;

pub use self::{
    changes::{Change, ChangeFeed, ClusterTime, DocumentId, NameChange, StreamScope, Write},
    observe::Monitor,
    references::{ID_NAMES, ReferenceFlaw, ReferenceRecheck, has_lookup_index, keys_of, spellings},
    renames::renames_between,
    scan::TimeAccess,
    series::{Series, TAG, among, same_source},
    source::{DueBy, Source},
};
