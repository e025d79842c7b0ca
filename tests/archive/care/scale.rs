//! The cost of a long history, in requests to the store.

use std::fs;

use super::*;

fn requests(scenario: &Scenario, arguments: &[&str]) -> usize {
    let output = Process::run(scenario.command(arguments).env("RETENTIOND_LOG", "debug")).expect_success();
    output.stderr.matches("store request").count()
}

#[test]
fn a_cycle_and_a_day_s_search_read_none_of_a_hundred_thousand_other_batches() {
    let scenario = Scenario::new();
    let noon = bson::DateTime::parse_rfc3339_str("2021-06-15T12:00:00Z").unwrap();
    scenario.seed("events", [doc! { "_id": 0, "at": noon }]);
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let collection = scenario.namespace("events");
    let cost = |id: i32| {
        scenario.insert("events", owned(id..id + 1, 40));
        let find = ["archive", "find", "--collection", &collection, "--from", "2021-06-15", "--to", "2021-06-16"];
        [requests(&scenario, &["run", "--once"]), requests(&scenario, &find)]
    };
    // The first batch of a month has no key filters to add to.
    cost(1);
    let short = cost(2);

    // One each ten minutes around that day. They are empty, so reading any of them would also fail the command.
    for sequence in (-50_144..50_144_i64).filter(|sequence| sequence.abs() > 144) {
        let from = noon.timestamp_millis() + sequence * 600_000;
        let date = bson::DateTime::from_millis(from).try_to_rfc3339_string().unwrap();
        let folder = scenario.archive_of("events").root().join(format!("year={}/month={}", &date[..4], &date[5..7]));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("_{:013}-{:06}_0_{from}_{}.json", 1, sequence + 50_144, from + 1)), "").unwrap();
    }
    // The search lists each year's folder, and there are two more now.
    assert_eq!(cost(3), [short[0], short[1] + 2]);
    assert!(short.iter().all(|requests| (1..45).contains(requests)), "{short:?}");
}
