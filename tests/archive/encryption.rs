//! Encryption in the age format, against the real tool.

use std::fs;

use crate::support::*;

const SECRET: &str = "ann@example.org";
const ENCRYPTED: &str = "encryption = { identity_file = 'archive.key' }";

fn secrets(ids: std::ops::Range<i32>, days: i64) -> Vec<Document> {
    ids.map(|id| doc! { "_id": 987_654_000 + id, "at": days_ago(days), "email": SECRET }).collect()
}

fn encrypted() -> (Scenario, Vec<RawDocumentBuf>) {
    let mut scenario = Scenario::new();
    scenario.age_key("archive.key");
    scenario.set_archive_keys(ENCRYPTED);
    let documents = scenario.seed("events", secrets(0..20, 60));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    (scenario, documents)
}

#[test]
fn the_age_tool_opens_a_data_file_and_no_file_shows_a_value() {
    let (scenario, documents) = encrypted();
    scenario.hold("case", "events", &format!("{{email: '{SECRET}'}}")).expect_success();
    assert_eq!(scenario.count("events"), 0);
    let file = scenario.archive().files_ending(".bson.zst.age").pop().unwrap();
    let plain = key_tool("age", scenario.folder(), &["-d", "-i", "archive.key", file.to_str().unwrap()]);
    assert_same_documents(&split_documents(&zstd::decode_all(&plain[..]).unwrap()), &documents);
    for value in [SECRET, "987654000"] {
        assert_eq!(scenario.archive().files_with(value), Vec::<std::path::PathBuf>::new());
    }
    assert_same_documents(&scenario.find_archived("events", &[]), &documents);
    let listed = scenario.report(&["archive", "list"]).expect_success().json();
    assert_eq!(scenario.archive().root().join(listed["batches"][0]["path"].as_str().unwrap()), file);
    scenario.run(&["archive", "evidence"]).expect_success();
}

#[test]
fn a_missing_or_wrong_key_is_no_damage_and_stops_the_daemon() {
    let (mut scenario, _) = encrypted();
    scenario.insert("events", secrets(20..30, 50));
    scenario.age_key("other.key");
    let before = scenario.archive().files();
    for (keys, cause) in [("", "no key is given"), ("encryption = { identity_file = 'other.key' }", "other keys")] {
        scenario.set_archive_keys(keys);
        scenario.manage("events", "delete = true");
        for command in ["list", "verify", "find"] {
            scenario
                .run_on("events", &["archive", command])
                .expect_code(3)
                .expect_stderr(cause)
                .expect_nowhere("damage");
        }
        scenario.run_once().expect_code(3).expect_stderr(cause);
        assert_eq!((scenario.count("events"), scenario.archive().files()), (10, before.clone()));
        scenario.run(&["archive", "verify", "--identity", &scenario.file("archive.key")]).expect_success();
    }
}

#[test]
fn damage_anywhere_in_an_encrypted_file_is_damage() {
    let (scenario, _) = encrypted();
    for suffix in [".age", ".json"] {
        let file = scenario.archive_of("events").files_ending(suffix).pop().unwrap();
        let sound = fs::read(&file).unwrap();
        // In the key's stanza, in the middle, and at the end.
        for position in [50, sound.len() / 2, sound.len() - 5] {
            let mut bytes = sound.clone();
            bytes[position] = if bytes[position] == b'a' { b'b' } else { b'a' };
            fs::write(&file, bytes).unwrap();
            scenario.run(&["archive", "verify"]).expect_code(1).expect_nowhere("other keys");
        }
        fs::write(&file, sound).unwrap();
    }
}

#[test]
fn nothing_is_deleted_whose_file_does_not_decrypt_when_it_is_read_back() {
    let (mut scenario, proxy) = (Scenario::new(), Proxy::before(Service::Minio.port()));
    scenario.age_key("archive.key");
    scenario.use_store(Service::Minio, proxy.port, &Service::Minio.credentials());
    scenario.archive_settings = format!("{ENCRYPTED}\n{}", scenario.archive_settings);
    scenario.seed("events", secrets(0..20, 60));
    scenario.manage("events", "delete = true");
    let stored = scenario.stored(Some(Service::Minio));
    proxy.set(move |request| {
        if request.method == "GET" && request.path().ends_with(".age") {
            let path = stored.paths().into_iter().find(|path| path.ends_with(".age"))?;
            let mut bytes = stored.get(&path);
            *bytes.last_mut()? ^= 1;
            stored.put(&path, bytes);
        }
        None
    });
    scenario.run_once().expect_code(3).expect_stderr("does not decrypt");
    assert_eq!(scenario.count("events"), 20);
    proxy.heal();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn a_recovery_key_opens_everything_and_keys_can_be_rotated() {
    let mut scenario = Scenario::new();
    let [_, recovery, _] = ["archive.key", "recovery.key", "new.key"].map(|file| scenario.age_key(file));
    scenario
        .set_archive_keys(&format!("encryption = {{ identity_file = 'archive.key', recipients = ['{recovery}'] }}"));
    let mut documents = scenario.seed("events", secrets(0..5, 60));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    // As an editor on Windows saves it.
    let both = ["archive.key", "new.key"].map(|file| fs::read_to_string(scenario.file(file)).unwrap()).concat();
    fs::write(scenario.file("archive.key"), format!("\u{feff}{}", both.replace('\n', " \r\n"))).unwrap();
    documents.extend(scenario.seed("events", secrets(5..10, 50)));
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.find_archived("events", &[]), &documents);
    assert_same_documents(
        &scenario.find_archived("events", &["--identity", &scenario.file("recovery.key")]),
        &documents,
    );
    scenario
        .run(&["archive", "verify", "--identity", &scenario.file("new.key")])
        .expect_code(3)
        .expect_stderr("other keys");
}

