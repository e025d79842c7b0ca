//! Integration tests: the built binary against real servers. `./dev setup` installs the servers.

mod archive;
mod audit;
mod config;
mod daemon;
mod delete;
mod family;
mod operator;
mod rules;
mod support;
mod ttl;
