//! `archive copy`, as a move and as a mirror.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const COPY: [&str; 6] = ["archive", "copy", "--archive", "cold", "--into", "warm"];

struct Mirrored {
    scenario: Scenario,
    warm: Archive,
    table: String,
    documents: Vec<RawDocumentBuf>,
}

impl Mirrored {
    /// Three batches, and a copy of them.
    fn new() -> Self {
        let scenario = Scenario::new();
        let months = [aged_documents(0..5, 260), aged_documents(5..10, 160), aged_documents(10..15, 60)];
        let (documents, (warm, table)) = (scenario.seed("events", months.concat()), scenario.second_archive(""));
        let mirrored = Self { scenario, warm, table, documents };
        mirrored.manage("");
        mirrored.scenario.run_once().expect_success();
        assert_eq!(mirrored.copy(0)["batches"], 3);
        mirrored
    }

    fn manage(&self, keys: &str) {
        let policy = self.scenario.managed_policy("events", &format!("delete = true\n{keys}"));
        self.scenario.write_policies(&(self.table.clone() + &policy));
    }

    #[track_caller]
    fn copy(&self, code: i32) -> Value {
        self.scenario.report(&COPY).expect_code(code).json()
    }

    /// The copy is out of reach meanwhile.
    fn without_the_copy(&self, keys: &str, work: impl FnOnce(&Scenario)) {
        self.scenario.manage("events", &format!("delete = true\n{keys}"));
        work(&self.scenario);
        self.manage(keys);
    }

    #[track_caller]
    fn assert_copy_has(&self, documents: &[RawDocumentBuf]) {
        assert_same_documents(&self.warm.documents(), documents);
        assert_eq!(self.warm.files_ending(".zst"), self.warm.data_files());
        self.scenario.run(&["archive", "verify", "--archive", "warm"]).expect_success();
    }
}

#[test]
fn it_copies_only_what_is_new_and_nothing_is_counted_twice() {
    let mut mirrored = Mirrored::new();
    let times = |archive: &Archive| {
        archive.files().iter().map(|file| file.metadata().unwrap().modified().unwrap()).collect::<Vec<_>>()
    };
    let before = times(&mirrored.warm);
    assert_eq!((&mirrored.copy(0)["batches"], times(&mirrored.warm)), (&json!(0), before));
    mirrored.documents.extend(mirrored.scenario.seed("events", aged_documents(15..20, 50)));
    mirrored.scenario.run_once().expect_success();
    let report = mirrored.copy(0);
    assert_eq!((&report["batches"], &report["already_present"]), (&json!(1), &json!(3)));
    mirrored.assert_copy_has(&mirrored.documents);
    assert_same_documents(&mirrored.scenario.find_archived("events", &[]), &mirrored.documents);
    let evidence = mirrored.scenario.report(&["archive", "evidence"]).expect_success().json();
    assert_eq!(evidence["collections"][0]["archived"], 20);
}

#[test]
fn an_erase_and_a_prune_reach_a_copy_in_the_policy_file_by_themselves() {
    let mirrored = Mirrored::new();
    let scenario = &mirrored.scenario;
    scenario.run_on("events", &["archive", "erase", "--where", "{_id: 14}", "--yes"]).expect_success();
    mirrored.assert_copy_has(&mirrored.documents[..14]);
    mirrored.manage("archive_retain = '200d'");
    scenario.approve();
    scenario.run(&["archive", "prune", "--yes"]).expect_success();
    mirrored.assert_copy_has(&mirrored.documents[5..14]);
    assert_eq!(mirrored.copy(0)["batches"], 0);
    scenario.run(&["archive", "evidence"]).expect_success();
}

#[test]
fn they_reach_any_other_with_the_next_copy_and_the_erase_is_unfinished_until_then() {
    let mirrored = Mirrored::new();
    let erase = ["archive", "erase", "--where", "{_id: 14}", "--yes"];
    mirrored.without_the_copy("archive_retain = '200d'", |scenario| {
        scenario.run_on("events", &erase).expect_code(3).expect_stdout("not in the policy file");
        scenario.approve();
        scenario.run(&["archive", "prune", "--yes"]);
    });
    let report = mirrored.copy(0);
    assert_eq!((&report["removed"], &report["rewritten"]), (&json!(1), &json!(1)));
    mirrored.assert_copy_has(&mirrored.documents[5..14]);
    mirrored.scenario.run_on("events", &erase).expect_success();
}

