//! The limits in docs/policy.md. Input past one is refused by a process with little memory and processor time.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const MONGODB: &str = "[mongodb]\nuri = 'mongodb://127.0.0.1'\n";
const POLICY: &str = "[[policy]]\nname = 'a'\nexpiry = 'never'\n";
const MIB: usize = 1 << 20;

/// With 256 MiB of memory and 10 seconds on a processor, which a busy machine does not use up.
#[track_caller]
fn expect_refusal(folder: &Path, arguments: &[&str], cause: &str) -> Output {
    let mut capped = Command::new("/bin/sh");
    capped.args(["-c", r#"ulimit -d 262144 && ulimit -t 10 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_retentiond")]);
    // The stack of each thread counts as memory.
    capped.env_clear().env("TOKIO_WORKER_THREADS", "2");
    capped.args(arguments).args(["--config", "retentiond.toml"]).current_dir(folder);
    Process::run(&mut capped).expect_code(2).expect_stderr(cause)
}

#[track_caller]
fn expect_refused_in(folder: &Path, text: &str, cause: &str) {
    fs::write(folder.join("retentiond.toml"), text).unwrap();
    let message = expect_refusal(folder, &["check"], cause).stderr;
    assert!(message.len() < 4000, "the message has {} bytes", message.len());
}

#[track_caller]
fn expect_refused(text: &str, cause: &str) {
    expect_refused_in(temp_folder().path(), text, cause);
}

fn nested(open: &str, close: &str, depth: usize) -> String {
    format!("{}1{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn a_large_file_is_refused_and_included_files_count() {
    let folder = temp_folder();
    fs::File::create(folder.path().join("huge")).unwrap().set_len(1 << 30).unwrap();
    for name in ["a.part", "b.part"] {
        fs::write(folder.path().join(name), "#".repeat(2 * MIB)).unwrap();
    }
    for (text, cause) in [
        (format!("# {}", "é".repeat(3 * MIB)), "4 MiB"),
        (format!("include = ['huge']\n{MONGODB}"), "4 MiB"),
        (format!("include = ['*.part']\n{MONGODB}"), "4 MiB"),
        ("[mongodb]\nuri_file = 'huge'".to_owned(), "1 MiB"),
        ("[mongodb]\nuri = 'mongodb://127.0.0.1/?tlsCAFile=huge'".to_owned(), "1 MiB"),
        (format!("[mongodb]\nuri = 'mongodb://127.0.0.1/?{}=1'", "x".repeat(MIB)), "longer than 100 bytes"),
        (format!("a = [{}]", "{a.a.a.a.a.a.a.a=1},".repeat(200_000)), "250,000"),
        (format!("{} = 1", "x".repeat(MIB)), "unknown key"),
    ] {
        expect_refused_in(folder.path(), &text, cause);
    }
    fs::write(folder.path().join("retentiond.toml"), MONGODB).unwrap();
    expect_refusal(folder.path(), &["apply", "--plan", "huge"], "64 MiB");
}

#[test]
fn deeply_nested_toml_is_refused() {
    let dotted = ["a"; 75].join(".");
    for value in [
        nested("[", "]", 17),
        nested("[", "]", 100_000),
        nested("{a=", "}", 100_000),
        format!("{{{}a=1}}", "a.".repeat(100_000)),
        nested(&format!("{{{dotted}="), "}", 75),
    ] {
        expect_refused(&format!("{MONGODB}[daemon]\ninterval = {value}"), "deeper than 16 levels");
    }
}

#[test]
fn a_deep_or_large_filter_is_refused() {
    let cause = "nested deeper than 32 levels";
    let filters = [
        nested(r#"{"a":"#, "}", 33),
        nested(r#"{"$or":["#, "]}", 10_000),
        format!(r#"{{"a": {{"$in": {:?}}}}}"#, [1; 10_000]),
        format!(r#"{{"a": "{}"}}"#, "x".repeat(MIB)),
    ];
    for filter in &filters {
        expect_refused(&format!("{MONGODB}{POLICY}collections = ['a.b']\nfilter = '{filter}'"), cause);
    }
    // The last is too long for a command line.
    for filter in &filters[..3] {
        for command in [&["archive", "find"][..], &["hold", "add", "a", "--reason", "a"]] {
            let arguments = [command, &["--collection", "a.b", "--where", filter]].concat();
            expect_refusal(temp_folder().path(), &arguments, cause);
        }
    }
}

#[test]
fn a_pathological_glob_is_refused() {
    let folder = temp_folder();
    for name in ["a", "b", "c"] {
        symlink(".", folder.path().join(name)).unwrap();
    }
    for (pattern, cause) in [
        ("**/*.absent".to_owned(), "more than 20,000"),
        ("*/".repeat(30) + "absent", "more than 20,000"),
        ("./".repeat(100_000), "longer than 1024 bytes"),
    ] {
        expect_refused_in(folder.path(), &format!("include = ['{pattern}']\n{MONGODB}"), cause);
    }
    expect_refused(&format!("{MONGODB}{POLICY}collections = ['a.{}']", "*a".repeat(MIB)), "longer than 512 bytes");
}
