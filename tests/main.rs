//! Integration tests: the built binary against real servers. `./dev setup` installs the servers.

mod archive_commands;
mod audit;
mod awkward_documents;
mod daemon;
mod harness;
mod http;
mod managed;
mod mending;
mod policy_file;
mod race;
mod recovery;
mod refusals;
mod restore;
mod secrets;
mod selection;
mod service_manager;
mod shipped_files;
mod support;