#[test]
fn a_hold_that_came_after_a_prune_keeps_the_copy() {
    let mirrored = Mirrored::new();
    mirrored.without_the_copy("archive_retain = '200d'", |scenario| {
        scenario.approve();
        scenario.run(&["archive", "prune", "--yes"]);
    });
    mirrored.scenario.hold("case", "events", "{_id: 2}").expect_success();
    assert!(mirrored.copy(3)["problems"][0]["problem"].as_str().unwrap().contains("case"));
    assert_same_documents(&mirrored.warm.documents(), &mirrored.documents);
    mirrored.scenario.release_hold("case").expect_success();
    mirrored.copy(0);
    mirrored.assert_copy_has(&mirrored.documents[5..]);
}

#[test]
fn what_the_source_has_lost_stays_in_the_copy_and_can_be_copied_back() {
    let mirrored = Mirrored::new();
    let [first, second, _] = mirrored.scenario.archive().data_files().try_into().unwrap();
    [&first, &Archive::manifest_path(&first), &second].iter().for_each(|file| fs::remove_file(file).unwrap());
    mirrored.copy(3);
    mirrored.assert_copy_has(&mirrored.documents);
    mirrored.scenario.run(&["archive", "copy", "--archive", "warm", "--into", "cold"]).expect_success();
    assert_same_documents(&mirrored.scenario.archive().documents(), &mirrored.documents);
    mirrored.scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn a_file_that_was_cut_short_is_copied_again_but_never_over_a_sound_one() {
    let mirrored = Mirrored::new();
    let cut = |file, bytes| fs::File::options().write(true).open(file).unwrap().set_len(bytes).unwrap();
    cut(mirrored.warm.data_files().remove(0), 0);
    cut(mirrored.warm.data_files().remove(1), 20);
    assert_eq!(mirrored.copy(0)["batches"], 2);
    cut(mirrored.scenario.archive().data_files().remove(2), 20);
    assert_eq!(mirrored.copy(0)["batches"], 0);
    mirrored.assert_copy_has(&mirrored.documents);
}

#[test]
fn a_held_document_that_only_the_copy_has_is_not_taken_for_damage() {
    let mirrored = Mirrored::new();
    let scenario = &mirrored.scenario;
    scenario
        .run_on("events", &["archive", "erase", "--archive", "cold", "--where", "{_id: 0}", "--yes"])
        .expect_code(3);
    scenario.hold("case", "events", "{_id: 0}").expect_success();
    scenario.run_on("events", &["archive", "erase", "--where", "{_id: 1}", "--yes"]).expect_success();
    assert_eq!(scenario.report(&COPY).json()["batches"], 0);
    assert!(mirrored.warm.documents().contains(&mirrored.documents[0]));
}

#[test]
fn a_damaged_batch_is_not_copied_and_what_was_erased_from_the_copy_is_not_put_back() {
    let mirrored = Mirrored::new();
    let scenario = &mirrored.scenario;
    let erase = ["archive", "erase", "--archive", "warm", "--where", "{_id: {$lte: 5}}", "--yes"];
    scenario.run_on("events", &erase).expect_code(3);
    scenario.seed("events", aged_documents(15..20, 31));
    scenario.run_once().expect_success();
    let copied: Vec<_> = mirrored.warm.data_files().iter().map(|file| file.file_name().unwrap().to_owned()).collect();
    let is_new = |file: &&std::path::PathBuf| Archive::read(file)[0].get_i32("_id").unwrap() == 15;
    Archive::damage(scenario.archive().data_files().iter().find(is_new).unwrap());
    mirrored.copy(3);
    assert_eq!(mirrored.warm.data_files().len(), copied.len());
    assert_same_documents(&mirrored.warm.documents(), &mirrored.documents[6..]);
}

#[test]
fn the_policy_can_point_at_a_current_copy_with_nothing_exported_again() {
    let scenario = Scenario::new();
    let (warm, table) = scenario.second_archive("");
    let export_to = |archive| {
        scenario
            .write_policies(&(table.clone() + &scenario.managed_policy("events", &format!("archive = '{archive}'"))));
        scenario.run_once()
    };
    let mut documents = scenario.seed("events", aged_documents(0..5, 160));
    export_to("cold").expect_success();
    scenario.run(&COPY).expect_success();
    documents = [documents, aged_documents(5..10, 60).iter().map(raw).collect()].concat();
    scenario.insert("events", documents[5..].iter().map(|one| Document::try_from(one.as_ref()).unwrap()));
    scenario.control.collection::<Document>("progress").drop().run().unwrap();
    export_to("cold").expect_success();

    export_to("warm").expect_code(3).expect_stderr("archive copy");
    scenario.run(&COPY).expect_success();
    export_to("warm").expect_success();
    assert_eq!(warm.data_files().len(), 2);

    fs::remove_dir_all(scenario.archive().root()).unwrap();
    let policy = scenario.managed_policy("events", "archive = 'warm'\ndelete = true");
    scenario.write_policies(&(table + &policy));
    let text = fs::read_to_string(scenario.config_path()).unwrap();
    fs::write(scenario.config_path(), text.replace(&format!("[archives.cold]\n{}", scenario.archive_settings), ""))
        .unwrap();
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), warm.data_files().len()), (0, 2));
    assert_same_documents(&scenario.find_archived("events", &[]), &documents);
    scenario.run(&["archive", "evidence"]).expect_success();
    scenario.run_on("events", &["archive", "erase", "--where", "{_id: 1}", "--yes"]).expect_success();
}

