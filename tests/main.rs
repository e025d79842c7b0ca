//! Integration tests: the built binary against real servers. `./dev setup` installs the servers.

mod harness;
mod support;
