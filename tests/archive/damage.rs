//! Damaged files allow no deletion, are named by `verify`, and keep nobody from the rest of the archive.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

macro_rules! in_each_format {
    ($($test:ident),+ $(,)?) => {
        mod in_bson { $(#[test] fn $test() { super::$test(super::scenario_in("bson")) })+ }
        mod in_parquet { $(#[test] fn $test() { super::$test(super::scenario_in("parquet")) })+ }
    };
}

in_each_format!(
    damaged_batches_are_named_passed_over_and_exported_again,
    damaged_bookkeeping_is_named_and_hides_no_document,
    a_damaged_newer_version_lets_no_older_copy_allow_a_delete,
    bombs_are_refused_under_a_memory_cap,
);

fn scenario_in(format: &str) -> Scenario {
    let mut scenario = Scenario::new();
    scenario.archive_settings += &format!("\nformat = '{format}'");
    scenario
}

pub fn date(day: &str) -> DateTime {
    DateTime::parse_rfc3339_str(format!("{day}T00:00:00Z")).unwrap()
}

/// One document in each of these months since 2010, and so one batch for each.
pub fn monthly(months: std::ops::Range<usize>, payload: usize) -> Vec<Document> {
    let at = |month: usize| date(&format!("{}-{:02}-15", 2010 + month / 12, 1 + month % 12));
    months.map(|month| doc! { "_id": month as i32, "at": at(month), "payload": noise(payload) }).collect()
}

/// The data files of either format, by month and then by age.
pub fn data_files(scenario: &Scenario, collection: &str) -> Vec<PathBuf> {
    let mut files = scenario.archive_of(collection).files();
    files.retain(|file| file.extension().is_some_and(|end| end == "zst" || end == "parquet"));
    files
}

fn manifest(data_file: &Path) -> PathBuf {
    Archive::manifest_path(data_file)
}

pub fn batch_id(data_file: &Path) -> &str {
    data_file.file_name().unwrap().to_str().unwrap().split('_').next().unwrap()
}

fn problems(verified: Output) -> Vec<String> {
    let line = |problem: &Value| ["path", "problem"].map(|key| problem[key].as_str().unwrap()).join(": ");
    verified.expect_code(1).json()["problems"].as_array().unwrap().iter().map(line).collect()
}

#[track_caller]
fn find(scenario: &Scenario, collection: &str, code: i32) -> Vec<RawDocumentBuf> {
    let output = scenario.run_on(collection, &["archive", "find", "--output", "bson"]);
    split_documents(&output.expect_code(code).stdout_bytes)
}

#[track_caller]
fn restore(scenario: &Scenario, collection: &str, code: i32) -> Vec<RawDocumentBuf> {
    let back = format!("back_{collection}");
    scenario.run_on(collection, &["archive", "restore", "--into", &scenario.namespace(&back)]).expect_code(code);
    scenario.documents(&back)
}

fn resize(file: &Path, size: u64) {
    File::options().write(true).open(file).unwrap().set_len(size).unwrap();
}

fn remove(file: &Path) {
    fs::remove_file(file).unwrap();
}

fn swap(first: &Path, second: &Path) {
    let bytes = fs::read(first).unwrap();
    fs::copy(second, first).unwrap();
    fs::write(second, bytes).unwrap();
}

/// Flips one bit of the first digit of a field's value, which leaves sound JSON.
fn flip_digit(file: &Path, field: &str) {
    let (text, key) = (fs::read_to_string(file).unwrap(), format!("\"{field}\": "));
    let position = text.find(&key).unwrap() + key.len();
    let mut bytes = text.into_bytes();
    bytes[position] ^= 2;
    fs::write(file, bytes).unwrap();
}

/// Sets fields of a manifest or the like, and gives it the checksum that goes with them.
pub fn reseal(file: &Path, changes: Value) {
    let mut fields: serde_json::Map<String, Value> = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    fields.shift_remove("checksum");
    fields.extend(changes.as_object().unwrap().clone());
    let mut sealed = Value::Object(fields);
    sealed["checksum"] = hex::encode(Sha256::digest(sealed.to_string())).into();
    fs::write(file, sealed.to_string()).unwrap();
}

type Harm = fn(&Path);

/// What can happen to any one file.
const HARMS: [Harm; 4] =
    [Archive::damage, |file| resize(file, fs::metadata(file).unwrap().len() / 2), |file| resize(file, 0), remove];

pub fn lose_batch(data_file: &Path) {
    remove(data_file);
    remove(&manifest(data_file));
}

fn damaged_batches_are_named_passed_over_and_exported_again(scenario: Scenario) {
    let documents = monthly(0..24, 100);
    let seeded: Vec<_> = documents.iter().map(raw).collect();
    scenario.seed("events", documents);
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let files = data_files(&scenario, "events");
    assert_eq!(files.len(), seeded.len());

    lose_batch(&files[1]);
    for (index, harm) in HARMS.iter().enumerate() {
        harm(&files[2 + index]);
        harm(&manifest(&files[7 + index]));
    }
    flip_digit(&manifest(&files[11]), "count");
    flip_digit(&manifest(&files[12]), "format_version");
    swap(&files[14], &files[15]);
    swap(&manifest(&files[16]), &manifest(&files[17]));
    swap(&files[18], &manifest(&files[18]));
    swap(&files[20], &files[21]);
    swap(&manifest(&files[20]), &manifest(&files[21]));
    lose_batch(&files[23]);
    let (sound, with_sound_manifest) = ([0, 6, 13, 19, 22], [0, 2, 3, 4, 5, 6, 13, 14, 15, 19, 22]);

    let named = problems(scenario.report(&["archive", "verify"]));
    for (index, file) in files.iter().enumerate() {
        let mentions = named.iter().filter(|problem| problem.contains(batch_id(file))).count();
        assert_eq!(mentions, usize::from(!sound.contains(&index)), "batch {index} in {named:#?}");
    }
    let list = scenario.report(&["archive", "list"]).expect_code(3).json();
    let listed: Vec<_> = list["batches"].as_array().unwrap().iter().map(|row| row["batch"].as_str().unwrap()).collect();
    assert_eq!(listed, with_sound_manifest.map(|index| batch_id(&files[index])));
    assert!(list["problems"].to_string().contains(batch_id(&files[10])), "{list}");
    let rest = sound.map(|index| seeded[index].clone());
    assert_same_documents(&find(&scenario, "events", 3), &rest);
    assert_same_documents(&restore(&scenario, "events", 3), &rest);
    // A range that holds nothing but a batch without its manifest is not an empty one.
    let into = scenario.namespace("november");
    let november = ["archive", "restore", "--into", &into, "--from", "2010-11-01", "--to", "2010-12-01"];
    scenario.run_on("events", &november).expect_code(3).expect_stderr(batch_id(&files[10]));

    scenario.manage("events", "delete = true");
    let cycle = scenario.report(&["run", "--once"]).expect_success().json();
    assert_eq!(cycle["collections"][0]["archived"], seeded.len() - sound.len());
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&find(&scenario, "events", 3), &seeded);
    // Nothing that was deleted depends on a damaged file.
    let harmed = files.iter().enumerate().filter(|(index, _)| !sound.contains(index));
    for file in harmed.flat_map(|(_, file)| [file.clone(), manifest(file)]).filter(|file| file.exists()) {
        remove(&file);
    }
    scenario.run_on("events", &["archive", "write-off", "--yes", "--reason", "exported again"]).expect_success();
    assert_same_documents(&find(&scenario, "events", 0), &seeded);
}

fn damaged_bookkeeping_is_named_and_hides_no_document(scenario: Scenario) {
    let [owners, heads] = ["owner", "head"].map(|file| [0, 1, 2, 3, 4, 5].map(|number| format!("log_{file}{number}")));
    let all = || owners.iter().chain(&heads);
    let documents = monthly(0..3, 10);
    let seeded: Vec<_> = documents.iter().map(raw).collect();
    for name in all() {
        scenario.seed(name, documents[..2].to_vec());
    }
    scenario.manage("log_*", "delete = true");
    scenario.run_once().expect_success();
    for (names, file) in [(&owners, "_owner"), (&heads, "_head")] {
        let files = names.each_ref().map(|name| scenario.archive_of(name).root().join(file));
        HARMS.iter().zip(&files).for_each(|(harm, file)| harm(file));
        swap(&files[4], &files[5]);
    }
    let named = || -> BTreeSet<String> {
        let found = problems(scenario.report(&["archive", "verify"]));
        found.iter().map(|problem| problem.split(':').next().unwrap().to_owned()).collect()
    };
    let paths = |names: &[String], file: &str| -> BTreeSet<String> {
        names.iter().map(|name| format!("{}/{name}/{file}", scenario.database.name())).collect()
    };
    assert_eq!(named(), &paths(&owners, "_owner") | &paths(&heads, "_head"));
    let list = scenario.report(&["archive", "list"]).expect_success().json();
    assert_eq!(list["batches"].as_array().unwrap().len(), 2 * all().count());
    for name in all() {
        assert_same_documents(&find(&scenario, name, 0), &seeded[..2]);
        assert_same_documents(&restore(&scenario, name, 0), &seeded[..2]);
        scenario.insert(name, documents[2..].to_vec());
    }

    // Without its owner a folder may be anyone's. A head is only written again.
    scenario.run_once().expect_code(3);
    assert_eq!(owners.each_ref().map(|name| scenario.count(name)), [1; 6]);
    assert_eq!(heads.each_ref().map(|name| scenario.count(name)), [0; 6]);
    assert_eq!(named(), paths(&owners, "_owner"));

    let owner_files = owners.iter().map(|name| scenario.archive_of(name).root().join("_owner"));
    owner_files.filter(|file| file.exists()).for_each(|file| remove(&file));
    scenario.run(&["approve", "--yes"]).expect_success();
    scenario.run_once().expect_success();
    assert!(all().all(|name| scenario.count(name) == 0));
    assert_eq!(scenario.report(&["archive", "verify"]).expect_success().json()["documents"], 3 * all().count());

    // The batch that a lost head named is still missed when it goes.
    heads.iter().for_each(|name| lose_batch(&data_files(&scenario, name)[1]));
    assert_eq!(named().len(), heads.len());
}

/// Documents go from A to B and back. Were they deleted against the first copy, mending the archive would bring B back.
fn a_damaged_newer_version_lets_no_older_copy_allow_a_delete(scenario: Scenario) {
    let documents = monthly(0..2 * HARMS.len(), 10);
    let seeded = scenario.seed("events", documents);
    let update = |change: Document| scenario.collection("events").update_many(doc! {}, change).run().unwrap();
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    update(doc! { "$set": { "edited": true } });
    scenario.run_once().expect_success();
    update(doc! { "$unset": { "edited": true } });

    let newer: Vec<PathBuf> = data_files(&scenario, "events").into_iter().skip(1).step_by(2).collect();
    assert_eq!(newer.len(), seeded.len());
    let mut backups = Vec::new();
    for (harm, pair) in HARMS.iter().zip(newer.chunks(2)) {
        for file in [pair[0].clone(), manifest(&pair[1])] {
            backups.push((file.clone(), fs::read(&file).unwrap()));
            harm(&file);
        }
    }
    // The older versions are the best there is, but do not pass for the newest.
    assert_same_documents(&find(&scenario, "events", 3), &seeded);
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    backups.into_iter().for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
    assert_same_documents(&find(&scenario, "events", 0), &seeded);
}

/// Replaces the file's last zstd frame, which holds the documents, with one as long that expands 32,768 times.
fn plant_bomb(data_file: &Path) {
    const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    // Read as lengths, these bytes start a document of 1 GB.
    const FILL: u8 = 0x3f;
    let mut file = fs::read(data_file).unwrap();
    let start = file.windows(4).rposition(|bytes| bytes == MAGIC).unwrap();
    let length = zstd::zstd_safe::find_frame_compressed_size(&file[start..]).unwrap();
    let (runs, padding) = ((length - 9) / 4, (length - 9) % 4);
    assert!(runs << 17 > 1 << 30);
    // A header with no size and a window of 128 KiB, runs of that length, and a last block that is not compressed.
    let mut bomb =
        [&MAGIC[..], &[0, 0x38], &[0x02, 0, 0x10, FILL].repeat(runs), &[(padding << 3 | 1) as u8, 0, 0]].concat();
    bomb.resize(length, FILL);
    file[start..start + length].copy_from_slice(&bomb);
    fs::write(data_file, file).unwrap();
}

/// Makes the manifest vouch for whatever the data file holds now.
fn vouch_for(data_file: &Path, changes: Value) {
    let bytes = fs::read(data_file).unwrap();
    reseal(&manifest(data_file), json!({ "size": bytes.len(), "sha256": hex::encode(Sha256::digest(&bytes)) }));
    reseal(&manifest(data_file), changes);
}

/// With 192 MiB of memory and 10 seconds of CPU time, which a loaded machine does not use up as it does the clock's.
fn run_capped(scenario: &Scenario, arguments: &[&str]) -> Output {
    let program = scenario.command(arguments);
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"ulimit -d 196608 && ulimit -t 10 && exec "$0" "$@""#]);
    // Each thread's stack counts as memory.
    shell.arg(program.get_program()).args(program.get_args()).env_clear().env("TOKIO_WORKER_THREADS", "2");
    Process::run(&mut shell)
}

fn bombs_are_refused_under_a_memory_cap(scenario: Scenario) {
    const HUGE: u64 = 1 << 30;
    fn vouched_bomb(file: &Path, changes: Value) {
        plant_bomb(file);
        vouch_for(file, changes);
    }
    let bombs: [(Harm, &str); 9] = [
        (|file| resize(&manifest(file), HUGE), "more than the 25165824"),
        (
            |file| fs::write(manifest(file), format!(r#"{{"a":[{}0]}}"#, "0,".repeat(4 << 20))).unwrap(),
            "limit of 500000",
        ),
        (|file| resize(file, HUGE), "has 1073741824 bytes"),
        (
            |file| {
                resize(file, HUGE);
                reseal(&manifest(file), json!({ "size": HUGE }));
            },
            "limit of 536870912",
        ),
        (plant_bomb, "SHA-256"),
        (|file| vouched_bomb(file, json!({})), "does not decompress"),
        (|file| vouched_bomb(file, json!({ "raw_size": 256 << 20 })), "does not decompress"),
        (|file| vouched_bomb(file, json!({ "raw_size": 2 * HUGE })), "limit of 268435456"),
        (
            |file| {
                let empty_documents = [5_u8, 0, 0, 0, 0].repeat(4_000_000);
                fs::write(file, zstd::bulk::compress(&empty_documents, 1).unwrap()).unwrap();
                vouch_for(file, json!({ "count": 4_000_000, "raw_size": empty_documents.len() }));
            },
            "limit of 100000",
        ),
    ];
    let documents = monthly(0..bombs.len() + 1, 50_000);
    let seeded: Vec<_> = documents.iter().map(raw).collect();
    scenario.seed("events", documents);
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let files = data_files(&scenario, "events");
    bombs.iter().zip(&files).for_each(|((plant, _), file)| plant(file));

    let named = problems(run_capped(&scenario, &["archive", "verify", "--format", "json"]));
    assert_eq!(named.len(), bombs.len(), "{named:#?}");
    for ((_, cause), file) in bombs.iter().zip(&files) {
        let is_named = named.iter().any(|problem| problem.contains(batch_id(file)) && problem.contains(cause));
        assert!(is_named, "no {cause:?} in {named:#?}");
    }
    run_capped(&scenario, &["archive", "list"]).expect_code(3).expect_stdout("5 batches");
    let find = ["archive", "find", "--collection", &scenario.namespace("events"), "--output", "bson"];
    let found = || split_documents(&run_capped(&scenario, &find).expect_code(3).stdout_bytes);
    assert_same_documents(&found(), &seeded[bombs.len()..]);

    // The clearing of an abandoned upload looks for its manifest.
    let abandoned = "0000000000001-000000_0_1262304000000_1262304000001";
    fs::write(scenario.archive_of("events").root().join("_pending").join(abandoned), "").unwrap();
    File::create(files[0].with_file_name(format!("_{abandoned}.json"))).unwrap().set_len(HUGE).unwrap();
    scenario.manage("events", "delete = true");
    run_capped(&scenario, &["run", "--once"]).expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&found(), &seeded);
}

#[test]
fn a_search_by_time_is_not_misled_about_a_bucket_that_starts_before_it() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "log_a", "timeseries": { "timeField": "at", "granularity": "hours" } });
    scenario
        .insert("log_a", [doc! { "_id": 1, "at": date("2020-01-30") }, doc! { "_id": 2, "at": date("2020-02-02") }]);
    scenario.seed("log_b", monthly(0..1, 10));
    scenario.manage("log_*", "");
    scenario.run_once().expect_success();
    let february = || scenario.run_on("log_a", &["archive", "find", "--from", "2020-02-01"]);

    // The other owner says that no batch reaches past its month.
    let [ours, other] = ["log_a", "log_b"].map(|name| scenario.archive_of(name).root().join("_owner"));
    swap(&ours, &other);
    assert_eq!(february().expect_success().stdout.lines().count(), 1);
    swap(&ours, &other);

    // Earlier servers cannot delete one measurement.
    if mongodb_at_least(7, 0) {
        scenario.collection("log_a").delete_many(doc! { "_id": 2 }).run().unwrap();
        scenario.run_once().expect_success();
        assert_eq!(february().expect_success().stdout, "");
        let newer = data_files(&scenario, "log_a").remove(1);
        for (harm, file) in [(Archive::damage as Harm, newer.clone()), (remove as Harm, manifest(&newer))] {
            harm(&file);
            february().expect_code(3).expect_stderr(batch_id(&newer));
        }
    }
}

#[test]
fn an_erase_keeps_an_earlier_revision_while_the_later_one_is_damaged() {
    let scenario = Scenario::new();
    scenario.seed("events", [1, 2].map(|id| doc! { "_id": id, "at": date("2020-01-02") }));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let erase = || scenario.run_on("events", &["archive", "erase", "--where", r#"{"_id": 1}"#, "--yes"]);
    let earlier = data_files(&scenario, "events").remove(0);
    let backups = [manifest(&earlier), earlier.clone()].map(|file| (fs::read(&file).unwrap(), file));
    erase().expect_success();
    let later = data_files(&scenario, "events").remove(0);

    // As if the erase had been killed before it removed the earlier one.
    backups.into_iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
    Archive::damage(&later);
    erase().expect_code(3);
    lose_batch(&later);
    erase().expect_success();
    assert_eq!(find(&scenario, "events", 0).len(), 1);

    let root = scenario.archive_of("events").root().to_owned();
    let receipts = Archive::at(root.join("_removals")).files();
    receipts.iter().for_each(|receipt| Archive::damage(receipt));
    fs::write(root.join("_erasing"), "").unwrap();
    assert_eq!(problems(scenario.report(&["archive", "verify"])).len(), receipts.len() + 1);
}

#[test]
fn batches_that_a_kill_left_ahead_of_the_head_are_still_missed() {
    // The next pass either has a batch to add, or only deletes.
    for months in [3, 4] {
        let (scenario, documents) = (Scenario::new(), monthly(0..months, 10));
        scenario.seed("events", documents[..1].to_vec());
        scenario.manage("events", "");
        scenario.run_once().expect_success();
        let head = scenario.archive_of("events").root().join("_head");
        let behind = fs::read(&head).unwrap();
        scenario.insert("events", documents[1..3].to_vec());
        scenario.run_once().expect_success();
        fs::write(head, behind).unwrap();

        documents[3..].iter().for_each(|document| scenario.insert("events", [document.clone()]));
        scenario.manage("events", "delete = true");
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("events"), 0);
        let lost = data_files(&scenario, "events").remove(2);
        lose_batch(&lost);
        assert!(problems(scenario.report(&["archive", "verify"]))[0].contains(batch_id(&lost)));
    }
}

#[test]
fn a_forged_batch_that_is_nested_too_deeply_is_damage() {
    const LEVELS: u32 = 200_000;
    let scenario = Scenario::new();
    let seeded = scenario.seed("events", monthly(0..3, 10));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let files = data_files(&scenario, "events");
    // Each level is a length, the type of a document, an empty name, the next level and an end.
    let starts = (1..=LEVELS).rev().flat_map(|inside| (5 + 7 * inside).to_le_bytes().into_iter().chain([3, 0]));
    let ends = [5, 0, 0, 0, 0].into_iter().chain((0..LEVELS).map(|_| 0));
    let deep = RawDocumentBuf::from_bytes(starts.chain(ends).collect::<Vec<u8>>()).unwrap();
    let code = bson::RawJavaScriptCodeWithScope { code: String::new(), scope: deep.clone() };
    for (file, forged) in files.iter().zip([rawdoc! { "_id": deep }, rawdoc! { "_id": 1, "code": code }]) {
        fs::write(file, zstd::bulk::compress(forged.as_bytes(), 1).unwrap()).unwrap();
        vouch_for(file, json!({ "raw_size": forged.as_bytes().len() }));
    }

    let named = problems(scenario.report(&["archive", "verify"]));
    assert!(named.len() == 2 && named.iter().all(|problem| problem.contains("nested deeper")), "{named:#?}");
    let output = scenario.run_on("events", &["archive", "find"]).expect_code(3).expect_stderr("nested deeper");
    assert_same_documents(&parse_json_lines(&output.stdout), &seeded[2..]);
    let into = scenario.namespace("back");
    scenario.run_on("events", &["archive", "restore", "--into", &into, "--dry-run"]).expect_code(3);
    assert_same_documents(&restore(&scenario, "events", 3), &seeded[2..]);
    scenario.run_on("events", &["archive", "erase", "--where", "{_id: {$gt: 6}}", "--yes"]).expect_code(3);
}

/// Puts a socket in its place, which even root cannot open.
fn make_unreadable(scenario: &Scenario, file: &Path) {
    let socket = scenario.folder().join("s");
    UnixListener::bind(&socket).unwrap();
    fs::rename(socket, file).unwrap();
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_allows_no_removal() {
    let scenario = Scenario::new();
    let seeded = scenario.seed("events", monthly(0..5, 10));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let files = data_files(&scenario, "events");
    make_unreadable(&scenario, &files[0]);
    make_unreadable(&scenario, &manifest(&files[4]));
    for file in [files[2].clone(), manifest(&files[3])] {
        remove(&file);
        fs::create_dir(file).unwrap();
    }

    let named = problems(scenario.report(&["archive", "verify"]));
    assert_eq!(named.len(), 4, "{named:#?}");
    for (index, cause) in [(0, "cannot be read"), (2, "is missing"), (3, "is missing"), (4, "cannot be read")] {
        assert!(named.iter().any(|line| line.contains(batch_id(&files[index])) && line.contains(cause)), "{named:#?}");
    }
    assert_same_documents(&find(&scenario, "events", 3), &seeded[1..2]);
    assert_same_documents(&restore(&scenario, "events", 3), &seeded[1..2]);

    scenario.manage("events", "delete = true\narchive_retain = '365d'");
    scenario.run_once().expect_code(3).expect_stderr("cannot be used");
    scenario.run(&["archive", "prune", "--yes"]).expect_code(3).expect_stderr("cannot be used");
    assert!(scenario.count("events") == 5 && files.iter().all(|file| file.exists()));

    // With nothing else to be read either, it is the store that fails.
    make_unreadable(&scenario, &scenario.archive_of("events").root().join("_owner"));
    scenario.run(&["archive", "verify"]).expect_code(3).expect_stderr("cannot be used");
}

#[test]
fn the_daemons_round_over_old_batches_goes_past_a_file_that_cannot_be_read() {
    let scenario = Scenario::new();
    scenario.seed("events", monthly(0..3, 10));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let files = data_files(&scenario, "events");
    make_unreadable(&scenario, &files[0]);
    Archive::damage(&files[2]);
    let (before, daemon) = (data_files(&scenario, "events").len(), scenario.start_daemon());
    daemon.wait_for_metric("retentiond_damaged_batches", &scenario.labels("events"), 2.0);
    wait_until("the damaged batch is exported again", || data_files(&scenario, "events").len() > before);
}

#[test]
fn damage_in_a_bucket_is_named_and_an_outage_is_not() {
    let (mut scenario, proxy) = (Scenario::new(), Proxy::before(Service::Minio.port()));
    let seeded = scenario.seed("events", monthly(0..4, 100));
    scenario.use_store(Service::Minio, proxy.port, &Service::Minio.credentials());
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let stored = scenario.stored(Some(Service::Minio));
    let files: Vec<String> = stored.paths().into_iter().filter(|path| path.ends_with(".zst")).collect();
    stored.put(&files[0], stored.get(&files[0]).into_iter().rev().collect());
    stored.put(manifest(Path::new(&files[1])).to_str().unwrap(), Vec::new());
    let refuse = |part: &str, status| {
        let part = part.to_owned();
        proxy.set(move |request| request.path().contains(&part).then(|| Fault::Answer(error_reply(status, "No"))));
    };

    refuse(&files[2], 403);
    let named = problems(scenario.report(&["archive", "verify"]));
    assert_eq!(named.len(), 3, "{named:#?}");
    assert!(named.iter().zip(&files).all(|(line, file)| line.contains(batch_id(Path::new(file)))), "{named:#?}");
    assert_same_documents(&find(&scenario, "events", 3), &seeded[3..]);
    for (part, status) in [("/events/", 403), (files[2].as_str(), 400)] {
        refuse(part, status);
        scenario.run(&["archive", "verify"]).expect_code(3).expect_stderr("cannot be used");
    }

    proxy.heal();
    scenario.manage("events", "delete = true");
    let cycle = scenario.report(&["run", "--once"]).expect_success().json();
    assert_eq!(cycle["collections"][0]["archived"], 2);
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&find(&scenario, "events", 3), &seeded);
}
