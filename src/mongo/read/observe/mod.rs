//! Facts for the audit. Nothing here writes, and each query has a limit in documents and in time.

mod conversion;
mod count;
mod mistyped;
mod monitor;
mod position;
mod probe;
mod route;
mod series;
mod shape;
mod storage;
mod survey;
mod tally;
mod window;

pub use self::{
    conversion::{Conversion, ConversionDoubt},
    count::{Count, Group, type_name},
    mistyped::Mistyped,
    monitor::{Monitor, Shard},
    position::with_positions_named,
    probe::{Probe, ProbeTarget},
    series::{BucketSample, SeriesStats},
    storage::Storage,
    tally::TimeTally,
};
