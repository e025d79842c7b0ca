//! `explain`.

use bson::{Uuid, oid::ObjectId};

use super::*;

#[track_caller]
fn explain(scenario: &Scenario, collection: &str, id: &str) -> Value {
    scenario.report(&["explain", "--collection", &scenario.namespace(collection), "--id", id]).expect_success().json()
}

#[track_caller]
fn expect_never(explanation: &Value, reason: &str) {
    assert!(explanation["expires_at"].is_null(), "{explanation:#}");
    assert!(explanation["reasons"].to_string().contains(reason), "no {reason:?} in {explanation:#}");
}

fn date(day: &str) -> DateTime {
    DateTime::parse_rfc3339_str(format!("{day}T00:00:00Z")).unwrap()
}

#[test]
fn it_agrees_with_the_real_monitor() {
    let scenario = Scenario::on(ttl_replica_set());
    let (old, young) = (date("2020-01-01"), date("2100-01-01"));
    let values: [Bson; 7] = [
        old.into(),
        vec![young, old].into(),
        young.into(),
        "2020-01-01T00:00:00Z".into(),
        Bson::Null,
        1_600_000_000.into(),
        vec![vec![old]].into(),
    ];
    scenario.insert("jobs", (0..).zip(values).map(|(id, at)| doc! { "_id": id, "at": at, "state": "done" }));
    scenario.insert("jobs", [doc! { "_id": 7, "state": "done" }, doc! { "_id": 8, "at": old, "state": "open" }]);
    let options = doc! { "expireAfterSeconds": 50 * 365 * DAY, "partialFilterExpression": { "state": "done" } };
    scenario.create_index("jobs", doc! { "at": 1 }, options);
    scenario.write_policies("");

    let fates: Vec<Value> = (0..9).map(|id| explain(&scenario, "jobs", &id.to_string())).collect();
    assert_eq!(fates[0]["expires_at"], "2069-12-19T00:00:00Z");
    assert_eq!(fates[1]["expires_at"], fates[0]["expires_at"]);
    assert_eq!(fates[2]["removed_by"], "ttl");
    for (fate, reason) in
        fates[3..].iter().zip(["iso8601", "null", "epoch_seconds", "array", "missing", "partial filter"])
    {
        expect_never(fate, reason);
    }

    scenario.execute(doc! { "collMod": "jobs", "index": { "name": "at_1", "expireAfterSeconds": 0 } });
    wait_until("the two old documents are gone", || scenario.matching("jobs", doc! { "_id": { "$lt": 2 } }).is_empty());
    assert_eq!(scenario.count("jobs"), 7);
}

#[test]
fn under_a_policy_it_says_who_deletes_or_what_is_in_the_way() {
    let scenario = Scenario::new();
    let (old, young) = (date("2020-01-01"), date("2100-01-01"));
    let documents = [
        doc! { "_id": 1, "at": old, "state": "done" },
        doc! { "_id": 2, "at": [old, young], "state": "done" },
        doc! { "_id": 3, "at": old, "state": "open" },
        doc! { "_id": 4, "at": [old, "private"], "state": "done" },
    ];
    scenario.seed("events", documents);
    scenario.manage("events", "delete = true\nfilter = '{\"state\": \"done\"}'");
    let due = explain(&scenario, "events", "1");
    assert_eq!([&due["expires_at"], &due["removed_by"]], ["2020-01-31T00:00:00Z", "daemon"]);
    assert_eq!(due["overdue"], true);
    assert_eq!(explain(&scenario, "events", "2")["expires_at"], "2100-01-31T00:00:00Z");
    expect_never(&explain(&scenario, "events", "3"), "outside the filter");
    expect_never(&explain(&scenario, "events", "4"), "no time");

    scenario.manage("events", "");
    expect_never(&explain(&scenario, "events", "1"), "delete = true");
    scenario.write_policies(&scenario.policy("events", TTL_POLICY));
    expect_never(&explain(&scenario, "events", "1"), "no TTL does that");
    scenario.create_index("events", doc! { "at": -1 }, ttl(30 * DAY));
    assert!(explain(&scenario, "events", "1")["reasons"].to_string().contains("monitor is disabled"));
}

#[test]
fn holds_and_references_keep_a_document() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..3, 40));
    scenario.insert("claims", [doc! { "event": 1 }]);
    scenario.manage("events", &format!("delete = true\n{}", kept_by_claims(&scenario)));
    scenario.hold("case", "events", "{\"_id\": 0}").expect_success();
    expect_never(&explain(&scenario, "events", "0"), "legal hold");
    expect_never(&explain(&scenario, "events", "1"), "keep_if_referenced");
    assert_eq!(explain(&scenario, "events", "2")["removed_by"], "daemon");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 2);
}

#[test]
fn an_id_can_be_written_in_any_usual_way() {
    let scenario = Scenario::new();
    let (object, uuid) = (ObjectId::new(), Uuid::new());
    let ids: [Bson; 7] =
        [object.into(), uuid.into(), "a b".into(), 5.into(), "5".into(), "-6".into(), doc! { "k": 1 }.into()];
    scenario.insert("things", ids.iter().map(|id| doc! { "_id": id }));
    let (namespace, uri) = (scenario.namespace("things"), replica_set().uri());
    let run = |id: &str| {
        Process::run(&mut retentiond(&[
            "explain",
            "--uri",
            &uri,
            "--collection",
            &namespace,
            "--id",
            id,
            "--format",
            "json",
        ]))
    };
    for (written, position) in [
        (object.to_hex(), 0),
        (format!("ObjectId('{object}')"), 0),
        (format!("{{\"$oid\": \"{object}\"}}"), 0),
        (uuid.to_string(), 1),
        ("a b".into(), 2),
        ("5".into(), 3),
        ("\"5\"".into(), 4),
        ("-6".into(), 5),
        ("{\"k\": 1}".into(), 6),
    ] {
        assert_eq!(
            run(&written).expect_success().json()["id"],
            ids[position].clone().into_relaxed_extjson(),
            "{written}"
        );
    }
    run("{\"$ne\": null}").expect_code(3).expect_stderr("no document");
}