#[test]
fn a_copy_into_a_bucket_goes_on_after_each_request_that_fails() {
    let (mut scenario, proxy) = (Scenario::new(), Proxy::before(Service::Minio.port()));
    let documents = scenario.seed("events", [aged_documents(0..5, 160), aged_documents(5..10, 60)].concat());
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    scenario.age_key("archive.key");
    let folder = format!("[archives.disk]\n{}\n", scenario.archive_settings);
    scenario.use_store(Service::Minio, proxy.port, &Service::Minio.credentials());
    scenario.archive_settings =
        format!("encryption = {{ identity_file = 'archive.key' }}\n{}", scenario.archive_settings);
    scenario.write_policies(&folder);
    let copy = ["archive", "copy", "--archive", "disk", "--into", "cold"];
    for suffix in ["_owner", ".age", ".json", "_state", "_head"] {
        proxy.set(move |request| request.writes(suffix).then(|| Fault::Answer(error_reply(403, "AccessDenied"))));
        scenario.run(&copy).expect_code(3).expect_stderr("goes on from there");
    }
    proxy.heal();
    scenario.run(&copy).expect_success();
    scenario.run(&["archive", "verify", "--archive", "cold"]).expect_success();
    assert_same_documents(&scenario.find_archived("events", &["--archive", "cold"]), &documents);
    let paths = scenario.stored(Some(Service::Minio)).paths();
    assert_eq!(paths.iter().filter(|path| path.contains(".zst")).count(), 2);
    assert!(paths.iter().all(|path| !path.contains("_pending")), "{paths:?}");
    scenario.run(&["archive", "copy", "--archive", "cold", "--into", "disk"]).expect_code(2).expect_stderr("--decrypt");
}

#[test]
fn a_copy_refuses_itself_an_empty_source_and_another_archives_folder() {
    let scenario = Scenario::new();
    let (warm, table) = scenario.second_archive("");
    scenario.write_policies(&table);
    scenario.run(&["archive", "copy", "--archive", "cold", "--into", "cold"]).expect_code(2);
    scenario
        .run(&["archive", "copy", "--archive", "cold", "--into", "hot"])
        .expect_code(2)
        .expect_stderr("[archives.hot]");
    scenario.run(&COPY).expect_code(3).expect_stderr("nothing to copy");
    scenario.seed("events", aged_documents(0..5, 60));
    for archive in ["warm", "cold"] {
        scenario
            .write_policies(&(table.clone() + &scenario.managed_policy("events", &format!("archive = '{archive}'"))));
        scenario.run_once().expect_success();
    }
    let before = warm.files();
    scenario.run(&COPY).expect_code(3).expect_stdout("an archive of its own");
    assert_eq!(warm.files(), before);
}

#[test]
fn erases_that_went_separate_ways_and_plain_files_under_a_key_are_reported() {
    let mut mirrored = Mirrored::new();
    for (archive, query) in [("cold", "{_id: 1}"), ("warm", "{_id: 2}")] {
        let erase = ["archive", "erase", "--archive", archive, "--where", query, "--yes"];
        mirrored.scenario.run_on("events", &erase).expect_code(3);
    }
    assert!(mirrored.copy(3).to_string().contains("were erased in the source"));
    mirrored.scenario.age_key("warm.key");
    mirrored.table += "encryption = { identity_file = 'warm.key' }\n";
    mirrored.manage("");
    assert!(mirrored.copy(3).to_string().contains("3 batches in `warm` are not encrypted"));
}
