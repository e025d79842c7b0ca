//! SHA-256, of files and of single documents.

use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub const LOWEST: Self = Self([0; 32]);

    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Of the concatenation.
    pub(super) fn of_parts(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into())
    }

    pub fn hex(self) -> String {
        hex::encode(self.0)
    }

    pub fn prefix(self) -> [u8; 8] {
        self.0.first_chunk().copied().unwrap_or_default()
    }

    /// The first 128 bits.
    pub(super) fn short(self) -> u128 {
        self.0.first_chunk().copied().map_or(0, u128::from_be_bytes)
    }
}

/// A digest of a set, which does not depend on the order of its members.
pub fn set_digest(members: impl IntoIterator<Item = u128>) -> String {
    format!("{:032x}", members.into_iter().fold(0, u128::wrapping_add))
}
