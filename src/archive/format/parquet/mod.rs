//! Parquet data files: the exact document in `_bson`, beside typed columns for query engines.

mod mapping;
mod read;
mod schema;
mod write;

pub use self::{
    mapping::{MAPPING_VERSION, Misfits},
    read::decode,
    write::encode,
};
