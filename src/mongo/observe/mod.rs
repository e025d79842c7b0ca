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

pub use conversion::{Conversion, ConversionDoubt};
pub use mistyped::Mistyped;
pub use monitor::Monitor;
pub use position::with_positions_named;
pub use probe::{Probe, ProbeTarget};
pub use series::{BucketSample, SeriesStats};
pub use storage::Storage;
pub use tally::{Count, Group, TimeTally, type_name};
