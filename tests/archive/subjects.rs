//! `subject show`, `hold` and `erase`.

use std::time::Duration;

use bson::oid::ObjectId;
use serde_json::{Value, json};

use crate::support::*;

const ANN: &str = "4242001";

fn subjects(scenario: &Scenario) -> String {
    let [customers, orders] = ["customers", "orders"].map(|name| scenario.namespace(name));
    // The second as a person would type it, without quotes.
    format!("[subjects.customer]\n'{customers}' = '_id'\n{orders} = ['buyer', 'gift.for']\n")
}

/// Ann has a customer's record, and a live and an archived order under each field. So has Bob.
fn shop_on(server: &impl Deployment) -> Scenario {
    let scenario = Scenario::on(server);
    let people = [(4_242_001, "ann"), (4_242_002, "bob")];
    scenario.insert("customers", people.map(|(id, name)| doc! { "_id": id, "name": format!("name-of-{name}") }));
    let orders = people.iter().flat_map(|(id, name)| {
        [1, 60].into_iter().flat_map(move |days| {
            let (at, name) = (days_ago(days), format!("name-of-{name}"));
            [
                doc! { "at": at, "buyer": id, "name": &name },
                doc! { "at": at, "gift": { "for": id.to_string() }, "name": name },
            ]
        })
    });
    scenario.seed("orders", orders);
    scenario.write_policies(&(subjects(&scenario) + &scenario.managed_policy("orders", "delete = true")));
    scenario.run_once().expect_success();
    scenario
}

fn shop() -> Scenario {
    shop_on(replica_set())
}

#[track_caller]
fn erase(scenario: &Scenario) -> Output {
    scenario.report(&["subject", "erase", "customer", ANN, "--yes", "--reason", &format!("ticket 7, customer {ANN}")])
}

/// How many are live, and how many archived.
#[track_caller]
fn shown(scenario: &Scenario, person: &str) -> [usize; 2] {
    let report = scenario.report(&["subject", "show", "customer", person]).expect_success().json();
    ["live", "archive"]
        .map(|source| report["documents"].as_array().unwrap().iter().filter(|one| one["source"] == source).count())
}

fn receipts(scenario: &Scenario) -> Vec<Value> {
    serde_json::from_value(scenario.report(&["archive", "evidence"]).json()["subject_requests"].take()).unwrap()
}

fn erases_one_person_everywhere(scenario: &Scenario) {
    assert_eq!(shown(scenario, ANN), [3, 2]);
    scenario.run(&["subject", "erase", "customer", ANN]).expect_success().expect_stdout("preview");
    assert_eq!((shown(scenario, ANN), receipts(scenario).len()), ([3, 2], 0));

    let report = erase(scenario).expect_success().expect_nowhere(ANN).json();
    let counts =
        |position: usize| [&report["collections"][position]["live"], &report["collections"][position]["archived"]];
    assert_eq!([counts(0), counts(1)], [[1, 0], [2, 2]]);
    assert_eq!([shown(scenario, ANN), shown(scenario, "4242002")], [[0, 0], [3, 2]]);
    assert!(scenario.archive().files_with("name-of-ann").is_empty() && scenario.archive().files_with(ANN).is_empty());
    for name in scenario.control.list_collection_names().run().unwrap() {
        let stored: Vec<Document> =
            scenario.control.collection(&name).find(doc! {}).run().unwrap().map(Result::unwrap).collect();
        assert!(!format!("{stored:?}").contains(ANN), "{name}");
    }
    let [receipt] = receipts(scenario).try_into().unwrap();
    assert_eq!((&receipt["id"], &receipt["reason"]), (&report["id"], &json!("ticket 7, customer <identifier>")));
    scenario.run(&["archive", "evidence"]).expect_success().expect_stdout("finished at");
}

#[test]
fn erase_removes_one_person_everywhere_and_leaves_one_receipt() {
    erases_one_person_everywhere(&shop());
}

#[test]
fn it_does_so_on_a_standalone_server() {
    erases_one_person_everywhere(&shop_on(standalone()));
}

#[test]
fn it_does_so_through_mongos() {
    erases_one_person_everywhere(&shop_on(two_shards()));
}

