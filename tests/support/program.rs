//! The binary under test.

use std::process::Command;

/// Its environment is empty, so that it never meets the developer's credentials, log level or service manager.
pub fn retentiond(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_retentiond"));
    command.args(arguments).env_clear();
    command
}
