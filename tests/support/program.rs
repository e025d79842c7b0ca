//! The binary under test, and the files that ship with it.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Its environment is empty, so that it never meets the developer's credentials, log level or service manager.
pub fn retentiond(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_retentiond"));
    command.args(arguments).env_clear();
    command
}

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
