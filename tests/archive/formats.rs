//! Every release opens the archive and the control database of each format version, as `fixtures/` has them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::archive::damage::reseal;
use crate::support::*;

/// Where the archive was when the fixture was made.
const FIRST_PLACE: &str = "/mnt/archive";

/// With a copy of one version's archive, and its policies.
struct Fixture {
    scenario: Scenario,
    source: PathBuf,
    database: String,
}

impl Fixture {
    fn open(version: u32) -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}"));
        let fixture = Self { scenario: Scenario::new(), source, database: format!("fixture_v{version}") };
        let original = Archive::at(fixture.source.join("archive"));
        for file in original.files() {
            let copy = fixture.scenario.archive().root().join(file.strip_prefix(original.root()).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        fixture.write_policies(|policies| policies);
        fixture
    }

    /// As MongoDB returned them before they were archived.
    fn expected(&self, name: &str) -> Vec<RawDocumentBuf> {
        split_documents(&fs::read(self.source.join(format!("expected/{name}.bson"))).unwrap())
    }

    fn write_policies(&self, edit: impl FnOnce(String) -> String) {
        let policies = edit(fs::read_to_string(self.source.join("policies.toml")).unwrap());
        let lake = format!("[archives.lake]\n{}\nformat = 'parquet'\n", self.scenario.archive_settings);
        self.scenario.write_policies(&format!("{lake}\n{policies}"));
    }

    fn folder(&self, collection: &str) -> Archive {
        Archive::at(self.scenario.archive().root().join(&self.database).join(collection))
    }

    fn read(&self, command: &str, collection: &str, arguments: &[&str]) -> Output {
        let namespace = format!("{}.{collection}", self.database);
        self.scenario.run(&[&["archive", command, "--collection", &namespace], arguments].concat())
    }

    fn find(&self, collection: &str, arguments: &[&str]) -> Vec<RawDocumentBuf> {
        let output = self.read("find", collection, &[&["--output", "bson"], arguments].concat());
        split_documents(&output.expect_success().stdout_bytes)
    }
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
    reads_whole(&Fixture::open(1));
}

#[test]
fn a_version_2_archive_verifies_and_gives_its_exact_documents() {
    reads_whole(&Fixture::open(2));
}

fn reads_whole(fixture: &Fixture) {
    let scenario = &fixture.scenario;
    let report = scenario.report(&["archive", "verify"]).expect_success().json();
    assert_eq!((&report["batches"], &report["documents"]), (&json!(8), &json!(17)));
    let list = scenario.report(&["archive", "list"]).expect_success().json();
    assert_eq!(list["batches"].as_array().unwrap().len(), 8);
    for name in ["orders", "invoices", "readings"] {
        let comparable: fn(&[RawDocumentBuf]) -> Vec<RawDocumentBuf> =
            if name == "readings" { with_sorted_fields } else { |documents| documents.to_vec() };
        fixture.read("restore", name, &["--into", &scenario.namespace(name)]).expect_success();
        for found in [fixture.find(name, &[]), scenario.documents(name)] {
            assert_same_documents(&comparable(&found), &comparable(&fixture.expected(name)));
        }
    }
    for name in ["orders", "invoices"] {
        let versions = [fixture.expected(name), fixture.expected(&format!("{name}-superseded"))].concat();
        assert_same_documents(&fixture.find(name, &["--all-versions"]), &versions);
    }
}

#[test]
fn an_archive_of_a_newer_version_is_refused() {
    for key in ["format_version", "mapping_version"] {
        let fixture = Fixture::open(1);
        reseal(&Archive::manifest_path(&fixture.folder("orders").data_files()[0]), json!({ key: 3 }));
        fixture.read("verify", "orders", &[]).expect_code(1).expect_stdout("upgrade retentiond");
        let into = fixture.scenario.namespace("back");
        for (command, arguments) in [("list", &[][..]), ("find", &[][..]), ("restore", &["--into", &into][..])] {
            fixture.read(command, "orders", arguments).expect_code(3).expect_stderr("upgrade retentiond");
        }
    }
}

