//! The samples that users copy must load.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn project_files(pattern: &str) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    glob::glob(&format!("{root}/{pattern}")).unwrap().map(Result::unwrap).collect()
}

#[track_caller]
fn assert_loads(config: &Path, origin: &Path) {
    let credentials = temp_folder();
    for name in ["token", "s3-secret"] {
        fs::write(credentials.path().join(name), "long enough for a token\n").unwrap();
    }
    let mut check = retentiond(&["check", "--config"]);
    check.arg(config).env("CREDENTIALS_DIRECTORY", credentials.path()).env("AWS_ACCESS_KEY_ID", "sample");
    let output = Process::run(&mut check);
    assert!(output.status.success(), "{}: {output}", origin.display());
}

#[test]
fn every_sample_policy_file_loads() {
    for pattern in ["config/*.toml", "examples/*.toml"] {
        let files = project_files(pattern);
        assert!(!files.is_empty(), "nothing matches {pattern}");
        for file in files {
            assert_loads(&file, &file);
        }
    }
}

/// Puts a part of a policy file into a whole one.
fn completed(block: &str) -> String {
    let server = "[mongodb]\nuri = 'mongodb://127.0.0.1'\n";
    let policy = "[[policy]]\nname = 'p'\ncollections = ['a.b']\nexpiry = 'managed'\ntime_field = 'at'\n\
        retain = '1d'\narchive = 'none'\ndelete = true\n";
    match block {
        _ if block.contains("[mongodb]") => block.to_owned(),
        _ if block.contains("archive = \"cold\"") => [server, "[archives.cold]\nurl = 'archive'\n", block].concat(),
        _ if block.trim_start().starts_with('[') => [server, block].concat(),
        _ => [server, policy, block].concat(),
    }
}

#[test]
fn every_sample_in_the_manual_loads() {
    let folder = temp_folder();
    let config = folder.path().join("retentiond.toml");
    key_tool("age-keygen", folder.path(), &["-o", "archive.key"]);
    key_tool("openssl", folder.path(), &["genpkey", "-algorithm", "ed25519", "-out", "sign.key"]);
    let mut checked = 0;
    for page in [project_files("README.md"), project_files("docs/**/*.md")].concat() {
        for rest in fs::read_to_string(&page).unwrap().split("```toml").skip(1) {
            fs::write(&config, completed(rest.split_once("```").unwrap().0)).unwrap();
            assert_loads(&config, &page);
            checked += 1;
        }
    }
    assert!(checked > 0, "the manual shows no policy file");
}

#[test]
fn the_default_policy_file_deletes_nothing() {
    let text = fs::read_to_string(&project_files("config/retentiond.toml")[0]).unwrap();
    let file: toml::Table = text.parse().unwrap();
    let policies = file.get("policy").and_then(toml::Value::as_array);
    for policy in policies.into_iter().flatten() {
        assert_ne!(policy.get("delete"), Some(&true.into()), "{policy}");
    }
}
