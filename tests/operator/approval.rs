//! A policy that would delete more waits for `approve`.

use crate::support::*;

const CLOSED: &str = "delete = true\nfilter = '{\"state\": \"closed\"}'";

/// Three documents that `CLOSED` keeps, after a run in which it deleted a fourth. Each is within reach of one edit.
fn after_a_first_run() -> Scenario {
    let scenario = Scenario::new();
    let (old, young) = (days_ago(40), days_ago(20));
    scenario.create_index("events", doc! { "seen": 1 }, doc! {});
    scenario.seed(
        "events",
        [
            doc! { "_id": "due", "state": "closed", "at": old },
            doc! { "_id": "young", "state": "closed", "at": young, "seen": old },
            doc! { "_id": "open", "state": "open", "at": old },
            doc! { "_id": "text", "state": "closed", "at": old.try_to_rfc3339_string().unwrap() },
        ],
    );
    run_with(&scenario, CLOSED);
    assert_eq!(scenario.count("events"), 3);
    scenario
}

fn run_with(scenario: &Scenario, keys: &str) {
    scenario.manage("events", keys);
    scenario.run_once().expect_success();
}

/// Expects that one document of the collection waits, and goes once it is approved.
#[track_caller]
fn assert_one_waits(scenario: &Scenario, collection: &str) {
    let before = scenario.count(collection);
    scenario.run_once().expect_success();
    assert_eq!(scenario.count(collection), before, "it deleted without approval");
    assert!(scenario.has_finding(collection, "approval-needed"));
    scenario.expect_blocker(collection, "approv");

    let report = scenario.report(&["approve", "--yes"]).expect_success().json();
    let [approval] = &report["approvals"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(approval["namespace"], *scenario.namespace(collection));
    assert_eq!(approval["documents"], serde_json::json!({ "count": 1, "exact": true }));
    assert!(approval["changes"][0].is_string(), "{approval}");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count(collection), before - 1);
    assert_eq!(scenario.finding(collection, "approval-needed"), None);
}

fn assert_edit_waits(keys: &str) {
    let scenario = after_a_first_run();
    scenario.manage("events", keys);
    assert_one_waits(&scenario, "events");
}

#[test]
fn a_shorter_retention_waits() {
    assert_edit_waits(&format!("{CLOSED}\nretain = '10d'"));
}

#[test]
fn a_wider_filter_waits() {
    assert_edit_waits("delete = true");
}

#[test]
fn another_time_field_waits() {
    assert_edit_waits(&format!("{CLOSED}\ntime_field = 'seen'"));
}

#[test]
fn another_time_format_waits() {
    assert_edit_waits(&format!("{CLOSED}\ntime_format = 'iso8601'"));
}

#[test]
fn removing_the_archive_waits() {
    let scenario = after_a_first_run();
    scenario.edit("events", "open", doc! { "state": "closed" });
    scenario.manage("events", &format!("{CLOSED}\narchive = 'none'"));
    assert_one_waits(&scenario, "events");
}

#[test]
fn a_wider_pattern_waits_even_under_another_name() {
    for name in ["events", "renamed"] {
        let scenario = after_a_first_run();
        scenario.seed("events_eu", [doc! { "state": "closed", "at": days_ago(40) }]);
        scenario.manage("events*", &format!("{CLOSED}\nname = '{name}'"));
        assert_one_waits(&scenario, "events_eu");
    }
}

#[test]
fn renaming_the_policy_does_not_get_round_it() {
    assert_edit_waits(&format!("{CLOSED}\nretain = '10d'\nname = 'renamed'"));
}

#[test]
fn switching_delete_off_and_on_does_not_get_round_it() {
    let scenario = after_a_first_run();
    let shorter = format!("{CLOSED}\nretain = '10d'");
    run_with(&scenario, &shorter.replace("true", "false"));
    scenario.write_policies("");
    scenario.run_once().expect_success();
    scenario.manage("events", &shorter);
    assert_one_waits(&scenario, "events");
}

#[test]
fn going_back_from_a_longer_retention_waits() {
    let scenario = after_a_first_run();
    run_with(&scenario, &format!("{CLOSED}\nretain = '90d'"));
    scenario.edit("events", "open", doc! { "state": "closed" });
    scenario.manage("events", CLOSED);
    assert_one_waits(&scenario, "events");
}

