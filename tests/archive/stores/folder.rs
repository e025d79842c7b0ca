//! Who owns, and who can read, what is written into a folder.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

fn everything_in(folder: &Path) -> Vec<(PathBuf, Metadata)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(everything_in(&path));
        }
        found.push((path.clone(), fs::metadata(path).unwrap()));
    }
    found
}

/// Exports, and then rewrites a batch.
fn written_under(umask: &str, scenario: &Scenario) -> Vec<(PathBuf, Metadata)> {
    scenario.seed("events", aged_documents(0..10, 40));
    scenario.manage("events", "delete = true");
    let events = scenario.namespace("events");
    let erase = ["archive", "erase", "--collection", &events, "--where", r#"{"_id": 1}"#, "--reason", "asked", "--yes"];
    for command in [scenario.command(&["run", "--once"]), scenario.command(&erase)] {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("umask {umask}; exec \"$@\""), "sh"]).env_clear();
        Process::run(shell.arg(command.get_program()).args(command.get_args())).expect_success();
    }
    assert_eq!(scenario.archive().documents().len(), 9);
    everything_in(scenario.archive().root())
}

#[test]
fn only_the_owner_and_the_group_can_read_whatever_the_umask() {
    for (umask, of_root, of_folders) in [("022", 0o755, 0o750), ("000", 0o755, 0o750), ("077", 0o770, 0o770)] {
        let scenario = Scenario::new();
        fs::set_permissions(scenario.archive().root(), Permissions::from_mode(of_root)).unwrap();
        for (path, found) in written_under(umask, &scenario) {
            assert_eq!(found.mode() & 0o777, if found.is_dir() { of_folders } else { 0o640 }, "{umask} {path:?}");
        }
    }
}

#[test]
fn what_root_writes_belongs_to_the_owner_of_the_archive() {
    if !nix::unistd::geteuid().is_root() {
        return;
    }
    for (owner, group) in [(4321, 4322), (0, 4322)] {
        let scenario = Scenario::new();
        chown(scenario.archive().root(), Some(owner), Some(group)).unwrap();
        for (path, found) in written_under("022", &scenario) {
            assert_eq!((found.uid(), found.gid()), (owner, group), "{path:?}");
        }
    }
}
