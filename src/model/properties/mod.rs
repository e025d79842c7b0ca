//! Property tests: no text makes a parser panic, and what it accepts means what an oracle says.

mod filters;
mod names;
mod periods;
mod times;
