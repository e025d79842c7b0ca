//! One budget for all the bulk work on a cluster, so that the application does not feel it. Nothing here sends a
//! command: `read/load.rs` feeds it.

mod budget;
mod controller;
mod meter;
mod sizer;

pub use self::{
    budget::{Admission, Budget, Priority},
    meter::{LoadMeter, OwnTraffic, Pressure},
    sizer::UnitSizer,
};
