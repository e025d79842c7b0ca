//! `archive_retain` and `archive prune`.

use std::{fs, path::PathBuf};

use super::*;

fn archived(keys: &str) -> Scenario {
    let scenario = Scenario::new();
    scenario.seed("events", [owned(0..1, 500), owned(1..3, 420), owned(3..6, 100)].concat());
    scenario.manage("events", &format!("archive_retain = '365d'\n{keys}"));
    scenario.run_once().expect_success();
    scenario
}

fn prune(scenario: &Scenario) -> serde_json::Value {
    scenario.report(&["archive", "prune", "--yes"]).expect_success().json()["collections"][0].clone()
}

#[test]
fn it_previews_then_removes_only_expired_batches() {
    let scenario = archived("delete = true");
    let files = scenario.archive().files();
    scenario.run(&["archive", "prune"]).expect_success().expect_stdout("would remove 2 batches, 3 documents");
    assert_eq!(scenario.archive().files(), files);
    assert_eq!(prune(&scenario)["documents"], 3);
    assert_eq!(ids(&scenario.archive().documents()), [3, 4, 5]);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn a_held_batch_stays() {
    let scenario = archived("delete = true");
    hold(&scenario, ALPHA);
    assert_eq!(prune(&scenario)["kept"].as_array().unwrap().len(), 1);
    assert_eq!(ids(&scenario.archive().documents()), [0, 3, 4, 5]);
}

#[test]
fn a_hold_on_a_field_that_was_not_archived_keeps_every_batch() {
    let scenario = archived("delete = true\nfields = ['other']");
    hold(&scenario, ALPHA);
    assert_eq!(prune(&scenario)["batches"], 0);
}

#[test]
fn nothing_goes_while_paused_or_when_the_holds_are_lost() {
    let scenario = archived("delete = true");
    scenario.run(&["pause"]).expect_success();
    scenario.run(&["archive", "prune", "--yes"]).expect_code(3).expect_stderr("paused");
    scenario.control.drop().run().unwrap();
    scenario.run(&["archive", "prune", "--yes"]).expect_code(3).expect_stderr("holds are unknown");
    assert_eq!(scenario.archive().documents().len(), 6);
}

#[test]
fn a_pruned_range_is_exported_again_only_to_be_deleted() {
    let scenario = archived("");
    prune(&scenario);
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario.archive().documents()), [3, 4, 5]);
    scenario.manage("events", "archive_retain = '365d'\ndelete = true");
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), scenario.archive().documents().len()), (0, 6));
}

#[test]
fn pruning_never_uncovers_a_replaced_version() {
    let scenario = Scenario::new();
    let at = |text| bson::DateTime::parse_rfc3339_str(text).unwrap();
    let (early, late) = (at("2020-01-02T00:00:00Z"), at("2020-01-28T00:00:00Z"));
    scenario.seed("events", [doc! { "_id": 0, "at": early }, doc! { "_id": 1, "at": late }]);
    let between = (bson::DateTime::now().timestamp_millis() - early.timestamp_millis()) / 86_400_000 - 10;
    scenario.manage("events", &format!("archive_retain = '{between}d'"));
    scenario.run_once().expect_success();
    scenario.edit("events", 0, doc! { "edited": true });
    scenario.run_once().expect_success();
    assert_eq!(prune(&scenario)["kept"].as_array().unwrap().len(), 1);
    assert_same_documents(&scenario.find_archived("events", &[]), &scenario.documents("events"));
}

#[test]
fn an_array_of_dates_expires_by_its_latest() {
    let scenario = Scenario::new();
    let dated = |id: i32, first, last| doc! { "_id": id, "at": [days_ago(first), days_ago(last)] };
    scenario.seed("events", [dated(0, 500, 40), dated(1, 420, 400)]);
    scenario.manage("events", "archive_retain = '365d'\ndelete = true");
    scenario.run_once().expect_success();
    assert_eq!(prune(&scenario)["kept"].as_array().unwrap().len(), 1);
    assert_eq!(ids(&scenario.archive().documents()), [0]);
}

#[test]
fn a_bucket_that_reaches_out_of_a_pruned_range_is_still_exported() {
    let scenario = Scenario::new();
    let options = doc! { "timeField": "at", "metaField": "owner", "granularity": "hours" };
    scenario.execute(doc! { "create": "events", "timeseries": options });
    let measured = |id: i32, owner: &str, days| doc! { "_id": id, "owner": owner, "at": days_ago(days) };
    scenario.insert("events", [measured(0, "alpha", 105)]);
    scenario.manage("events", "archive_retain = '100d'");
    scenario.run_once().expect_success();
    assert_eq!(prune(&scenario)["documents"], 1);
    scenario.insert("events", [measured(1, "beta", 110), measured(2, "beta", 95)]);
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario.archive().documents()), [1, 2]);
}

