//! What a pass gets from its source.

use bson::{RawDocumentBuf, oid::ObjectId};

use crate::{
    archive::{Identity, Record},
    model::Dates,
    mongo::{
        delete::Target,
        read::family::{Keeper, Volume},
    },
};

/// What is archived of one document or bucket and, in a pass that deletes, what is deleted for it.
pub type Taken = (Record, Option<Target>);

/// One document or bucket from the cursor.
pub struct Selected {
    pub dates: Option<Dates>,
    /// The documents that it stands for.
    pub weight: u64,
    /// `None` too for a bucket with nothing in the policy's filter, which may well be another policy's to delete.
    pub bucket: Option<ObjectId>,
    pub taken: Option<Taken>,
    pub relatives: Relatives,
    /// What keeps its family from being deleted.
    pub keeper: Option<Keeper>,
}

/// What is below a document in its family.
pub enum Relatives {
    Read(Vec<ChildRecord>),
    /// Too much to hold at once. It is read as it is archived.
    Oversized {
        head: RawDocumentBuf,
        volumes: Vec<Volume>,
    },
}

#[derive(Clone)]
pub struct ChildRecord {
    /// The position of its collection in the family.
    pub member: usize,
    /// The same whichever parent it is filed under.
    pub place: Identity,
    pub record: Record,
}

impl Selected {
    pub fn document(dates: Option<Dates>, taken: Option<Taken>) -> Self {
        Self { dates, weight: 1, bucket: None, taken, relatives: Relatives::Read(Vec::new()), keeper: None }
    }
}
