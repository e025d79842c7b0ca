//! What only the shards themselves can tell.

use super::*;

#[test]
fn the_monitor_of_each_shard_is_reported() {
    let scenario = sharded_events();
    scenario.create_ttl_index("events", DAY);
    scenario.write_policies("");
    let report = scenario.report(&["audit"]).json();
    for (position, name) in ["a", "b"].into_iter().enumerate() {
        let shard = &report["shards"][position];
        assert!(shard["name"] == name && shard["monitor_enabled"] == false, "{shard}");
        assert!(shard["replication_lag_seconds"].is_u64(), "{shard}");
        let mut findings = report["findings"].as_array().unwrap().iter();
        assert!(findings.any(|finding| {
            finding["code"] == "monitor-disabled" && finding["message"].as_str().unwrap().contains(&format!("`{name}`"))
        }));
    }
}

#[test]
fn a_shard_that_refuses_the_login_is_unknown() {
    let mut scenario = sharded_events();
    scenario.create_ttl_index("events", DAY);
    // The cluster keeps its users on the config server.
    let user = scenario.database.name().to_owned();
    two_shards().admin(doc! { "createUser": &user, "pwd": "secret", "roles": ["clusterMonitor", "readAnyDatabase"] });
    scenario.mongodb_settings = format!("uri = {:?}", two_shards().uri().replace("//", &format!("//{user}:secret@")));
    scenario.write_policies("");
    let report = scenario.report(&["audit"]).json();
    let shard = &report["shards"][1];
    assert!(shard["monitor_enabled"].is_null() && shard["replication_lag_seconds"].is_u64(), "{shard}");
    scenario.run(&["audit"]).expect_stdout("monitor on shard `b` is unknown").expect_nowhere("monitor-disabled");
}

#[test]
fn deletion_waits_for_the_secondaries_of_a_shard() {
    let mut scenario = sharded_events();
    scenario.seed("events", with_key(0..20, 40, on_both));
    scenario.set_daemon("max_replication_lag", "1s");
    scenario.manage("events", "delete = true");
    let stalled = two_shards().b.secondary();
    let set_stall = |mode| stalled.admin(doc! { "configureFailPoint": "rsSyncApplyStop", "mode": mode });
    set_stall("alwaysOn");
    wait_until("the audit sees the lag", || {
        scenario.insert("events", [doc! { "k": 1, "at": DateTime::now() }]);
        scenario.report(&["audit"]).json()["shards"][1]["replication_lag_seconds"].as_u64() > Some(1)
    });
    let mut daemon = scenario.spawn(&["run"]);
    let due = || scenario.matching("events", doc! { "at": { "$lt": days_ago(30) } }).len();
    wait_until("the daemon waits or deletes", || daemon.stderr().contains("replication lag is over") || due() < 20);
    let kept = due();
    set_stall("off");
    assert_eq!(kept, 20);
    wait_until("deletion goes on", || due() == 0);
    daemon.kill();
}
