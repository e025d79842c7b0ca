//! `keep_last`.

use super::*;

on_each_topology!(the_newest_of_each_group_stay_with_their_ties);

const LAST_TWO: &str = "keep_last = { count = 2, per = ['room'] }\n";

fn the_newest_of_each_group_stay_with_their_ties(scenario: Scenario) {
    let tie = days_ago(60);
    let rooms = [
        ("old", vec![days_ago(50), days_ago(60), days_ago(70)]),
        ("young", vec![days_ago(1), days_ago(2), days_ago(3), days_ago(40)]),
        ("tied", vec![days_ago(50), tie, tie, days_ago(70)]),
        ("few", vec![days_ago(900)]),
    ];
    let of_room = |(first, (room, times)): (i32, (&'static str, Vec<_>))| {
        (10 * first..).zip(times).map(move |(id, at): (i32, bson::DateTime)| doc! { "_id": id, "room": room, "at": at })
    };
    scenario.seed("events", (0..).zip(rooms).flat_map(of_room));
    // These are no newer documents, and an array is in each of its groups.
    scenario.insert("events", [doc! { "_id": 31, "room": "few" }, doc! { "_id": 32, "room": "few", "at": "today" }]);
    scenario.insert("events", [doc! { "_id": 40, "room": ["young", "alone"], "at": days_ago(80) }]);
    scenario.manage("events", &format!("delete = true\n{LAST_TWO}"));
    let kept = explain(&scenario, 1);
    assert!(kept["expires_at"].is_null() && kept["reasons"].to_string().contains("newest 2 for each `room`"), "{kept}");
    assert_eq!(explain(&scenario, 2)["overdue"], true);
    assert!(scenario.findings("events").contains(&"info group-index-missing".into()));
    assert_only_these_stay(&scenario, &[0, 1, 10, 11, 12, 20, 21, 22, 30, 31, 32, 40]);

    scenario.run(&["apply", "--yes"]).expect_success();
    assert!(!scenario.has_finding("events", "group-index-missing"));
    scenario.insert("events", [doc! { "_id": 24, "room": "tied", "at": days_ago(1) }]);
    assert_only_these_stay(&scenario, &[0, 1, 10, 11, 12, 20, 24, 30, 31, 32, 40]);
}

#[test]
fn only_documents_in_the_filter_count_and_families_stay_with_their_parent() {
    let scenario = Scenario::new();
    scenario.seed("events", (0..6).map(|id| doc! { "_id": id, "at": days_ago(40 + i64::from(id)), "open": id < 2 }));
    scenario.insert("items", (0..6).map(|id| doc! { "_id": id, "of": id }));
    let children = format!("children = [{{ collection = '{}', field = 'of' }}]", scenario.namespace("items"));
    scenario.manage(
        "events",
        &format!("delete = true\nkeep_last = {{ count = 2 }}\nfilter = '{{\"open\": false}}'\n{children}"),
    );
    scenario.hold("case", "events", "{_id: 5}").expect_success();
    scenario.run_once().expect_success();
    assert_eq!([ids(&scenario, "events"), ids(&scenario, "items")], [[0, 1, 2, 3, 5]; 2]);
}

#[test]
fn keeping_fewer_needs_approval() {
    let scenario = Scenario::new();
    scenario
        .seed("events", (0..2).map(|id| doc! { "_id": id, "at": days_ago(40 + i64::from(id)), "room": 1, "user": 1 }));
    scenario.manage("events", &format!("delete = true\n{LAST_TWO}"));
    scenario.run_once().expect_success();
    assert_waits(&scenario, "", "keep_last is removed");
    assert_waits(&scenario, &LAST_TWO.replace('2', "1"), "keeps 1 in place of 2");
    assert_waits(&scenario, "keep_last = { count = 2 }", "other groups");
    scenario.manage("events", "delete = true\nkeep_last = { count = 3, per = ['user', 'room'] }");
    assert_eq!(scenario.blockers("events"), [""; 0]);
    assert_refused(&scenario, "keep_last = { count = 0 }", "out of range");
    assert_refused(&scenario, "keep_last = 100", "count = 100");
    assert_refused(&scenario, &format!("expiry = 'ttl'\n{LAST_TWO}"), "`keep_last` needs expiry");
}

#[test]
fn documents_without_the_field_are_no_group_and_a_misspelt_one_stops_deletion() {
    let scenario = Scenario::new();
    scenario.seed("events", (0..6).map(|id| doc! { "_id": id, "at": days_ago(40 + i64::from(id)), "chat": id }));
    scenario.manage("events", &format!("delete = true\n{LAST_TWO}"));
    scenario.run_once().expect_code(3).expect_stderr("no document has the field `room`");
    scenario.insert("events", (6..9).map(|id| doc! { "_id": id, "at": days_ago(40 + i64::from(id)), "room": 1 }));
    assert_only_these_stay(&scenario, &[0, 1, 2, 3, 4, 5, 6, 7]);
    assert!(explain(&scenario, 5)["reasons"].to_string().contains("no value"));
}

#[test]
fn a_document_is_late_from_when_it_was_displaced_though_its_group_is_busy() {
    let scenario = Scenario::new();
    scenario.seed("events", (0..5).map(|id| doc! { "_id": id, "at": days_ago(50 * i64::from(id)), "room": 1 }));
    scenario.manage("events", &format!("delete = true\n{LAST_TWO}"));
    assert!(explain(&scenario, 4)["summary"].as_str().unwrap().contains("100d"));
    assert!(scenario.has_finding("events", "overdue"));
}