#[test]
fn an_approval_covers_only_the_policy_that_was_shown() {
    let scenario = after_a_first_run();
    scenario.manage("events", &format!("{CLOSED}\nretain = '25d'"));
    scenario.run(&["approve", "--yes", "--reason", "new rules"]).expect_success();
    let [event] = &scenario.trail()[..] else { panic!("not one event") };
    assert_eq!([&event["action"], &event["reason"]], ["approve", "new rules"]);
    scenario.manage("events", &format!("{CLOSED}\nretain = '10d'"));
    assert_one_waits(&scenario, "events");
}

#[test]
fn a_dry_run_shows_the_count_and_approves_nothing() {
    let scenario = after_a_first_run();
    scenario.manage("events", "delete = true\nretain = '10d'");
    let report = scenario.report(&["approve", "--dry-run"]).expect_success().json();
    assert_eq!(report["approvals"][0]["documents"]["count"], 2);
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), scenario.trail().len()), (3, 0));
}

#[test]
fn a_running_daemon_waits_after_a_reload_and_needs_no_restart_after_the_approval() {
    let scenario = after_a_first_run();
    let mut daemon = scenario.start_daemon();
    scenario.manage("events", "delete = true");
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_log("approval-needed");
    scenario.wait_for_turn("events");
    assert_eq!(scenario.count("events"), 3);
    scenario.run_on("events", &["approve", "--yes"]).expect_success();
    wait_until("the wider policy has run", || scenario.count("events") == 2);
}

#[test]
fn edits_that_delete_no_more_need_no_approval() {
    let scenario = Scenario::new();
    scenario.create_index("events", doc! { "at": 1 }, doc! {});
    run_with(&scenario, "retain = '90d'");
    let second = temp_folder();
    let archives = format!("[archives.second]\nurl = {:?}\n", second.path());
    for keys in [
        "",
        "name = 'renamed'",
        "retain = '35d'",
        "retain = '35d'\nfilter = '{\"_id\": 0}'",
        "retain = '35d'\nfilter = '{\"_id\": 0}'\narchive = 'second'",
    ] {
        scenario.insert("events", aged_documents(0..1, 40));
        scenario.write_policies(&(scenario.managed_policy("events", &format!("delete = true\n{keys}")) + &archives));
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("events"), 0, "{keys}");
    }
}

#[test]
fn a_recreated_collection_and_a_new_match_of_the_same_pattern_need_no_approval() {
    let scenario = Scenario::new();
    scenario.manage("log_*", "delete = true");
    for name in ["log_a", "log_a", "log_b"] {
        scenario.collection(name).drop().run().unwrap();
        scenario.seed(name, aged_documents(0..3, 40));
        scenario.run_once().expect_success();
        assert_eq!(scenario.count(name), 0);
    }
}

#[test]
fn an_empty_mount_point_is_not_taken_for_a_new_archive() {
    let scenario = after_a_first_run();
    scenario.take_store_down();
    std::fs::create_dir(scenario.archive().root()).unwrap();
    scenario.edit("events", "open", doc! { "state": "closed" });
    scenario.run_once().expect_code(3).expect_stderr("approve");
    assert_eq!((scenario.count("events"), scenario.archive().files().len()), (3, 0));

    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), scenario.archive().documents().len()), (2, 1));
}

#[test]
fn a_policy_that_is_renamed_or_split_off_beside_another_does_not_get_round_it() {
    for was_split in [true, false] {
        let scenario = Scenario::new();
        scenario.seed("events", [doc! { "state": "open", "at": days_ago(20) }]);
        let part = |name: &str, state: &str, retain: &str| {
            let keys =
                format!("name = '{name}'\ndelete = true\nretain = '{retain}'\nfilter = '{{\"state\": \"{state}\"}}'");
            scenario.managed_policy("events", &keys)
        };
        scenario.write_policies(&match was_split {
            true => part("events", "closed", "30d") + &part("open", "open", "30d"),
            false => scenario.managed_policy("events", "delete = true"),
        });
        scenario.run_once().expect_success();
        scenario.write_policies(&(part("events", "closed", "30d") + &part("other", "open", "10d")));
        assert_one_waits(&scenario, "events");
    }
}

#[test]
fn without_a_terminal_only_yes_approves() {
    let scenario = after_a_first_run();
    scenario.manage("events", "delete = true");
    scenario.run(&["approve"]).expect_code(2).expect_stderr("--yes");
    assert_one_waits(&scenario, "events");
}

