//! What collections, indexes and shards there are.

mod buckets;
mod collection;
mod index;
mod sharding;

pub use self::{
    buckets::{Need, RAW_DATA_SINCE, Stored},
    collection::{Collection, Kind, PARKED_TTL, Ttl, gridfs_partner, is_gridfs, ttl_duration},
    index::{Direction, Index, TimeIndex, conditions},
    sharding::{ShardPart, Spread},
};
