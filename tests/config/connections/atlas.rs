//! What Atlas refuses, injected into a real server.

use serde_json::json;

use super::*;

const REFUSED_ON_SMALL_TIERS: [&str; 6] =
    ["killSessions", "getParameter", "serverStatus", "currentOp", "replSetGetStatus", "connectionStatus"];

/// Only to retentiond.
fn refuse(server: &Server, commands: &[&str], namespace: Option<String>) {
    let mut data = doc! { "failCommands": commands, "errorCode": 8000, "appName": "retentiond" };
    data.extend(namespace.map(|namespace| ("namespace".to_owned(), Bson::from(namespace))));
    server.admin(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": data });
}

#[test]
fn pause_and_hold_wait_for_the_deletes_that_they_may_not_kill() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.seed("events", [aged_documents(0..20, 40), aged_documents(20..21, 1)].concat());
    scenario.manage("events", "delete = true");
    refuse(&server, &REFUSED_ON_SMALL_TIERS, None);
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 1);

    // A transaction that has passed its fence.
    let (fences, mut session) =
        (scenario.control.collection::<Document>("fences"), scenario.client.start_session().run().unwrap());
    session.start_transaction().run().unwrap();
    let standing = doc! { "token": { "$ne": null } };
    let passed = fences.update_one(standing.clone(), doc! { "$inc": { "passes": 1 } }).session(&mut session).run();
    assert_eq!(passed.unwrap().modified_count, 1);
    let mut pause = scenario.spawn(&["pause"]);
    wait_until("it is refused", || pause.stderr().contains("`killSessions` is refused") || !pause.is_running());
    assert!(pause.is_running(), "{}", pause.stderr());
    session.commit_transaction().run().unwrap();
    pause.wait().expect_success();
    assert_eq!(fences.count_documents(standing).run().unwrap(), 0);

    // A delete without a transaction, which the server lets run for 50 seconds after this.
    let lapsed = seconds_ago(45);
    fences.update_one(doc! {}, doc! { "$set": { "busy_until": lapsed } }).run().unwrap();
    scenario.hold("case", "events", "{}").expect_success();
    assert!(seconds_ago(50) >= lapsed);
}

#[test]
fn the_audit_says_what_it_could_not_see_and_a_failed_login_stays_one() {
    let server = ServerBuilder::replica_set().auth().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.create_ttl_index("sessions", 30 * DAY);
    scenario.insert("sessions", aged_documents(0..5, 1));
    scenario.write_policies(&scenario.policy("sessions", "expiry = 'ttl'\ntime_field = 'at'\nretain = '30d'"));
    refuse(&server, &REFUSED_ON_SMALL_TIERS, None);
    let audit = scenario.report(&["audit"]).expect_success().expect_nowhere("clusterMonitor").json();
    let [unseen] = &audit["findings"].as_array().unwrap()[..] else { panic!("{audit}") };
    assert_eq!([&unseen["code"], &unseen["severity"]], ["unreadable", "info"]);
    assert!(unseen["message"].as_str().unwrap().contains("Atlas"), "{unseen}");

    // A user who only audits needs no control database.
    refuse(&server, &["find"], Some(format!("{}.meta", scenario.control.name())));
    scenario.run_once().expect_success();

    refuse(&server, &["listIndexes"], Some(scenario.namespace("sessions")));
    let denied = scenario.finding("sessions", "unreadable").unwrap();
    assert!(denied["fix"].as_str().unwrap().contains("roles --atlas"), "{denied}");

    refuse(&server, &["saslStart", "saslContinue"], None);
    scenario.run(&["audit"]).expect_code(3).expect_stderr("refused the login");
}

#[test]
fn roles_prints_a_custom_role() {
    let scenario = Scenario::new();
    scenario.manage("events", "delete = true");
    let role = scenario.report(&["roles", "--atlas"]).expect_success().json();
    assert_eq!(role["inheritedRoles"], json!([{ "db": "admin", "role": "clusterMonitor" }]));
    let names: Vec<_> = role["actions"].as_array().unwrap().iter().map(|one| one["action"].as_str().unwrap()).collect();
    let known = "CHANGE_STREAM COLL_MOD COLL_STATS CREATE_COLLECTION CREATE_INDEX FIND INSERT LIST_COLLECTIONS LIST_INDEXES REMOVE UPDATE";
    assert_eq!(names.join(" "), known);
    let remove = format!(",REMOVE@{},", scenario.namespace("events"));
    scenario
        .run(&["roles", "--atlas"])
        .expect_stdout("\natlas customDbRoles create retentiond ")
        .expect_stdout(&remove);
    scenario.run(&["roles"]).expect_stdout("\n// atlas customDbRoles create").expect_stdout(".createRole({");
    scenario.run(&["roles", "--atlas", "--name", "a; b"]).expect_stdout("Administration").expect_nowhere("a; b");
}