#[test]
fn a_first_policy_waits_unless_it_keeps_whole_copies() {
    for keys in ["archive = 'none'", "fields = ['payload']"] {
        let scenario = Scenario::new();
        scenario.seed("events", aged_documents(0..1, 40));
        scenario.manage("events", &format!("delete = true\n{keys}"));
        assert_one_waits(&scenario, "events");
    }
}

#[test]
fn a_collection_stays_shielded_when_the_policy_that_shielded_it_leaves() {
    let longer = "expiry = 'managed'\ntime_field = 'at'\nretain = '7300d'\narchive = 'cold'\ndelete = true";
    for shield in ["expiry = 'never'", "expiry = 'external'\ntime_field = 'at'\nretain = '7300d'", longer] {
        let scenario = Scenario::new();
        scenario.seed("invoices", aged_documents(0..1, 40));
        scenario.seed("logs", aged_documents(0..1, 40));
        let all = scenario.managed_policy("*", "delete = true");
        scenario.write_policies(&(all.clone() + &scenario.policy("invoices", shield)));
        scenario.run_once();
        assert_eq!([scenario.count("invoices"), scenario.count("logs")], [1, 0]);

        scenario.write_policies(&all);
        assert_one_waits(&scenario, "invoices");
    }
}

#[test]
fn a_pattern_shields_the_collections_that_appear_after_its_policy_left() {
    let scenario = Scenario::new();
    scenario.seed("logs", aged_documents(0..1, 40));
    let all = scenario.managed_policy("*", "delete = true");
    scenario.write_policies(&(all.clone() + &scenario.policy("invoices_*", "expiry = 'never'")));
    scenario.run_once().expect_success();

    scenario.write_policies(&all);
    scenario.seed("invoices_1", aged_documents(0..1, 40));
    assert_one_waits(&scenario, "invoices_1");
    scenario.seed("invoices_2", aged_documents(0..1, 40));
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("invoices_2"), 0);
}

#[test]
fn an_approval_ends_a_patterns_shield_only_for_the_approved_policy() {
    let scenario = Scenario::new();
    scenario.seed("a_legal", aged_documents(0..1, 40));
    let both = scenario.managed_policy("a_*", "delete = true") + &scenario.managed_policy("b_*", "delete = true");
    scenario.write_policies(&(both.clone() + &scenario.policy("*_legal", "expiry = 'never'")));
    scenario.run_once();

    scenario.write_policies(&both);
    assert_one_waits(&scenario, "a_legal");
    for name in ["a_2_legal", "b_legal"] {
        scenario.seed(name, aged_documents(0..1, 40));
    }
    assert_one_waits(&scenario, "b_legal");
    assert_eq!(scenario.count("a_2_legal"), 0);
}

#[test]
fn patterns_that_overlap_in_part_shield_just_the_new_collections_that_both_match() {
    for keeping in ["delete = false", "delete = true\nretain = '90d'"] {
        let scenario = Scenario::new();
        let logs = scenario.managed_policy("logs_*", "delete = true");
        scenario.write_policies(&(logs.clone() + &scenario.managed_policy("*_audit", keeping)));
        scenario.run_once().expect_success();

        scenario.write_policies(&(logs + &scenario.managed_policy("web_*", "delete = true")));
        for name in ["logs_new_audit", "logs_new", "web_audit"] {
            scenario.seed(name, aged_documents(0..1, 40));
        }
        assert_one_waits(&scenario, "logs_new_audit");
        assert_eq!(["logs_new", "web_audit"].map(|name| scenario.count(name)), [0, 0]);
    }
}

#[test]
fn a_document_that_an_array_put_under_a_former_policy_too_waits() {
    let scenario = Scenario::new();
    scenario.seed("events", [doc! { "at": days_ago(40), "state": ["closed", "legal"] }]);
    let closed = scenario.managed_policy("events", CLOSED);
    let legal = scenario.policy("events", "name = 'legal'\nexpiry = 'never'\nfilter = '{\"state\": \"legal\"}'");
    for policies in [closed.clone() + &legal, closed] {
        scenario.write_policies(&policies);
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("events"), 1);
    }
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn a_policy_that_is_pointed_at_another_collection_waits_under_any_name() {
    for (names, retain) in [(&["events"][..], "30d"), (&["renamed"], "10d"), (&["events", "renamed"], "30d")] {
        let scenario = after_a_first_run();
        scenario.seed("orders", [doc! { "state": "closed", "at": days_ago(40) }]);
        for name in names {
            scenario.manage("orders", &format!("{CLOSED}\nname = '{name}'\nretain = '{retain}'"));
            scenario.run_once().expect_success();
        }
        assert_eq!(scenario.count("orders"), 1, "{names:?}");
        assert_one_waits(&scenario, "orders");
    }
}

