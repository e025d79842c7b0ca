//! What a pass may delete, and why a delete fails.

use std::sync::{Arc, Mutex};

use bson::{Document, Uuid};

use crate::{
    model::Moment,
    mongo::{
        connect::MongoError,
        pace::UnitSizer,
        read::{ReferenceFlaw, ReferenceRecheck, TimeAccess, family::Family, groups::GroupRules},
        write::Rollups,
    },
    policy::{Reference, ReferrerState},
};

/// What all the deletes of one pass share.
pub struct DeleteSpec {
    pub access: TimeAccess,
    pub collection_uuid: Uuid,
    pub shard_key: Vec<String>,
    /// The policy's filter less whatever is held. The server checks it again at each delete.
    pub query: Document,
    pub references: Vec<Reference>,
    /// The referring collections that the permit was decided on.
    pub referrers: Vec<ReferrerState>,
    pub recheck: ReferenceRecheck,
    pub in_transactions: bool,
    pub is_collated: bool,
    pub has_id_index: bool,
    /// The time index, where a unit's time range is likely to hold nothing but that unit. Walking it is cheaper than
    /// looking up each `_id`.
    pub range_index: Option<String>,
    pub policy: String,
    pub archive: Option<String>,
    pub archive_url: Option<String>,
    pub cutoff: Moment,
    pub groups: Option<GroupRules>,
    /// They are told of each bucket that goes.
    pub rollups: Option<Rollups>,
    pub sizer: Mutex<UnitSizer>,
    pub family: Option<FamilySpec>,
}

/// The documents of the pass head families, or the parts of them that lie below.
#[derive(Clone)]
pub struct FamilySpec {
    /// Under the holds that the permit was decided on.
    pub family: Arc<Family>,
    /// The member that they belong to.
    pub head: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum DeleteError {
    #[error(transparent)]
    Mongo(#[from] MongoError),
    #[error("a hold, a pause or another daemon stopped this round of deletion")]
    Fenced,
    #[error("the server would have deleted other documents than those verified, so the transaction was aborted")]
    Miscount,
    #[error(transparent)]
    Reference(ReferenceFlaw),
}

impl From<mongodb::error::Error> for DeleteError {
    fn from(error: mongodb::error::Error) -> Self {
        Self::Mongo(error.into())
    }
}
