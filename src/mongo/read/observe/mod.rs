//! Facts for the audit. Nothing here writes, and each query has a limit in documents and in time.

mod conversion;
mod count;
mod mistyped;
mod orphans;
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
    orphans::OrphanedChunks,
    position::with_positions_named,
    probe::{Probe, ProbeTarget},
    series::{BucketSample, SeriesStats},
    statistics::{Monitor, Shard, Storage},
    tally::TimeTally,
};
