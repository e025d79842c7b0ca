//! Summaries of a time series that outlive its measurements.

mod parts;
mod rows;
mod settle;

pub use self::{
    parts::Rollups,
    rows::{RollupGroup, RollupRows},
    settle::Deletion,
};