/// Erases document 1, and leaves the earlier revision of its batch beside a damaged later one.
fn erase_and_damage(scenario: &Scenario) {
    let before: Vec<_> = scenario.archive().files().into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect();
    erase(scenario, r#"{"_id": 1}"#, &["--yes"]).expect_success();
    let is_new = |file: &PathBuf| before.iter().all(|(_, old)| old != file);
    Archive::damage(&scenario.archive().data_files().into_iter().find(is_new).unwrap());
    // As if the erase had been killed before it removed the earlier one.
    before.iter().filter(|(_, file)| !file.exists()).for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
}

#[test]
fn a_damaged_batch_takes_the_revision_that_an_erase_replaced_with_it() {
    let scenario = archived("delete = true");
    erase_and_damage(&scenario);
    prune(&scenario);
    assert_eq!(ids(&scenario.find_archived("events", &[])), [3, 4, 5]);
}

#[test]
fn an_earlier_revision_that_is_the_only_sound_copy_stays_for_its_latest_date() {
    let (scenario, old) = (Scenario::new(), days_ago(500));
    scenario.seed("events", [doc! { "_id": 0, "at": [old, days_ago(40)] }, doc! { "_id": 1, "at": old }]);
    scenario.manage("events", "archive_retain = '365d'\ndelete = true");
    scenario.run_once().expect_success();
    erase_and_damage(&scenario);
    let files = scenario.archive().data_files();
    assert_eq!(prune(&scenario)["kept"].as_array().unwrap().len(), 1);
    assert_eq!((files.len(), scenario.archive().data_files()), (2, files));
}

#[test]
fn a_batch_whose_dates_cannot_be_read_stays_unless_it_is_asked_for() {
    let scenario = Scenario::new();
    scenario.seed("events", [doc! { "_id": 0, "at": [days_ago(500), days_ago(40)] }]);
    scenario.manage("events", "archive_retain = '365d'\ndelete = true");
    scenario.run_once().expect_success();
    Archive::damage(&Archive::manifest_path(&scenario.archive().data_files()[0]));
    scenario.run(&["archive", "prune", "--yes"]).expect_success().expect_stdout("--include-damaged");
    assert_eq!(ids(&scenario.archive().documents()), [0]);
    scenario.run(&["archive", "prune", "--yes", "--include-damaged"]).expect_success();
    assert_eq!(scenario.archive().data_files().len(), 0);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn a_hold_on_a_renamed_collection_keeps_its_batches_among_its_successors() {
    let scenario = archived("delete = true");
    scenario.rename("events", "earlier");
    scenario.seed("events", owned(6..9, 600));
    scenario.run_once().expect_success();
    scenario.hold("case", "earlier", ALPHA).expect_success();
    assert_eq!(erase(&scenario, r#"{"_id": {"$in": [3, 6]}}"#, &["--yes"]).expect_code(3).json()["held"], 1);
    assert_eq!(prune(&scenario)["documents"], 4);
    assert_eq!(ids(&scenario.archive().documents()), [0, 3, 4, 5]);
}

#[test]
fn copies_with_placeholder_dates_stay_unless_the_policy_says_that_they_are_real() {
    let scenario = Scenario::new();
    let [year_one, year_1950, epoch] = [-62_135_596_800_000, -631_152_000_000, 0].map(DateTime::from_millis);
    let times: [Bson; 4] = [year_one.into(), epoch.into(), vec![year_1950, epoch].into(), days_ago(500).into()];
    scenario.seed("events", (0..).zip(times).map(|(id, at)| doc! { "_id": id, "at": at }));
    let real = "archive_retain = '365d'\nplaceholder_dates = 'real'";
    scenario.manage("events", real);
    scenario.run_once().expect_success();
    scenario.manage("events", "archive_retain = '365d'");
    assert_eq!(prune(&scenario)["kept"].as_array().unwrap().len(), 3);
    assert_eq!(ids(&scenario.archive().documents()), [0, 1, 2]);
    scenario.manage("events", real);
    assert_eq!(prune(&scenario)["documents"], 3);
}
