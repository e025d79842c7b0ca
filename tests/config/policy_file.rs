//! `check`: what a policy file may say, and how a mistake is reported. No server is involved.

use std::ffi::OsStr;
use std::fs;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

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
    Process::run(retentiond(&["check", "--format", "json", "--config"]).arg(folder.path().join("retentiond.toml")))
}

fn check_in(folder: &Path) -> Output {
    Process::run(retentiond(&["check", "--format", "json", "--config", "retentiond.toml"]).current_dir(folder))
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

/// What `check` understood.
fn understood(files: &[(&str, &str)]) -> String {
    check_files(files).expect_success().stdout
}

#[test]
fn a_file_as_people_save_and_type_it_means_what_the_clean_one_does() {
    let clean = format!("{POLICY}filter = '{{\"état\": \"fermé\"}}'\n").replace("events", "événements");
    let expected = understood(&[("retentiond.toml", &clean)]);
    assert!(expected.contains("shop.événements") && expected.contains("90d") && expected.contains("fermé"));
    let typed = [
        ("90d", "90D"),
        ("90d", "90 days"),
        ("90d", "2160h"),
        ("90d", "90\u{a0}Days"),
        ("managed", "Managed"),
        ("= \"", "=\t\"  "),
        ("\"\n", "\u{a0} \"  \n"),
        ("[\"shop.événements\"]", "[\n  ' shop.événements ', # à garder\n]"),
        ("'{", "'\u{a0}{"),
    ];
    let typed = typed.map(|(from, to)| clean.replace(from, to));
    let saved = [format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean.trim_end().to_owned()];
    for text in typed.iter().chain(&saved) {
        assert_ne!(*text, clean);
        assert_eq!(understood(&[("retentiond.toml", text)]), expected, "{text}");
    }
    assert_eq!(understood(&[("retentiond.toml", "include = [' é.toml ']"), ("é.toml", &saved[0])]), expected);
}

#[test]
fn a_secret_file_loads_as_editors_save_it() {
    // Either end of this URI is refused if anything clings to it.
    let uri = "mongodb://127.0.0.1:27017";
    for (start, end) in [("", "\n"), ("", "\r\n"), ("\u{feff}", ""), ("\u{feff} ", " \r\n\r\n")] {
        check_files(&[("retentiond.toml", "[mongodb]\nuri_file = 'uri'"), ("uri", &format!("{start}{uri}{end}"))])
            .expect_success();
    }
}

#[test]
fn another_encoding_is_refused_with_the_mend() {
    let folder = temp_folder();
    let utf16: Vec<u8> = format!("\u{feff}{POLICY}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf16, [b"# \xe9t\xe9\n", POLICY.as_bytes()].concat()] {
        fs::write(folder.path().join("retentiond.toml"), bytes).unwrap();
        check_in(folder.path()).expect_code(2).expect_stderr("saved as UTF-8");
    }
}

#[test]
fn include_finds_files_in_order_and_passes_over_hidden_ones() {
    let folder = temp_folder();
    let policy = |name: &str| format!("[[policy]]\nname = '{name}'\ncollections = ['a.{name}']\nexpiry = 'never'\n");
    fs::create_dir_all(folder.path().join("conf.d/deep/er")).unwrap();
    let files: [(&[u8], &str); 5] =
        [(b"b.toml", "b"), (b"a.toml", "a"), (b".a.toml", "hidden"), (b"\xe9.toml", "latin"), (b"deep/er/c.toml", "c")];
    for (file, name) in files {
        fs::write(folder.path().join("conf.d").join(OsStr::from_bytes(file)), policy(name)).unwrap();
    }
    for (patterns, expected) in [
        ("'conf.d/*.toml', 'absent/*.toml'", &["a", "b", "latin"][..]),
        ("'conf.d/b.toml', '*/[a-b].toml', '*.toml'", &["b", "a"]),
        ("'**/*.toml'", &["a", "b", "c", "latin"]),
    ] {
        let main = format!("include = [{patterns}]\n[mongodb]\nuri = 'mongodb://127.0.0.1'");
        fs::write(folder.path().join("retentiond.toml"), main).unwrap();
        let report = check_in(folder.path()).expect_success().json();
        let names: Vec<&str> =
            report["policies"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect();
        assert_eq!(names, expected, "{patterns}");
    }
    check(&format!("include = ['absent.toml']\n{POLICY}")).expect_code(2).expect_stderr("does not exist");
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
fn an_exclusion_or_a_pattern_that_would_be_taken_literally_is_refused() {
    check_with("collections", "collections = ['shop.*', '!shop.invoices']").expect_code(2).expect_stderr("exclusions");
    check_with("collections", r"collections = ['\!shop.invoices']").expect_success();
    for field in ["customer.*", "items[].sku", "items.$.sku", "-payload", "total, customer"] {
        check(&format!("{POLICY}\nfields = ['{field}']")).expect_code(2).expect_stderr("no patterns");
    }
    let filter = r#"filter = '{"status": {"$ne": {"$in": ["open"]}}}'"#;
    check(&format!("{POLICY}\n{filter}")).expect_code(2).expect_stderr("$nin");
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