#[test]
fn a_pause_stops_it_and_a_hold_keeps_its_matches_under_the_same_receipt() {
    let scenario = shop();
    scenario.run_on("orders", &["pause", "--reason", "an audit"]).expect_success();
    erase(&scenario).expect_code(3).expect_stderr("paused");
    assert_eq!(shown(&scenario, ANN), [3, 2]);
    scenario.run_on("orders", &["resume", "--reason", "done"]).expect_success();

    scenario.hold("case", "orders", &format!("{{buyer: {ANN}}}")).expect_success();
    let first = erase(&scenario).expect_code(3).expect_stdout("under a hold").json();
    assert_eq!(shown(&scenario, ANN), [1, 1]);
    assert_eq!(receipts(&scenario)[0]["finished_at"], Value::Null);
    scenario.release_hold("case").expect_success();
    let second = erase(&scenario).expect_success().json();
    assert_eq!((shown(&scenario, ANN), receipts(&scenario).len(), &second["id"]), ([0, 0], 1, &first["id"]));
    assert_eq!(second["collections"][1]["live"], 2);
}

#[test]
fn subject_hold_keeps_all_of_it_until_it_is_released() {
    let scenario = shop();
    let run = |command, person| scenario.run(&["subject", command, "customer", person, "--reason", "a lawsuit"]);
    (0..2).for_each(|_| drop(run("hold", ANN).expect_success()));
    assert_eq!(scenario.report(&["hold", "list"]).json()["holds"].as_array().unwrap().len(), 2);
    scenario.collection("orders").update_many(doc! {}, doc! { "$set": { "at": days_ago(50) } }).run().unwrap();
    scenario.run_once().expect_success();
    erase(&scenario).expect_code(3);
    assert_eq!((shown(&scenario, ANN)[0], scenario.count("orders")), (3, 2));
    scenario.run(&["trail"]).expect_nowhere(ANN);
    run("release", "4242002").expect_code(2);
    run("release", ANN).expect_success();
    erase(&scenario).expect_success();
    run("hold", "4242003").expect_code(3).expect_stderr("match nothing");
}

#[test]
fn a_run_that_was_killed_is_finished_by_the_next() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let mut scenario = shop_on(&server);
    scenario.set_daemon("lease", "2s");
    scenario.write_policies(&(subjects(&scenario) + &scenario.managed_policy("orders", "delete = true")));
    let stall = FailPoint::delay(&server, &scenario.namespace("orders"), &["delete"], Duration::from_secs(3));
    let mut process = scenario.spawn(&["subject", "erase", "customer", ANN, "--yes"]);
    stall.wait_until_entered();
    process.kill();
    stall.release();
    assert!(receipts(&scenario)[0]["remains"][0].as_str().unwrap().contains("interrupted"));
    erase(&scenario).expect_success();
    assert_eq!((shown(&scenario, ANN), receipts(&scenario).len()), ([0, 0], 1));
}

#[test]
fn a_hold_that_comes_during_an_erase_keeps_what_is_left() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = shop_on(&server);
    scenario.insert("orders", (0..3000).map(|_| doc! { "at": days_ago(1), "buyer": 4_242_001 }));
    let stall = FailPoint::delay(&server, &scenario.namespace("orders"), &["delete"], Duration::from_secs(4));
    let mut process = scenario.spawn(&["subject", "erase", "customer", ANN, "--yes"]);
    stall.wait_until_entered();
    scenario.hold("case", "orders", "{}").expect_success();
    let held = scenario.count("orders");
    process.wait().expect_code(3);
    assert!(held > 1000 && scenario.count("orders") == held, "{held}");
}

