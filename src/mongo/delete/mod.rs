//! The only code that deletes users' documents.
//!
//! Each unit is read again and compared, byte for byte by SHA-256, with what was verified. Only the unchanged
//! documents are deleted: in the same snapshot where there are transactions, and otherwise by a predicate that
//! holds their whole content. Nothing that is not past the spec's cutoff goes, whoever submitted it.
//! The one exception is `subject`, which erases on request what is meant to have no copy.

mod deleter;
mod family;
mod plain;
mod reread;
mod spec;
mod subject;
mod transaction;
mod types;
mod unit;
mod worker;

pub use self::{
    deleter::{Deleter, FencedSession, LARGEST_UNIT},
    spec::{DeleteError, DeleteSpec, FamilySpec},
    unit::{ChildCopy, Target, Unit},
    worker::DeleteCount,
};
