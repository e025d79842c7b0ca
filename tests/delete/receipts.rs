//! Old receipts are folded into one for each day, and every total stays the same.

use bson::{DateTime, Document};

use crate::support::*;

const HOUR: i64 = 3_600_000;

/// Three an hour from 1 January 2020, of one document each.
fn old_receipts(scenario: &Scenario, hours: i64) -> Vec<Document> {
    let receipt = |number: i64| {
        let at = DateTime::from_millis(1_577_836_800_000 + number / 3 * HOUR + number % 3);
        doc! {
            "_id": number.to_string(), "namespace": scenario.namespace("events"), "collection_uuid": "u", "policy": "events",
            "archive": null, "cutoff": at, "from": at, "to": at, "at": at, "deleted": 1_i64, "skipped": 2_i64,
        }
    };
    (0..hours * 3).map(receipt).collect()
}

fn totals(scenario: &Scenario) -> Vec<serde_json::Value> {
    let periods = [("2020-01-01", "2021-01-01"), ("2020-01-02T00:00:00+01:00", "2020-01-03T05:30:00Z")];
    let counts = |(from, to)| {
        let report = scenario.report(&["archive", "evidence", "--from", from, "--to", to]).expect_success().json();
        ["deleted", "deleted_without_copy", "skipped"].map(|count| report["collections"][0][count].clone())
    };
    periods.into_iter().flat_map(counts).collect()
}

#[test]
fn folding_changes_no_total_even_if_it_is_cut_off() {
    for scenario in [Scenario::new(), Scenario::on(standalone())] {
        let (receipts, old) = (scenario.control.collection::<Document>("receipts"), old_receipts(&scenario, 15 * 24));
        let delete_one = |id: i32| {
            scenario.insert("events", aged_documents(id..id + 1, 40));
            scenario.run_once().expect_success();
            receipts.count_documents(doc! { "at": { "$lt": days_ago(30) } }).run().unwrap()
        };
        scenario.seed("events", aged_documents(100..101, 1));
        scenario.manage("events", "delete = true");
        receipts.insert_many(&old).run().unwrap();
        let before = totals(&scenario);
        assert_eq!(before, [1080, 1080, 2160, 93, 93, 186]);
        assert_eq!([delete_one(0), delete_one(1)], [10 + 5 * 72, 15]);
        assert_eq!(totals(&scenario), before);

        // As if the daemon had died with these still to remove.
        receipts.insert_many(&old[50..200]).run().unwrap();
        scenario.control.collection::<Document>("progress").drop().run().unwrap();
        assert_eq!(totals(&scenario), before);
        assert_eq!(delete_one(2), 15);
        assert_eq!((totals(&scenario), scenario.deleted_by_receipts("events")), (before, 1083));
    }
}
