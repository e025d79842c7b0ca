//! Managed expiry and restore across shards.

use std::thread;

use super::*;

/// Pairs that share `_id` and time, and differ in the shard key.
fn twins(ids: Range<i32>, keys: [impl Into<Bson> + Clone; 2]) -> Vec<Document> {
    let pair = |document: Document| {
        keys.clone().map(|key| document.clone().into_iter().chain([("k".to_owned(), key.into())]).collect())
    };
    aged_documents(ids, 40).into_iter().flat_map(pair).collect()
}

#[test]
fn twins_are_each_archived_deleted_and_restored() {
    let scenario = sharded_events();
    let seeded = scenario.seed("events", twins(0..50, [-1, 1]));
    assert_eq!(seeded.len(), 100);
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &seeded);

    let restore = |into: &str| {
        let (source, target) = (scenario.namespace("events"), scenario.namespace(into));
        scenario.report(&["archive", "restore", "--collection", &source, "--into", &target]).json()
    };
    two_shards().split(&scenario, "sharded", "k", 0);
    assert_eq!(restore("sharded")["restored"], 100);
    assert_eq!(restore("sharded")["already_present"], 100);
    assert_same_documents(&scenario.documents("sharded"), &seeded);
    // One shard has room for one of each pair, and the other is named.
    let report = restore("plain");
    assert_eq!([&report["restored"], &report["collisions"]["count"]], [50, 50]);
}

#[test]
fn a_twin_that_must_stay_does_not_go_with_the_other() {
    let cluster = two_shards();
    let scenario = cluster.scenario();
    // Under this collation the two keys are equal, and they still lie on different shards.
    scenario.execute(doc! { "create": "collated", "collation": { "locale": "en", "strength": 2 } });
    scenario.insert("claims", [doc! { "case": "open" }]);
    for name in ["binary", "collated"] {
        cluster.split(&scenario, name, "k", "a");
        let mut documents = twins(0..30, ["X", "x"]);
        // Each shard keeps some, so that every unit has both keys.
        for (id, pair) in documents.chunks_mut(2).enumerate() {
            let (field, value) = match id % 3 {
                0 => ("case", Bson::from("open")),
                1 => ("held", true.into()),
                _ => ("at", days_ago(1).into()),
            };
            pair[id % 2].insert(field, value);
        }
        let seeded = scenario.seed(name, documents);
        let staying = doc! { "$or": [{ "case": "open" }, { "held": true }, { "at": { "$gt": days_ago(2) } }] };
        let staying = scenario.matching(name, staying);
        assert_eq!((seeded.len(), staying.len()), (60, 30));
        let claims = scenario.namespace("claims");
        let kept = format!("keep_if_referenced = [{{ collection = '{claims}', field = 'case', key = 'case' }}]");
        scenario.manage(name, &format!("delete = true\n{kept}"));
        scenario.hold(name, name, r#"{"held": true}"#).expect_success();
        scenario.run(&["approve", "--yes"]).expect_success();
        scenario.run_once().expect_success();
        assert_same_documents(&scenario.documents(name), &staying);
        assert_same_documents(&[scenario.find_archived(name, &[]), staying].concat(), &seeded);
    }
}

#[test]
fn a_delete_goes_only_to_the_shards_that_hold_its_documents() {
    let scenario = sharded_events();
    scenario.seed("events", [with_key(0..20, 40, |_| -1), with_key(20..40, 1, |_| 1)].concat());
    let shards = two_shards().directly(&scenario);
    for shard in &shards {
        shard.run_command(doc! { "profile": 2 }).run().unwrap();
    }
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 20);
    let by_id = doc! { "$or": [{ "op": "remove" }, { "command.find": "events", "command.hint._id": 1 }] };
    let seen = shards.map(|shard| shard.collection::<Document>("system.profile").count_documents(by_id.clone()).run());
    assert_eq!(seen.map(Result::unwrap), [2, 0]);
}

#[test]
fn orphans_are_neither_counted_nor_archived() {
    let scenario = sharded_events();
    let owned = scenario.seed("events", with_key(0..300, 40, on_both));
    // As a migration leaves them: copies of documents that `b` owns, and some that it has deleted since.
    let [a, _] = two_shards().directly(&scenario);
    let copies = owned.iter().map(|document| Document::try_from(document.as_ref()).unwrap());
    let copies = copies.filter(|document| document.get_i32("k").unwrap() > 0);
    let orphans = copies.chain(with_key(300..320, 40, |_| 1)).chain([doc! { "_id": "undated", "k": 1 }]);
    a.collection("events").insert_many(orphans).run().unwrap();

    scenario.manage("events", "delete = true");
    let report = scenario.report(&["audit"]).json();
    let mut collections = report["collections"].as_array().unwrap().iter();
    let events = collections.find(|collection| collection["namespace"] == *scenario.namespace("events")).unwrap();
    assert_eq!([&events["overdue"]["count"], &events["never_expiring"]["count"]], [300, 0]);
    if !mongodb_at_least(6, 0) {
        // There a delete would take orphans with it, so it waits until the server has removed them.
        scenario.run_once().expect_code(3).expect_stderr("other documents than those verified");
        assert_same_documents(&scenario.documents("events"), &owned);
        a.collection::<Document>("events").delete_many(doc! { "k": { "$gt": 0 } }).run().unwrap();
    }
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.archive().documents(), &owned);
    assert_eq!((scenario.count("events"), scenario.deleted_by_receipts("events")), (0, 300));
}

