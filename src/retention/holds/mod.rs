//! Legal holds: which collections they reach, their copies in the archives, what they match, and what can defeat them.

mod carry;
mod copies;
mod exposure;
mod follow;
mod matches;
mod origins;
mod samples;
mod strays;
mod succession;

pub use self::{
    copies::{HoldCopies, LostHold, SilentArchives},
    exposure::{Exposure, exposing_in_fact, exposures},
    follow::{Followed, as_followed, follow, trace},
    matches::{HoldCounter, Matches, keep_in},
};