#[test]
fn it_can_be_turned_on_for_an_archive_and_protect_encrypts_what_is_there() {
    let mut scenario = Scenario::new();
    let mut documents = scenario.seed("events", secrets(0..5, 60));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    scenario.hold("case", "events", &format!("{{email: '{SECRET}', _id: 987654001}}")).expect_success();
    scenario.age_key("archive.key");
    scenario.set_archive_keys(ENCRYPTED);
    scenario.manage("events", "delete = true");
    documents.extend(scenario.seed("events", secrets(5..10, 50)));
    scenario.run_once().expect_success();
    assert_eq!([".zst", ".age"].map(|suffix| scenario.archive().files_ending(suffix).len()), [1, 1]);
    assert_same_documents(&scenario.find_archived("events", &[]), &documents);

    let protect = ["archive", "protect", "--archive", "cold"];
    scenario.run(&protect).expect_success().expect_stdout("preview");
    assert_eq!(scenario.archive().files_ending(".zst").len(), 1);
    scenario.run(&[&protect[..], &["--yes"]].concat()).expect_success();
    assert!(scenario.archive().files_with(SECRET).is_empty() && scenario.archive().files_with("987654").is_empty());
    assert_eq!(scenario.report(&protect).expect_success().json()["unencrypted"], 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &documents);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn erase_and_prune_remove_encrypted_files() {
    let (scenario, documents) = encrypted();
    scenario.run_on("events", &["archive", "erase", "--where", "{_id: 987654000}", "--yes"]).expect_success();
    assert_eq!(scenario.archive().files_ending(".age").len(), 1);
    assert_same_documents(&scenario.find_archived("events", &[]), &documents[1..]);
    scenario.manage("events", "delete = true\narchive_retain = '40d'");
    scenario.approve();
    scenario.run(&["archive", "prune", "--yes"]).expect_success();
    assert!(scenario.archive().files_ending(".age").is_empty());
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn a_slip_with_keys_names_its_cause_and_shows_no_secret() {
    let mut scenario = Scenario::new();
    let public = scenario.age_key("archive.key");
    let secret = fs::read_to_string(scenario.file("archive.key")).unwrap().lines().last().unwrap().to_owned();
    fs::write(scenario.file("public.key"), public).unwrap();
    for (keys, cause) in [
        ("encryption = { identity_file = 'absent.key' }".to_owned(), "cannot read"),
        ("encryption = { identity_file = 'public.key' }".to_owned(), "AGE-SECRET-KEY-"),
        (format!("encryption = {{ identity_file = '{secret}' }}"), "not the value"),
        (
            format!("encryption = {{ identity_file = 'archive.key', recipients = ['{secret}'] }}"),
            "not an age public key",
        ),
        (format!("encryption = {{ identity = '{secret}' }}"), "identity_file"),
        (format!("encryption = '{secret}'"), "identity_file"),
        ("signing_key_file = 'archive.key'".to_owned(), "openssl genpkey"),
    ] {
        scenario.set_archive_keys(&keys);
        scenario.manage("events", "");
        scenario.run(&["check"]).expect_code(2).expect_stderr(cause).expect_nowhere(&secret);
    }
}

#[test]
fn protect_gives_a_recovery_key_that_came_later_to_the_older_files() {
    let (mut scenario, documents) = encrypted();
    let recovery = scenario.age_key("recovery.key");
    scenario
        .set_archive_keys(&format!("encryption = {{ identity_file = 'archive.key', recipients = ['{recovery}'] }}"));
    scenario.manage("events", "delete = true");
    let protect = || scenario.report(&["archive", "protect", "--archive", "cold", "--yes"]).expect_success().json();
    assert!(protect()["unencrypted"].as_u64() > Some(2));
    assert_eq!(protect()["unencrypted"], 0);
    let key = scenario.folder().join("recovery.key");
    scenario.run(&["archive", "verify", "--identity", key.to_str().unwrap()]).expect_success();
    assert_same_documents(&scenario.find_archived("events", &["--identity", key.to_str().unwrap()]), &documents);
}