#[test]
fn nothing_is_lost_while_chunks_migrate() {
    const CHUNKS: i32 = 3;
    const MOST_MOVES: i32 = 200;
    const ROUND: i32 = 300;
    let (cluster, scenario) = (two_shards(), sharded_events());
    let namespace = scenario.namespace("events");
    for middle in 1..CHUNKS {
        cluster.admin(doc! { "split": &namespace, "middle": { "k": middle } });
    }
    let young = scenario.seed("events", with_key(-200..0, 1, |id| id.rem_euclid(CHUNKS)));
    scenario.manage("events", "delete = true\nbatch_size = '16KiB'");
    let deleted = || scenario.deleted_by_receipts("events");
    let mut old: Vec<Document> = Vec::new();
    let daemon = scenario.start_daemon();
    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            let routes = ["a", "b"].into_iter().flat_map(|to| (0..CHUNKS).map(move |k| (k, to))).cycle();
            let mut moves = 0..MOST_MOVES;
            // Until chunks have gone both ways, and the daemon has deleted meanwhile.
            for (k, to) in routes {
                if moves.next().expect("the daemon deletes") >= 2 * CHUNKS && deleted() >= 2 * i64::from(ROUND) {
                    break;
                }
                cluster.move_chunk(&namespace, doc! { "k": k }, to);
            }
        });
        // There is always work for the daemon, but never a long backlog.
        while !mover.is_finished() {
            wait_until("the daemon keeps up", || old.len() as i64 - deleted() <= 3 * i64::from(ROUND));
            let first = old.len();
            let round = with_key(first as i32..first as i32 + ROUND, 40, |id| id % CHUNKS);
            scenario.insert("events", round.clone());
            old.extend(round);
            for document in old[first.saturating_sub(ROUND as usize)..].iter_mut().step_by(50) {
                let (this, payload) = (doc! { "_id": &document["_id"], "k": &document["k"] }, noise(100));
                let events = scenario.collection("events");
                if events.update_one(this, doc! { "$set": { "payload": &payload } }).run().unwrap().matched_count == 1 {
                    document.insert("payload", payload);
                }
            }
        }
    });
    wait_until("all that is due has gone", || scenario.count("events") <= young.len() as u64);
    drop(daemon);
    assert_same_documents(&scenario.documents("events"), &young);
    assert_same_documents(&scenario.find_archived("events", &[]), &old.iter().map(raw).collect::<Vec<_>>());
    assert_eq!(scenario.deleted_by_receipts("events"), old.len() as i64);
}

#[test]
fn a_version_from_before_the_collection_was_sharded_is_replaced() {
    let scenario = two_shards().scenario();
    scenario.create_index("events", doc! { "k": 1 }, doc! {});
    scenario.seed("events", with_key(0..4, 40, on_both));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    two_shards().split(&scenario, "events", "k", 0);
    scenario.edit("events", 1, doc! { "edited": true });
    scenario.run_once().expect_success();
    assert_eq!(scenario.archive().documents().len(), 5);
    assert_same_documents(&scenario.find_archived("events", &[]), &scenario.documents("events"));
}

#[test]
fn a_shard_with_an_arbiter_is_deleted_from_without_transactions() {
    let cluster = ServerBuilder::replica_set().start_shards_with_arbiter();
    let scenario = cluster.scenario();
    cluster.split(&scenario, "events", "k", 0);
    let seeded = scenario.seed("events", twins(0..600, [-1, 1]));
    scenario.manage("events", "delete = true");
    scenario.hold("case", "events", r#"{"_id": 7, "k": 1}"#).expect_success();
    scenario.run_once().expect_success().expect_stderr("arbiter");
    assert_eq!((scenario.count("events"), scenario.matching("events", doc! { "_id": 7, "k": 1 }).len()), (1, 1));
    assert_eq!(scenario.deleted_by_receipts("events"), 1199);
    assert_none_lost(&[scenario.find_archived("events", &[]), scenario.documents("events")].concat(), &seeded);
}
