//! Every release opens the archive and the control database of each format version, as `fixtures/` has them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::damage::reseal;
use crate::support::*;

const DATABASE: &str = "fixture_v1";
/// Where the archive was when the fixture was made.
const FIRST_PLACE: &str = "/mnt/archive";

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(path)
}

/// As MongoDB returned them before they were archived.
fn expected(name: &str) -> Vec<RawDocumentBuf> {
    split_documents(&fs::read(fixture(&format!("expected/{name}.bson"))).unwrap())
}

/// With a copy of the fixture's archive, and its policies.
fn opened() -> Scenario {
    let scenario = Scenario::new();
    let original = Archive::at(fixture("archive"));
    for file in original.files() {
        let copy = scenario.archive().root().join(file.strip_prefix(original.root()).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    write_policies(&scenario, |policies| policies);
    scenario
}

fn write_policies(scenario: &Scenario, edit: impl FnOnce(String) -> String) {
    let policies = edit(fs::read_to_string(fixture("policies.toml")).unwrap());
    let lake = format!("[archives.lake]\n{}\nformat = 'parquet'\n", scenario.archive_settings);
    scenario.write_policies(&format!("{lake}\n{policies}"));
}

fn folder(scenario: &Scenario, collection: &str) -> Archive {
    Archive::at(scenario.archive().root().join(DATABASE).join(collection))
}

fn read(scenario: &Scenario, command: &str, collection: &str, arguments: &[&str]) -> Output {
    scenario.run(&[&["archive", command, "--collection", &format!("{DATABASE}.{collection}")], arguments].concat())
}

fn find(scenario: &Scenario, collection: &str, arguments: &[&str]) -> Vec<RawDocumentBuf> {
    let output = read(scenario, "find", collection, &[&["--output", "bson"], arguments].concat());
    split_documents(&output.expect_success().stdout_bytes)
}

/// A time series does not keep the order of a measurement's fields.
fn with_sorted_fields(documents: &[RawDocumentBuf]) -> Vec<RawDocumentBuf> {
    let sorted = |document: &RawDocumentBuf| {
        let mut fields: Vec<_> = document.iter().map(Result::unwrap).collect();
        fields.sort_by_key(|(name, _)| name.as_str());
        fields.into_iter().collect::<RawDocumentBuf>()
    };
    documents.iter().map(sorted).collect()
}

#[test]
fn a_version_1_archive_verifies_and_gives_its_exact_documents() {
    let scenario = opened();
    let report = scenario.report(&["archive", "verify"]).expect_success().json();
    assert_eq!((&report["batches"], &report["documents"]), (&json!(8), &json!(17)));
    let list = scenario.report(&["archive", "list"]).expect_success().json();
    assert_eq!(list["batches"].as_array().unwrap().len(), 8);
    for name in ["orders", "invoices", "readings"] {
        let comparable: fn(&[RawDocumentBuf]) -> Vec<RawDocumentBuf> =
            if name == "readings" { with_sorted_fields } else { |documents| documents.to_vec() };
        read(&scenario, "restore", name, &["--into", &scenario.namespace(name)]).expect_success();
        for found in [find(&scenario, name, &[]), scenario.documents(name)] {
            assert_same_documents(&comparable(&found), &comparable(&expected(name)));
        }
    }
    for name in ["orders", "invoices"] {
        let versions = [expected(name), expected(&format!("{name}-superseded"))].concat();
        assert_same_documents(&find(&scenario, name, &["--all-versions"]), &versions);
    }
}

#[test]
fn an_archive_of_a_newer_version_is_refused() {
    for key in ["format_version", "mapping_version"] {
        let scenario = opened();
        reseal(&Archive::manifest_path(&folder(&scenario, "orders").data_files()[0]), json!({ key: 3 }));
        read(&scenario, "verify", "orders", &[]).expect_code(1).expect_stdout("upgrade retentiond");
        let into = scenario.namespace("back");
        for (command, arguments) in [("list", &[][..]), ("find", &[][..]), ("restore", &["--into", &into][..])] {
            read(&scenario, command, "orders", arguments).expect_code(3).expect_stderr("upgrade retentiond");
        }
    }
}

/// Loads the control database, with its anchors at the archive's new place, and makes the collections that it knows.
fn resume_cluster(scenario: &Scenario) {
    for file in Archive::at(fixture("control")).files() {
        let text = fs::read_to_string(&file).unwrap().replace(FIRST_PLACE, scenario.archive().root().to_str().unwrap());
        let collection = scenario.control.collection::<RawDocumentBuf>(file.file_stem().unwrap().to_str().unwrap());
        collection.insert_many(parse_json_lines(&text)).run().unwrap();
    }
    for name in ["orders", "invoices", "clicks"] {
        let owner = fs::read(folder(scenario, name).root().join("_owner")).unwrap();
        let owner: serde_json::Value = serde_json::from_slice(&owner).unwrap();
        let uuid = bson::Uuid::parse_str(owner["collection_uuid"].as_str().unwrap()).unwrap();
        // No other command chooses a collection's UUID.
        let create = doc! { "op": "c", "ns": format!("{DATABASE}.$cmd"), "ui": uuid, "o": { "create": name } };
        replica_set().admin(doc! { "applyOps": [create] });
    }
    // MongoDB 5.0 takes a TTL this long only as a change.
    scenario.create_ttl_index("clicks", DAY);
    scenario.set_ttl("clicks", PARKED);
}

/// One test, since the fixture's database has one name.
#[test]
fn a_version_1_control_database_still_binds() {
    let mut scenario = opened();
    scenario.database = scenario.client.database(DATABASE);
    resume_cluster(&scenario);
    let at = DateTime::parse_rfc3339_str("2020-03-01T00:00:00Z").unwrap();
    let order = |id: i32, customer: &str| doc! { "_id": id, "at": at, "customer": customer };
    scenario.seed("orders", [order(100, "held"), order(101, "other")]);
    scenario.seed("invoices", [order(100, "other")]);
    let counts = || ["orders", "invoices"].map(|name| scenario.count(name));

    assert_eq!(scenario.trail_actions(), ["hold-add", "brake-engage", "hold-add", "erase", "erase", "pause"]);
    assert_eq!(scenario.status("orders")["deleted"], 4);
    assert!(scenario.findings("sessions").contains(&"critical export-gap".to_owned()));
    let evidence = scenario.report(&["archive", "evidence"]).expect_success().json();
    assert_eq!(evidence["removals"].as_array().unwrap().len(), 2);

    // The grant.
    write_policies(&scenario, |policies| policies.replacen("30d", "29d", 1));
    scenario.expect_blocker("orders", "retain is shorter");
    write_policies(&scenario, |policies| policies);

    // The anchor.
    let (orders, elsewhere) = (folder(&scenario, "orders"), scenario.folder().join("elsewhere"));
    fs::rename(orders.root(), &elsewhere).unwrap();
    scenario.run_once().expect_code(3).expect_stderr("no longer holds the folder");
    fs::rename(&elsewhere, orders.root()).unwrap();

    // A newer version of either stops the work.
    let meta = scenario.control.collection::<Document>("meta");
    let set_version = |version: i32| meta.update_one(doc! {}, doc! { "$set": { "format_version": version } }).run();
    set_version(2).unwrap();
    scenario.run_once().expect_code(3).expect_stderr("upgrade retentiond");
    set_version(1).unwrap();
    reseal(&orders.root().join("_owner"), json!({ "format_version": 3 }));
    scenario.run_once().expect_code(3).expect_stderr("upgrade retentiond");
    reseal(&orders.root().join("_owner"), json!({ "format_version": 1 }));
    assert_eq!(counts(), [2, 1]);

    // The hold, the pause and the brake.
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("orders"), &[raw(&order(100, "held"))]);
    assert_eq!((counts(), scenario.ttls("clicks")), ([1, 1], vec![PARKED]));
    for hold in ["case-1", "case-2"] {
        scenario.release_hold(hold).expect_success();
    }
    scenario.run_on("invoices", &["resume"]).expect_success();
    scenario.run_once().expect_success();
    assert_eq!((counts(), scenario.ttls("clicks")), ([0, 0], vec![30 * DAY]));
    scenario.run(&["archive", "verify"]).expect_success();
}