#[test]
fn a_slip_never_passes_for_an_erasure() {
    let scenario = shop();
    scenario.run(&["subject", "erase", "customers", ANN, "--yes"]).expect_code(2).expect_stderr("did you mean");
    for person in ["null", "{$ne: 1}", " "] {
        scenario.run(&["subject", "erase", "customer", person, "--yes"]).expect_code(2);
    }
    let text = std::fs::read_to_string(scenario.config_path()).unwrap();
    for (right, wrong, cause) in
        [("'buyer'", "'Buyer'", "no document with the field"), (".customers'", ".customer'", "neither")]
    {
        std::fs::write(scenario.config_path(), text.replace(right, wrong)).unwrap();
        erase(&scenario).expect_code(3).expect_stdout(cause);
        scenario.run(&["subject", "show", "customer", ANN]).expect_code(3).expect_stdout(cause);
    }
    for table in ["'shop.*' = 'id'", "'shop.orders' = 1", "'shop.orders' = []", "'admin.system.users' = 'user'", ""] {
        scenario.write_policies(&format!("[subjects.customer]\n{table}"));
        scenario.run(&["check"]).expect_code(2);
    }
}

#[test]
fn it_reaches_time_series_and_mirrors_and_names_pre_images() {
    let (scenario, id) = (Scenario::new(), ObjectId::new());
    scenario.execute(doc! { "create": "readings", "timeseries": { "timeField": "at", "metaField": "owner" } });
    scenario.insert(
        "readings",
        [id, ObjectId::new()].iter().flat_map(|id| [1, 60].map(|days| doc! { "at": days_ago(days), "owner": id })),
    );
    let images =
        mongodb_at_least(6, 0).then(|| ("changeStreamPreAndPostImages".to_owned(), doc! { "enabled": true }.into()));
    scenario.execute(doc! { "create": "logins" }.into_iter().chain(images).collect());
    scenario.insert("logins", [doc! { "user": id.to_hex() }]);
    let ((warm, table), [readings, logins]) =
        (scenario.second_archive(""), ["readings", "logins"].map(|name| scenario.namespace(name)));
    let subjects = format!("[subjects.customer]\n'{readings}' = 'owner'\n'{logins}' = 'user'\n");
    scenario.write_policies(&(table + &subjects + &scenario.managed_policy("readings", "delete = true")));
    scenario.run_once().expect_success();
    scenario.run(&["archive", "copy", "--archive", "cold", "--into", "warm"]).expect_success();
    assert_eq!(shown(&scenario, &id.to_hex()), [2, 1]);
    let erased =
        scenario.run(&["subject", "erase", "customer", &format!("ObjectId('{id}')"), "--yes"]).expect_success();
    assert_eq!(erased.stdout.contains("pre-images"), mongodb_at_least(6, 0));
    assert_eq!([scenario.count("readings"), scenario.count("logins")], [1, 0]);
    assert_eq!([scenario.archive().documents().len(), warm.documents().len()], [1, 1]);
}

/// One order that is exported and stays live.
fn exported(order: Document) -> Scenario {
    let scenario = Scenario::new();
    scenario.seed("orders", [order, doc! { "_id": 2, "at": days_ago(60), "buyer": 7 }]);
    let subjects = format!("[subjects.customer]\n'{}' = 'buyer'\n", scenario.namespace("orders"));
    scenario.write_policies(&(subjects + &scenario.managed_policy("orders", "")));
    scenario.run_once().expect_success();
    scenario
}

#[test]
fn an_earlier_version_goes_from_a_mirror_that_was_out_of_reach_the_first_time() {
    let scenario = exported(doc! { "_id": 1, "at": days_ago(60), "buyer": null });
    let subjects = format!("[subjects.customer]\n'{}' = 'buyer'\n", scenario.namespace("orders"));
    let (policies, (_, mirror)) = (subjects + &scenario.managed_policy("orders", ""), scenario.second_archive(""));
    scenario.write_policies(&(mirror.clone() + &policies));
    scenario.run(&["archive", "copy", "--archive", "cold", "--into", "warm"]).expect_success();
    scenario.edit("orders", 1, doc! { "buyer": 4_242_001 });
    scenario.write_policies(&policies);
    erase(&scenario).expect_code(3);

    scenario.write_policies(&(mirror + &policies));
    erase(&scenario).expect_success();
    let find =
        ["archive", "find", "--archive", "warm", "--all-versions", "--collection", &scenario.namespace("orders")];
    let found = scenario.run(&find).expect_success().stdout;
    assert_eq!(found.lines().count(), 1, "{found}");
}

