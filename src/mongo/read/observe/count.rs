//! Counts of documents, with examples.

use std::{fmt, iter::Sum, ops::Add};

use bson::{Bson, RawDocument};
use serde::{Deserialize, Serialize};

const EXAMPLES: usize = 3;
/// A document whose `_id` and time are larger than this makes no readable example.
const LARGEST_EXAMPLE_BYTES: usize = 512;

/// A number of documents. One that is not exact is a lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub count: u64,
    pub exact: bool,
}

impl Count {
    pub fn exactly(count: u64) -> Self {
        Self { count, exact: true }
    }
}

impl Default for Count {
    fn default() -> Self {
        Self::exactly(0)
    }
}

impl Add for Count {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, exact: self.exact && other.exact }
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Add::add)
    }
}

/// `1,200`, or `1,200+` for a lower bound.
impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.count.to_string();
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        write!(f, "{}{}", groups.join(","), if self.exact { "" } else { "+" })
    }
}

/// Documents of one kind, with the `_id`s of a few.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub size: Count,
    pub examples: Vec<Bson>,
}

impl Group {
    pub fn is_empty(&self) -> bool {
        self.size.count == 0
    }

    pub(super) fn add(&mut self, document: &RawDocument) {
        self.size.count += 1;
        if self.examples.len() < EXAMPLES && document.as_bytes().len() <= LARGEST_EXAMPLE_BYTES {
            self.examples.extend(document.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok()));
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.size = self.size + other.size;
        self.examples.extend(other.examples);
        self.examples.truncate(EXAMPLES);
    }
}
