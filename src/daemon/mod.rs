//! Scheduling, reload, signals and systemd.

mod announce;
mod error;
mod main_loop;
mod once;
mod progress_bar;
mod queue;
mod reload;
mod results;
mod rows;
mod schedule;
mod signals;
mod state;
mod systemd;
mod watch;

pub use self::{
    error::DaemonError,
    main_loop::run,
    once::{Finished, RunVerdict, run_once},
};
