//! What collections, indexes and shards there are.

mod buckets;
mod collection;
mod sharding;

pub use self::{
    buckets::{Need, RAW_DATA_SINCE, Stored},
    collection::{Collection, Direction, Index, Kind, PARKED_TTL, Ttl, gridfs_partner, is_gridfs, ttl_duration},
    sharding::{ShardPart, Spread},
};
