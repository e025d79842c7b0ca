//! Facts for the audit. Nothing here writes, and each query has a limit in documents and in time.

mod conversion;
mod mistyped;
mod monitor;
mod position;
mod probe;
mod read;
mod route;
mod series;
mod shape;
mod storage;
mod tally;

pub use self::{
    conversion::{Conversion, ConversionDoubt},
    mistyped::Mistyped,
    monitor::Monitor,
    position::with_positions_named,
    probe::{Probe, ProbeTarget},
    series::{BucketSample, SeriesStats},
    storage::Storage,
    tally::{Count, Group, TimeTally, type_name},
};
