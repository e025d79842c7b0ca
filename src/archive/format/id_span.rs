//! The bounds of a batch's `_id`s. Two batches whose bounds do not meet hold no versions of the same document.

use bson::{RawBsonRef, RawDocument};
use serde::{Deserialize, Serialize};

/// It shows no more of an `_id` than a serial number or the second in which it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdSpan {
    integers: Option<[i64; 2]>,
    object_id_millis: Option<[i64; 2]>,
    has_others: bool,
}

impl IdSpan {
    pub(in crate::archive) fn of(document: &RawDocument) -> Self {
        let none = Self::default();
        match document.get("_id") {
            Ok(Some(RawBsonRef::Int32(id))) => Self { integers: Some([id.into(); 2]), ..none },
            Ok(Some(RawBsonRef::Int64(id))) => Self { integers: Some([id; 2]), ..none },
            Ok(Some(RawBsonRef::ObjectId(id))) => {
                Self { object_id_millis: Some([id.timestamp().timestamp_millis(); 2]), ..none }
            }
            _ => Self { has_others: true, ..none },
        }
    }

    pub(in crate::archive) fn joined(self, other: Self) -> Self {
        let join = |a: Option<[i64; 2]>, b: Option<[i64; 2]>| {
            a.zip(b).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])]).or(a).or(b)
        };
        Self {
            integers: join(self.integers, other.integers),
            object_id_millis: join(self.object_id_millis, other.object_id_millis),
            has_others: self.has_others || other.has_others,
        }
    }

    pub(in crate::archive) fn overlaps(self, other: Self) -> bool {
        let meet =
            |a: Option<[i64; 2]>, b: Option<[i64; 2]>| a.zip(b).is_some_and(|(a, b)| a[0] <= b[1] && b[0] <= a[1]);
        meet(self.integers, other.integers)
            || meet(self.object_id_millis, other.object_id_millis)
            || self.has_others && other.has_others
    }
}
