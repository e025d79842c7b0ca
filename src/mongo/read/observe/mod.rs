//! Facts for the audit. Nothing here writes, and each query has a limit in documents and in time.

mod conversion;
mod count;
mod mistyped;
mod position;
mod probe;
mod route;
mod series;
mod shape;
mod statistics;
mod survey;
mod tally;
mod window;

pub use self::{
    conversion::{Conversion, ConversionDoubt},
    count::{Count, Group},
    mistyped::Mistyped,
    position::with_positions_named,
    probe::{Probe, ProbeTarget},
    series::{BucketSample, SeriesStats},
    statistics::{Monitor, Shard, Storage},
    tally::TimeTally,
};
