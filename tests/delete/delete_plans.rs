//! A delete takes a whole range of the time index only when everything in that range is verified.

use std::time::Duration;

use crate::support::*;

/// With the time of `neighbour`, and so inside its unit's range.
fn stranger(id: i32, neighbour: &RawDocumentBuf) -> Document {
    doc! { "_id": id, "at": neighbour.get_datetime("at").unwrap() }
}

#[test]
fn a_document_that_arrives_in_a_range_after_its_export_is_archived_before_it_goes() {
    let scenario = Scenario::new();
    let mut expected = scenario.seed("events", aged_documents(0..300, 40));
    scenario.manage("events", "delete = true\nmax_rate = 40");
    let mut run = scenario.spawn(&["run", "--once"]);
    wait_until("deletion has begun", || scenario.count("events") < 300);

    let late = stranger(1_000, &expected[295]);
    scenario.insert("events", [late.clone()]);
    assert_eq!(scenario.matching("events", doc! { "_id": 295 }).len(), 1, "the stranger came too late");
    run.wait().expect_success();
    scenario.run_once().expect_success();

    expected.push(raw(&late));
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.archive().documents(), &expected);
}

#[test]
fn a_document_that_arrives_between_the_read_and_the_delete_of_a_range_stays() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = Scenario::on(&server);
    let seeded = scenario.seed("events", aged_documents(0..20, 40));
    scenario.manage("events", "delete = true");
    let held = FailPoint::delay(&server, &scenario.namespace("events"), &["delete"], Duration::from_secs(3));
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();

    let late = stranger(1_000, &seeded[10]);
    scenario.insert("events", [late.clone()]);
    held.release();
    run.wait().expect_success();

    assert_same_documents(&scenario.documents("events"), &[raw(&late)]);
    assert_same_documents(&scenario.archive().documents(), &seeded);
}

#[test]
fn the_time_index_serves_a_delete_only_where_its_range_holds_little_else() {
    let scenario = Scenario::new();
    for name in ["plain", "filtered", "arrays"] {
        scenario.seed(name, aged_documents(0..20, 40));
    }
    scenario.insert("arrays", [doc! { "at": [days_ago(1), days_ago(2)] }]);
    scenario.seed("tied", vec![doc! { "at": days_ago(40) }; 2_001]);
    let dates_only = doc! { "partialFilterExpression": { "at": { "$type": "date" } } };
    scenario.create_index("partial", doc! { "at": 1 }, dates_only);
    scenario.insert("partial", aged_documents(0..20, 40));
    let policies =
        ["plain", "arrays", "tied", "partial"].map(|name| scenario.managed_policy(name, "delete = true")).concat();
    let filtered = scenario.managed_policy("filtered", "delete = true\nfilter = '{\"_id\": {\"$gt\": 4}}'");
    scenario.write_policies(&(policies + &filtered));
    scenario.execute(doc! { "profile": 2 });
    scenario.run_once().expect_success();
    scenario.execute(doc! { "profile": 0 });

    for (name, index, left) in
        [("plain", "at", 0), ("filtered", "_id", 5), ("arrays", "_id", 1), ("tied", "_id", 0), ("partial", "_id", 0)]
    {
        let deletes = doc! { "op": "remove", "ns": scenario.namespace(name) };
        let plans = scenario.collection("system.profile").distinct("planSummary", deletes).run().unwrap();
        assert_eq!(plans, [Bson::from(format!("IXSCAN {{ {index}: 1 }}"))], "{name}");
        assert_eq!(scenario.count(name), left, "{name}");
    }
}

#[test]
fn an_index_that_answers_the_filter_spares_the_server_the_documents_that_stay() {
    let compound = (doc! { "state": -1, "at": 1, "payload": -1 }, doc! {});
    let partial = (doc! { "at": 1 }, doc! { "name": "closed", "partialFilterExpression": { "state": "closed" } });
    let descending = (doc! { "state": 1, "at": -1 }, doc! {});
    for (key, options) in [compound, partial, descending] {
        let (scenario, mut documents) = (Scenario::new(), aged_documents(0..3000, 40));
        for (number, document) in documents.iter_mut().enumerate() {
            let rare = [Bson::from("closed"), bson::bson!(["busy", "closed"]), "busy".into()];
            document.insert("state", rare.get(number % 1000).cloned().unwrap_or("open".into()));
        }
        scenario.seed("events", documents);
        scenario.insert("events", [doc! { "at": days_ago(1), "state": "closed" }]);
        let due = scenario.matching("events", doc! { "state": "closed", "at": { "$lt": days_ago(30) } });
        scenario.create_index("events", key.clone(), options);
        scenario.manage("events", "delete = true\nfilter = '{\"state\": \"closed\"}'");
        scenario.execute(doc! { "profile": 2 });
        scenario.run_once().expect_success();
        scenario.execute(doc! { "profile": 0 });

        assert_eq!((due.len(), scenario.count("events")), (6, 2995), "{key}");
        assert_same_documents(&scenario.archive().documents(), &due);
        let costly = doc! { "appName": "retentiond", "command.find": "events", "keysExamined": { "$gt": 100 } };
        assert_eq!(scenario.collection("system.profile").find_one(costly).run().unwrap(), None, "{key}");
    }
}

#[test]
fn a_partial_index_with_another_collation_hides_no_document() {
    let (scenario, mut documents) = (Scenario::new(), aged_documents(0..2, 40));
    scenario.execute(doc! { "create": "events", "collation": { "locale": "en", "strength": 2 } });
    documents.iter_mut().zip(["closed", "CLOSED"]).for_each(|(document, state)| _ = document.insert("state", state));
    let seeded = scenario.seed("events", documents);
    let closed = doc! { "name": "closed", "partialFilterExpression": { "state": "closed" }, "collation": { "locale": "simple" } };
    scenario.create_index("events", doc! { "at": 1 }, closed);
    scenario.manage("events", "filter = '{\"state\": \"closed\"}'");
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.archive().documents(), &seeded);
    scenario.execute(doc! { "dropIndexes": "events", "index": "at_1" });
    assert!(scenario.has_finding("events", "time-index-missing"), "{:?}", scenario.findings("events"));
}
