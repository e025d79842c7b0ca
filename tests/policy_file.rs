//! `check`: what a policy file may say, and how a mistake is reported. No server is involved.

use std::fs;
use std::net::TcpListener;

use crate::support::*;

const POLICY: &str = r#"[mongodb]
uri = "mongodb://127.0.0.1:27017"

[archives.cold]
url = "/var/lib/retentiond/archive"

[[policy]]
name = "events"
collections = ["shop.events"]
expiry = "managed"
time_field = "at"
retain = "90d"
archive = "cold"
delete = true
"#;

fn check_files(files: &[(&str, &str)]) -> Output {
    let folder = temp_folder();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    Process::run(retentiond(&["check", "--config"]).arg(folder.path().join("retentiond.toml")))
}

fn check(text: &str) -> Output {
    check_files(&[("retentiond.toml", text)])
}

/// Checks `POLICY` with the line of `key` replaced.
fn check_with(key: &str, replacement: &str) -> Output {
    let start = format!("{key} = ");
    let line = POLICY.lines().find(|line| line.starts_with(&start)).unwrap();
    check(&POLICY.replace(line, replacement))
}

#[test]
fn check_never_connects() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let uri = format!("uri = 'mongodb://{}'", server.local_addr().unwrap());
    check_with("uri", &uri).expect_success();
    assert!(server.accept().is_err());
}

#[test]
fn all_four_expiry_modes_load() {
    let mut text = POLICY.to_owned();
    let timed = "time_field = 'meta.at'\nretain = '0s'";
    for (mode, keys) in [("ttl", timed), ("external", timed), ("never", "")] {
        text += &format!("[[policy]]\nname = '{mode}'\ncollections = ['{mode}_*.log?']\n");
        text += &format!("expiry = '{mode}'\n{keys}\n");
    }
    check(&text).expect_success();
}

#[test]
fn durations_load_as_people_write_them() {
    for duration in ["30d", "30D", "30 days", "720h", " 30d "] {
        check_with("retain", &format!("retain = '{duration}'")).expect_success();
    }
}

#[test]
fn a_byte_order_mark_and_crlf_load() {
    check(&format!("\u{feff}{}", POLICY.replace('\n', "\r\n"))).expect_success();
}

#[test]
fn a_duration_without_a_unit_is_refused_with_place_and_mend() {
    for line in ["retain = 90", "retain = '90'"] {
        check_with("retain", line).expect_code(2).expect_stderr("retentiond.toml:12:10").expect_stderr("\"90d\"");
    }
}

#[test]
fn a_bad_value_is_refused_at_its_line() {
    for (key, value, line) in [
        ("retain", "'6m'", 12),
        ("retain", "'6M'", 12),
        ("retain", "'-1d'", 12),
        ("retain", "'soon'", 12),
        ("retain", "'99999999999999999999d'", 12),
        ("expiry", "'sometimes'", 10),
        ("collections", "['no_collection_part']", 9),
        ("collections", "[]", 9),
        ("time_field", "''", 11),
        ("archive", "'undeclared'", 13),
        ("delete", "'perhaps'", 14),
        ("uri", "'postgres://127.0.0.1'", 2),
        ("name", "'unterminated", 8),
    ] {
        check_with(key, &format!("{key} = {value}")).expect_code(2).expect_stderr(&format!("retentiond.toml:{line}:"));
    }
}

#[test]
fn an_unknown_key_is_refused_and_the_near_one_named() {
    check_with("retain", "retian = '90d'").expect_code(2).expect_stderr("retentiond.toml:12:").expect_stderr("retain");
}

#[test]
fn an_unknown_key_is_refused_in_every_table() {
    check(&format!("colour = 1\n{POLICY}")).expect_code(2).expect_stderr("retentiond.toml:1:");
    check(&format!("[daemon]\ncolour = 1\n{POLICY}")).expect_code(2).expect_stderr("retentiond.toml:2:");
    for (table, line) in [("[mongodb]", 2), ("[archives.cold]", 5), ("[[policy]]", 8)] {
        check(&POLICY.replace(table, &format!("{table}\ncolour = 1")))
            .expect_code(2)
            .expect_stderr(&format!("retentiond.toml:{line}:"));
    }
}

#[test]
fn a_bad_filter_is_refused_at_its_line() {
    for filter in [r#"{"status": "#, r#"["status"]"#, r#"{"n": {"$greater": 1}}"#, r#"{"owner": {"$oid": "xyz"}}"#] {
        check(&format!("{POLICY}filter = '{filter}'\n")).expect_code(2).expect_stderr("retentiond.toml:15:");
    }
}

#[test]
fn nothing_that_decides_a_deletion_has_a_default() {
    for key in ["retain", "archive", "expiry", "collections"] {
        check_with(key, "").expect_code(2).expect_stderr("retentiond.toml:").expect_stderr(key);
    }
}

#[test]
fn contradictory_settings_are_refused() {
    for mode in ["ttl", "external", "never"] {
        check_with("expiry", &format!("expiry = '{mode}'")).expect_code(2).expect_stderr("retentiond.toml:");
    }
    check_with("uri", "uri = 'mongodb://127.0.0.1'\nuri_env = 'MONGODB_URI'").expect_code(2).expect_stderr("uri_env");
}

#[test]
fn two_policies_cannot_share_a_name() {
    let again = &POLICY[POLICY.find("[[policy]]").unwrap()..];
    check(&format!("{POLICY}{}", again.replace("shop.events", "shop.other")))
        .expect_code(2)
        .expect_stderr("retentiond.toml:16:");
}

#[test]
fn a_mistake_in_an_included_file_names_that_file() {
    let main = format!("include = ['conf.d/*.toml']\n{POLICY}");
    let extra = "[[policy]]\nname = 'b'\ncollections = ['a.b']\nexpiry = 'ttl'\ntime_field = 'at'\nretain = 7\n";
    check_files(&[("retentiond.toml", &main), ("conf.d/extra.toml", extra)])
        .expect_code(2)
        .expect_stderr("extra.toml:6:");
}

#[test]
fn a_missing_file_is_named() {
    check_files(&[]).expect_code(2).expect_stderr("retentiond.toml");
}

#[test]
fn an_error_does_not_quote_the_password() {
    for line in [
        "uri = 'mongodb://app:hunter2@127.0.0.1:port'",
        "url = 'mongodb://app:hunter2@127.0.0.1'",
        "uri = 'mongodb://app:hunter2@127.0.0.1",
    ] {
        check_with("uri", line).expect_code(2).expect_nowhere("hunter2");
    }
}
