//! Facts for the audit. Nothing here writes, and each query has a limit in documents and in time.

mod conversion;
mod count;
mod encoding;
mod filters;
mod mistyped;
mod mixed;
mod orphans;
mod position;
mod probe;
mod recount;
mod route;
mod sample;
mod series;
mod shape;
mod statistics;
mod survey;
mod tally;
mod window;

pub use self::{
    conversion::{Conversion, ConversionDoubt},
    count::{Count, Group},
    encoding::{Encoding, TextNotation},
    filters::{EmptyFilter, TestedField},
    mistyped::Mistyped,
    orphans::OrphanedChunks,
    position::with_positions_named,
    probe::{Probe, ProbeTarget},
    recount::{Recount, Recounted},
    sample::SampledDocument,
    series::{BucketSample, SeriesStats},
    statistics::{Monitor, Shard, Storage},
    tally::TimeTally,
};
