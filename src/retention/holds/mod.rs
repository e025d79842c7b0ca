//! Legal holds: which collections they reach, their copies in the archives, what they match, and what can defeat them.

mod control_state;
mod copies;
mod exposure;
mod extension;
mod follow;
mod lineages;
mod matches;
mod origins;
mod strays;
mod succession;
mod trace;
mod view;
mod watches;

pub use self::{
    control_state::ControlState,
    copies::{HoldCopies, LostHold, SilentArchives},
    exposure::{Exposure, exposures},
    follow::follow,
    matches::{HoldCounter, Matches, keep_in},
    trace::{Followed, as_followed, trace},
    view::HoldView,
};
