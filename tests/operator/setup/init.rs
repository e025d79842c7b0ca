//! `init`. It describes a whole server, so it has one to itself.

use std::fs;

use super::*;

#[test]
fn the_file_describes_what_exists_and_holds_no_password() {
    let server = ServerBuilder::standalone().auth().start();
    let scenario = Scenario::on(&server);
    let at = || doc! { "at": 1 };
    let partial = |name: &str, filter: Document| doc! { "name": name, "expireAfterSeconds": DAY, "partialFilterExpression": filter };
    let odd = "odd*\"'\n[[policy]] \\ ";
    scenario.create_index("sessions", at(), ttl(90_061));
    scenario.create_index("sessions", doc! { "at": -1 }, ttl(90 * DAY));
    scenario.create_index(odd, doc! { "a'\"b.c": 1 }, ttl(0));
    scenario.create_index("jobs", at(), partial("done", doc! { "state": "done", "n": { "$gt": 5_i64 } }));
    scenario.create_index("jobs", at(), partial("failed", doc! { "state": "failed", "since": { "$gt": days_ago(9) } }));
    scenario.create_index("millis", at(), ttl(86_400_000));
    scenario.execute(doc! { "create": "series", "timeseries": { "timeField": "t" }, "expireAfterSeconds": DAY });
    // No policy can be live for these.
    scenario.create_index("two_fields", at(), ttl(DAY));
    scenario.create_index("two_fields", doc! { "seen": 1 }, ttl(DAY));
    scenario.create_index("position", doc! { "visits.0.at": 1 }, ttl(DAY));
    scenario.create_index("hashed", doc! { "at": "hashed" }, ttl(DAY));
    scenario.insert("plain\nname", aged_documents(0..5, 400));
    scenario.execute(doc! { "create": "view", "viewOn": "sessions" });

    let (uri, path) = (server.uri(), scenario.config_path());
    let init = |more: &[&str]| Process::run(retentiond(&["init", "--uri", &uri]).args(more));
    let output = ["--output", path.to_str().unwrap()];
    let printed = init(&[]).expect_success().expect_nowhere("root-password").expect_stdout("in milliseconds").stdout;
    init(&output).expect_success();
    assert_eq!(fs::read_to_string(&path).unwrap(), printed);

    let checked = scenario.report(&["check"]).expect_success().json();
    assert_eq!(column(&checked, "policies", "retain"), ["1d", "1d", "1000d", "0s", "1d", "1d1h1min1s"], "{printed}");
    assert_eq!(column(&checked, "policies", "expiry"), ["ttl"; 6]);
    let audit = scenario.report(&["audit", "--uri", &uri]).json();
    expect_no_drift(&scenario, &audit);
    assert!(!column(&audit, "findings", "code").contains(&"policy-unmatched".into()), "{audit:#}");

    assert!(printed.contains("# expiry = \"never\"") && printed.contains("reach the same documents"), "{printed}");

    fs::write(&path, "mine").unwrap();
    init(&output).expect_code(2).expect_stderr("never overwritten");
    assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
}
