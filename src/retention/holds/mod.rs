//! Legal holds: which collections they reach, their copies in the archives, what they match, and what can defeat them.

mod carry;
mod copies;
mod exposure;
mod follow;
mod matches;
mod origins;
mod park;
mod samples;
mod strays;
mod succession;

pub use copies::{HoldCopies, LostHold, SilentArchives};
pub use exposure::{Exposure, exposing_in_fact, exposures};
pub use follow::{Followed, as_followed, follow, trace};
pub use matches::{HoldCounter, Matches, keep_in};
pub use park::parking_meanwhile;
