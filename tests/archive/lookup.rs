//! Look-ups by `_id` and by a subject's field, which pass over the other batches.

use std::fs;

use bson::oid::ObjectId;

use crate::support::*;

const MONTHS: i32 = 12;

/// A batch for each month, whose `_id`s interleave so that only a filter can tell them apart.
fn orders() -> Vec<Document> {
    let order =
        |id: i32| doc! { "_id": id, "at": days_ago(40 + 31 * i64::from(id % MONTHS)), "customer": format!("c{id}") };
    (0..10 * MONTHS).map(order).collect()
}

fn manage(scenario: &Scenario, keys: &str) {
    let subjects = format!("[subjects.customer]\n'{}' = 'customer'\n", scenario.namespace("orders"));
    scenario.write_policies(&(subjects + &scenario.managed_policy("orders", keys)));
}

#[test]
fn find_hold_and_erase_read_only_the_batches_that_can_match() {
    let (mut scenario, proxy) = (Scenario::new(), Proxy::before(Service::Minio.port()));
    scenario.use_store(Service::Minio, proxy.port, &Service::Minio.credentials());
    let documents = scenario.seed("orders", orders());
    manage(&scenario, "delete = true");
    scenario.run_once().expect_success();
    let files_read = |work: &dyn Fn()| {
        let before = proxy.requests().len();
        work();
        let read = proxy.requests().split_off(before).into_iter().filter(|request| request.method == "GET");
        read.map(|request| request.path())
            .filter(|path| path.ends_with(".zst"))
            .collect::<std::collections::HashSet<_>>()
            .len()
    };
    assert_eq!(files_read(&|| drop(scenario.find_archived("orders", &[]))), 12);
    for query in [["--id", "17"], ["--where", "{_id: NumberLong(17)}"], ["--where", "{customer: 'c17'}"]] {
        assert_eq!(files_read(&|| assert_eq!(scenario.find_archived("orders", &query), documents[17..18])), 1);
    }
    assert_eq!(files_read(&|| assert!(scenario.find_archived("orders", &["--id", "5000"]).is_empty())), 0);
    assert!(files_read(&|| drop(scenario.hold("case", "orders", "{customer: 'c3'}").expect_stdout("1 archived"))) <= 2);
    // With the new revision, and the batch that shows the field's type.
    let erase = ["archive", "erase", "--where", "{customer: 'c17'}", "--yes"];
    assert!(files_read(&|| drop(scenario.run_on("orders", &erase).expect_stdout("Erased 1 copies"))) <= 4);
    assert_eq!(files_read(&|| assert!(scenario.find_archived("orders", &["--id", "17"]).is_empty())), 0);
    assert_eq!(scenario.find_archived("orders", &["--id", "29"]), documents[29..30]);
}

#[test]
fn a_filter_never_hides_a_match() {
    let scenario = Scenario::new();
    let values = [
        Bson::Null,
        7.0.into(),
        bson::bson!(["a", ["b"]]),
        bson::bson!({ "n": 1_i64 }),
        Bson::Decimal128("7.00".parse().unwrap()),
    ];
    let at = |position: usize| days_ago(40 + 31 * position as i64);
    let with_values =
        values.iter().enumerate().map(|(id, value)| doc! { "_id": id as i32, "at": at(id), "customer": value });
    scenario.seed("orders", with_values.chain([doc! { "_id": 9, "at": at(9) }]));
    manage(&scenario, "");
    scenario.run_once().expect_success();
    for query in [
        doc! { "customer": 7 },
        doc! { "customer": null },
        doc! { "customer": "a" },
        doc! { "customer": ["b"] },
        doc! { "customer": ["a", ["b"]] },
        doc! { "customer": { "n": 1 } },
        doc! { "customer.n": 1 },
        doc! { "customer": { "$gte": 7 } },
        doc! { "$or": [{ "_id": 0 }, { "customer": { "$exists": false } }] },
    ] {
        let found =
            scenario.find_archived("orders", &["--where", &Bson::from(&query).into_relaxed_extjson().to_string()]);
        assert_same_documents(&found, &scenario.matching("orders", query));
    }
}

#[test]
fn a_version_with_another_subject_is_found_by_its_id() {
    let scenario = Scenario::new();
    scenario.seed("orders", orders());
    manage(&scenario, "");
    scenario.run_once().expect_success();
    scenario.edit("orders", 17, doc! { "customer": "another", "at": days_ago(31) });
    manage(&scenario, "delete = true");
    scenario.approve();
    scenario.run_once().expect_success();
    assert!(scenario.find_archived("orders", &["--where", "{customer: 'c17'}"]).is_empty());
    scenario
        .run_on("orders", &["archive", "erase", "--where", "{customer: 'c17'}", "--yes"])
        .expect_stdout("Erased 2 copies");
    assert!(scenario.archive().files_with("another").is_empty());
}

#[test]
fn batches_whose_filters_are_missing_or_damaged_are_read() {
    let scenario = Scenario::new();
    let documents = scenario.seed("orders", orders());
    manage(&scenario, "delete = true");
    scenario.run_once().expect_success();
    let packs: Vec<_> =
        scenario.archive().files().into_iter().filter(|file| file.to_string_lossy().contains("/_keys/")).collect();
    assert_eq!(packs.len(), 12);
    for harm in [Archive::damage, |file: &std::path::Path| fs::remove_file(file).unwrap()] {
        packs.iter().for_each(|file| harm(file));
        assert_eq!(scenario.find_archived("orders", &["--id", "17"]), documents[17..18]);
    }
}

#[test]
fn an_id_is_read_as_explain_reads_it() {
    let (scenario, id) = (Scenario::new(), ObjectId::new());
    let ids: [Bson; 5] = [42.into(), "42".into(), "43".into(), id.into(), "-a b".into()];
    scenario.seed("orders", ids.iter().map(|id| doc! { "_id": id, "at": days_ago(60) }));
    scenario.manage("orders", "delete = true");
    scenario.run_once().expect_success();
    let shell = format!("ObjectId('{id}')");
    for (typed, position) in [("42", 0), ("'42'", 1), ("43", 2), (&id.to_hex(), 3), (&shell, 3), ("-a b", 4)] {
        let found = scenario.find_archived("orders", &["--id", typed]);
        assert_eq!(
            found.iter().map(|one| Bson::try_from(one.get("_id").unwrap().unwrap()).unwrap()).collect::<Vec<_>>(),
            [ids[position].clone()]
        );
    }
    let restore =
        |id| scenario.run_on("orders", &["archive", "restore", "--into", &scenario.namespace("back"), "--id", id]);
    restore("42").expect_success();
    restore("44").expect_code(3).expect_stderr("no archived document");
    assert_eq!(scenario.count("back"), 1);
}