#[test]
fn an_unfinished_erase_does_not_reach_the_next_document_with_the_same_id_and_time() {
    let order = |buyer: i32| doc! { "_id": 1, "at": DateTime::from_millis(1 << 40), "buyer": buyer };
    let scenario = exported(order(4_242_001));
    let subjects = format!("[subjects.customer]\n'{}' = 'buyer'\n", scenario.namespace("orders"));
    let (policies, (_, mirror)) = (subjects + &scenario.managed_policy("orders", ""), scenario.second_archive(""));
    scenario.write_policies(&(mirror.clone() + &policies));
    scenario.run(&["archive", "copy", "--archive", "cold", "--into", "warm"]).expect_success();
    scenario.write_policies(&policies);
    erase(&scenario).expect_code(3);

    scenario.insert("orders", [order(4_242_002)]);
    scenario.write_policies(&(mirror + &policies.replace("[[policy]]", "[[policy]]\ndelete = true")));
    scenario.run(&["approve", "--yes", "--reason", "test"]).expect_success();
    scenario.run_once().expect_success();
    erase(&scenario).expect_success();
    assert_eq!([shown(&scenario, ANN), shown(&scenario, "4242002")], [[0, 0], [0, 1]]);
}

#[test]
fn a_later_version_goes_from_an_archive_that_was_out_of_reach_the_first_time() {
    let scenario = exported(doc! { "_id": 1, "at": days_ago(60), "buyer": 4_242_001 });
    let (orders, (_, warm)) = (scenario.namespace("orders"), scenario.second_archive(""));
    let moved = warm + &scenario.managed_policy("orders", "archive = 'warm'");
    scenario.edit("orders", 1, doc! { "buyer": null, "at": days_ago(50) });
    scenario.write_policies(&moved);
    scenario.run_once().expect_success();
    scenario.collection("orders").delete_one(doc! { "_id": 1 }).run().unwrap();
    let erase = ["archive", "erase", "--collection", &orders, "--where", r#"{"buyer": 4242001}"#, "--yes"];
    scenario.manage("orders", "");
    scenario.run(&erase).expect_code(3);

    scenario.write_policies(&moved);
    scenario.run(&erase).expect_success();
    let found = scenario.run(&["archive", "find", "--archive", "warm", "--all-versions", "--collection", &orders]);
    assert_eq!(found.stdout.lines().count(), 1, "{found}");
}

#[test]
fn a_version_from_before_the_document_was_theirs_goes_too() {
    let scenario = exported(doc! { "_id": 1, "at": days_ago(60), "buyer": null });
    scenario.edit("orders", 1, doc! { "buyer": 4_242_001 });
    let preview = scenario.report(&["subject", "erase", "customer", ANN]).expect_success().json();
    assert_eq!(preview["collections"], erase(&scenario).expect_success().json()["collections"]);
    assert_same_documents(&scenario.archive_of("orders").documents(), &scenario.documents("orders"));
    assert_eq!(scenario.count("orders"), 1);
}

#[test]
fn it_goes_though_its_batch_could_not_be_read_when_the_document_was_deleted() {
    let scenario = exported(doc! { "_id": 1, "at": days_ago(60), "buyer": null });
    scenario.edit("orders", 1, doc! { "buyer": 4_242_001 });
    let file = scenario.archive_of("orders").data_files().remove(0);
    let sound = std::fs::read(&file).unwrap();
    Archive::damage(&file);
    erase(&scenario).expect_code(3);
    assert_eq!(scenario.count("orders"), 1);
    std::fs::write(&file, sound).unwrap();
    erase(&scenario).expect_success();
    assert_same_documents(&scenario.archive_of("orders").documents(), &scenario.documents("orders"));
}

#[test]
fn it_goes_though_the_archives_disk_was_not_mounted_at_first() {
    let scenario = exported(doc! { "_id": 1, "at": days_ago(60), "buyer": null });
    scenario.edit("orders", 1, doc! { "buyer": 4_242_001 });
    let (mount, disk) = (scenario.folder().join("archive"), scenario.folder().join("disk"));
    std::fs::rename(&mount, &disk).unwrap();
    std::fs::create_dir(&mount).unwrap();
    erase(&scenario).expect_code(3).expect_stdout("mount its disk");
    std::fs::remove_dir_all(&mount).unwrap();
    std::fs::rename(&disk, &mount).unwrap();
    erase(&scenario).expect_success();
    assert_eq!((scenario.count("orders"), scenario.archive_of("orders").documents().len()), (1, 1));
}

#[test]
fn it_goes_from_under_a_former_name() {
    let scenario = exported(doc! { "_id": 1, "at": days_ago(60), "buyer": null });
    scenario.edit("orders", 1, doc! { "buyer": 4_242_001 });
    scenario.rename("orders", "sales");
    let subjects = format!("[subjects.customer]\n'{}' = 'buyer'\n", scenario.namespace("sales"));
    scenario.write_policies(&(subjects + &scenario.managed_policy("sales", "")));
    erase(&scenario).expect_success();
    assert_eq!((scenario.count("sales"), scenario.archive_of("orders").documents().len()), (1, 1));
}

#[test]
fn it_goes_if_the_document_was_restored_but_not_if_its_id_was_used_again() {
    let (scenario, at) = (Scenario::new(), days_ago(60));
    scenario.seed("orders", [1, 2].map(|id| doc! { "_id": id, "at": at, "buyer": null }));
    let subjects = format!("[subjects.customer]\n'{}' = 'buyer'\n", scenario.namespace("orders"));
    scenario.write_policies(&(subjects + &scenario.managed_policy("orders", "delete = true")));
    scenario.run_once().expect_success();
    scenario
        .insert("orders", [(1, at), (2, days_ago(1))].map(|(id, at)| doc! { "_id": id, "at": at, "buyer": 4_242_001 }));
    erase(&scenario).expect_success();
    let left = scenario.archive_of("orders").documents();
    assert_eq!(Vec::from_iter(left.iter().map(|one| one.get_i32("_id").unwrap())), [2]);
}

#[test]
fn a_held_live_document_keeps_the_versions_that_its_hold_does_not_match() {
    let scenario = exported(doc! { "_id": 1, "at": days_ago(60), "buyer": 4_242_001 });
    scenario.edit("orders", 1, doc! { "disputed": true });
    scenario.hold("case", "orders", "{disputed: true}").expect_success();
    erase(&scenario).expect_code(3);
    assert_eq!(shown(&scenario, ANN), [1, 1]);
    scenario.release_hold("case").expect_success();
    erase(&scenario).expect_success();
    assert_eq!(shown(&scenario, ANN), [0, 0]);
}

#[test]
fn a_restored_copy_elsewhere_is_named_and_leaves_the_request_unfinished() {
    let scenario = shop();
    scenario.run_on("orders", &["archive", "restore", "--into", &scenario.namespace("support")]).expect_success();
    erase(&scenario).expect_code(3).expect_stdout(&format!("{} has documents restored", scenario.namespace("support")));
    scenario.collection("support").drop().run().unwrap();
    erase(&scenario).expect_success();
}

#[test]
fn no_spelling_of_the_identifier_goes_on_record() {
    let (scenario, id) = (shop(), "65a1b2c3d4e5f60718293a4b");
    let (typed, reason) = (format!("ObjectId('{id}')"), format!("for {}.", id.to_uppercase()));
    scenario.run(&["subject", "erase", "customer", &typed, "--yes", "--reason", &reason]).expect_success();
    assert_eq!(scenario.trail().last().unwrap()["reason"], "for <identifier>.");
}

#[test]
fn a_copy_with_their_id_from_a_dropped_collection_is_not_theirs() {
    let scenario = exported(doc! { "_id": 1, "at": days_ago(60), "buyer": 4_242_002 });
    scenario.collection("orders").drop().run().unwrap();
    scenario.seed("orders", [doc! { "_id": 1, "at": days_ago(1), "buyer": 4_242_001 }]);
    erase(&scenario).expect_success();
    assert_eq!((scenario.count("orders"), scenario.archive_of("orders").documents().len()), (0, 2));
}
