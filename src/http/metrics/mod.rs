//! The Prometheus metrics.

mod cap;
mod exposition;
mod families;
mod figures;
mod text;

pub use exposition::Exposition;