/// Loads the control database, with its anchors at the archive's new place, and makes the collections that it knows.
fn resume_cluster(fixture: &Fixture) {
    let scenario = &fixture.scenario;
    for file in Archive::at(fixture.source.join("control")).files() {
        let text = fs::read_to_string(&file).unwrap().replace(FIRST_PLACE, scenario.archive().root().to_str().unwrap());
        let collection = scenario.control.collection::<RawDocumentBuf>(file.file_stem().unwrap().to_str().unwrap());
        collection.insert_many(parse_json_lines(&text)).run().unwrap();
    }
    for name in ["orders", "invoices", "clicks"] {
        let owner = fs::read(fixture.folder(name).root().join("_owner")).unwrap();
        let owner: serde_json::Value = serde_json::from_slice(&owner).unwrap();
        let uuid = bson::Uuid::parse_str(owner["collection_uuid"].as_str().unwrap()).unwrap();
        // No other command chooses a collection's UUID.
        let create =
            doc! { "op": "c", "ns": format!("{}.$cmd", fixture.database), "ui": uuid, "o": { "create": name } };
        replica_set().admin(doc! { "applyOps": [create] });
    }
    // MongoDB 5.0 takes a TTL this long only as a change.
    scenario.create_ttl_index("clicks", DAY);
    scenario.set_ttl("clicks", PARKED);
}

#[test]
fn a_version_1_control_database_still_binds_and_its_archive_takes_batches_of_version_2() {
    still_binds(Fixture::open(1));
}

#[test]
fn the_control_database_of_a_version_2_archive_still_binds() {
    still_binds(Fixture::open(2));
}

/// One test for each version, since its database has one name.
fn still_binds(mut fixture: Fixture) {
    fixture.scenario.database = fixture.scenario.client.database(&fixture.database);
    resume_cluster(&fixture);
    let scenario = &fixture.scenario;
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
    fixture.write_policies(|policies| policies.replacen("30d", "29d", 1));
    scenario.expect_blocker("orders", "retain is shorter");
    fixture.write_policies(|policies| policies);

    // The anchor.
    let (orders, elsewhere) = (fixture.folder("orders"), scenario.folder().join("elsewhere"));
    fs::rename(orders.root(), &elsewhere).unwrap();
    scenario.run_once().expect_code(3).expect_stderr("no longer has the folder");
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
    let added = [order(100, "held"), order(101, "other")].map(|order| raw(&order));
    assert_same_documents(&fixture.find("orders", &[]), &[&fixture.expected("orders"), &added[..]].concat());
}

#[test]
fn a_version_1_archive_can_be_copied_encrypted_and_searched() {
    let fixture = Fixture::open(1);
    let scenario = &fixture.scenario;
    scenario.age_key("archive.key");
    scenario.signing_key("sign.key");
    let (warm, table) =
        scenario.second_archive("encryption = { identity_file = 'archive.key' }\nsigning_key_file = 'sign.key'");
    fixture.write_policies(|policies| table + &policies);
    scenario.run(&["archive", "copy", "--archive", "cold", "--into", "warm"]).expect_success();
    assert_eq!(warm.files_ending(".age").len(), 8);
    scenario.run(&["archive", "verify", "--archive", "warm"]).expect_success().expect_stdout("17 documents");
    for (archive, name) in [("cold", "orders"), ("warm", "orders"), ("warm", "invoices")] {
        let expected = fixture.expected(name);
        assert_same_documents(&fixture.find(name, &["--archive", archive]), &expected);
        let id = Bson::try_from(expected[0].get("_id").unwrap().unwrap()).unwrap().into_canonical_extjson();
        assert_same_documents(&fixture.find(name, &["--archive", archive, "--id", &id.to_string()]), &expected[..1]);
    }
}
