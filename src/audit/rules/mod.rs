//! Each family of findings.

pub mod cap;
pub mod coverage;
pub mod documents;
pub mod drift;
pub mod gridfs;
pub mod groups;
pub mod misuse;
pub mod monitor;
pub mod overdue;
pub mod placeholders;
mod retype;
pub mod series;
pub mod shards;
pub mod space;
pub mod specs;
