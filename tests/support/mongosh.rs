//! The real shell, for the commands that the product prints.

use std::fs;
use std::process::Command;

use super::{Output, Process, installed, temp_folder};

/// Without these it reports to its makers, and asks them for updates and snippets.
const OFFLINE: &str =
    r#"{"enableTelemetry": false, "telemetryEndpoint": "", "updateURL": "", "snippetIndexSourceURLs": ""}"#;

/// It takes seconds to start, so give it many commands at once. Any that fails ends the test.
#[track_caller]
pub fn mongosh(uri: &str, script: &str) -> Output {
    let (program, home) = (installed("mongosh", "mongosh"), temp_folder());
    let (settings, file) = (home.path().join(".mongodb/mongosh"), home.path().join("script.js"));
    fs::create_dir_all(&settings).unwrap();
    fs::write(settings.join("config"), OFFLINE).unwrap();
    fs::write(&file, script).unwrap();
    let mut command = Command::new(&program);
    command.env_clear().env("HOME", home.path()).env("PATH", program.parent().unwrap());
    Process::run(command.args([uri, "--quiet", "--norc", "--file"]).arg(file)).expect_success()
}