#[test]
fn a_policy_that_comes_back_is_judged_by_what_it_was_allowed() {
    let scenario = after_a_first_run();
    let open = scenario.managed_policy("events", "name = 'open'\ndelete = true\nfilter = '{\"state\": \"open\"}'");
    scenario.write_policies(&open);
    assert_one_waits(&scenario, "events");

    scenario.write_policies(&(open + &scenario.managed_policy("events", &format!("{CLOSED}\nretain = '10d'"))));
    assert_one_waits(&scenario, "events");
}

#[test]
fn approving_one_collection_approves_no_other() {
    let scenario = after_a_first_run();
    for name in ["events_eu", "events_us"] {
        scenario.seed(name, [doc! { "state": "closed", "at": days_ago(40) }]);
    }
    scenario.manage("events*", &format!("{CLOSED}\nname = 'events'"));
    scenario.run_on("events_*", &["approve", "--yes"]).expect_code(2);
    scenario.run_on("events_eu", &["approve", "--yes"]).expect_success();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events_eu"), 0);
    assert_one_waits(&scenario, "events_us");
}

#[test]
fn a_referring_collection_that_is_recreated_or_was_never_filled_waits() {
    for is_recreated in [true, false] {
        let scenario = Scenario::new();
        scenario.seed("events", aged_documents(0..1, 40));
        let keys = format!(
            "delete = true\nkeep_if_referenced = [{{ collection = '{}', field = 'event' }}]",
            scenario.namespace("notes")
        );
        scenario.manage("events", &keys);
        if is_recreated {
            scenario.insert("notes", [doc! { "event": 0 }]);
            scenario.run_once().expect_success();
            scenario.collection("notes").drop().run().unwrap();
        }
        scenario.create_index("notes", doc! { "event": 1 }, doc! {});
        assert_one_waits(&scenario, "events");
    }
}

#[test]
fn a_shield_follows_its_collection_through_a_rename() {
    let scenario = Scenario::new();
    scenario.seed("invoices", aged_documents(0..1, 40));
    scenario.write_policies(
        &(scenario.managed_policy("log*", "delete = true") + &scenario.policy("invoices", "expiry = 'never'")),
    );
    scenario.run_once().expect_success();
    scenario.rename("invoices", "log_invoices");
    assert_one_waits(&scenario, "log_invoices");
}

#[test]
fn a_referring_collection_is_remembered_while_it_is_missing() {
    let scenario = Scenario::new();
    scenario.seed("events", [doc! { "_id": 0, "state": "closed", "at": days_ago(40) }]);
    scenario.insert("notes", [doc! { "event": 0 }]);
    let kept = format!(
        "{CLOSED}\nkeep_if_referenced = [{{ collection = '{}', field = 'event' }}]",
        scenario.namespace("notes")
    );
    let open = scenario.managed_policy("events", "name = 'open'\ndelete = true\nfilter = '{\"state\": \"open\"}'");
    scenario.write_policies(&(open + &scenario.managed_policy("events", &kept)));
    scenario.run_once().expect_success();
    scenario.collection("notes").drop().run().unwrap();
    scenario.run_once().expect_code(3);

    scenario.create_index("notes", doc! { "event": 1 }, doc! {});
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 1);
}

#[test]
fn a_referring_collection_that_is_recreated_in_mid_turn_stops_it() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.seed("events", aged_documents(0..3, 40));
    scenario.insert("notes", [doc! { "event": 1 }]);
    let notes = scenario.namespace("notes");
    scenario.manage(
        "events",
        &format!("delete = true\nkeep_if_referenced = [{{ collection = '{notes}', field = 'event' }}]"),
    );

    let slow = FailPoint::delay(&server, &notes, &["distinct"], std::time::Duration::from_secs(3));
    let mut run = scenario.spawn(&["run", "--once"]);
    slow.wait_until_entered();
    scenario.collection("notes").drop().run().unwrap();
    scenario.create_index("notes", doc! { "event": 1 }, doc! {});
    slow.release();
    run.wait();
    assert_eq!(scenario.matching("events", doc! { "_id": 1 }).len(), 1);
    scenario.expect_blocker("events", "re-created");
}
