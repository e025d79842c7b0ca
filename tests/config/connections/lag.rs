//! Replication lag, where the URI does not lead to the members by their own names.

use super::*;

const LAGS: &str = "replication lag is over";

fn set_stall(member: &Server, mode: &str) {
    member.admin(doc! { "configureFailPoint": "rsSyncApplyStop", "mode": mode });
}

/// Writes until a stalled member is over two seconds behind.
fn outrun(primary: &Server) {
    let (traffic, stalled) = (primary.client().database("traffic"), DateTime::now());
    wait_until("the secondary is behind", || {
        let is_behind = seconds_ago(4) > stalled;
        traffic.run_command(doc! { "insert": "traffic", "documents": [{}], "writeConcern": { "w": 1 } }).run().unwrap();
        is_behind
    });
}

/// Makes the member look unreachable to retentiond alone.
fn hang_up_on_retentiond(member: &Server) {
    let data = doc! { "failCommands": ["hello", "isMaster"], "appName": "retentiond", "closeConnection": true };
    member.admin(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": data });
}

fn expect_deletion(scenario: &Scenario) {
    wait_until("deletion goes on", || {
        scenario.run_once();
        scenario.count("events") == 0
    });
}

fn deletion_waits_for(set: &ReplicaSet, stalled: &Server, uris: &[String]) {
    let mut scenario = Scenario::on(set.primary());
    scenario.seed("events", aged_documents(0..20, 40));
    scenario.set_daemon("max_replication_lag", "2s");
    set_stall(stalled, "alwaysOn");
    outrun(set.primary());
    for uri in uris {
        connect_by(&mut scenario, uri);
        let output = scenario.run_once();
        assert_eq!(scenario.count("events"), 20, "{uri}");
        output.expect_code(3).expect_stderr(LAGS);
    }
    set_stall(stalled, "off");
    expect_deletion(&scenario);
}

/// A fourth member is hidden.
fn with_horizons(size: usize) -> (ReplicaSet, [String; 2]) {
    let member = ServerBuilder::replica_set().tls().test_commands().parameter("disableSplitHorizonIPCheck", "true");
    let set = ReplicaSet::start_with("test", size, member, |position, member| {
        let mut settings = doc! { "horizons": { "outside": format!("localhost:{}", member.port()) } };
        if position == 3 {
            settings.extend(doc! { "hidden": true, "priority": 0, "votes": 0 });
        }
        settings
    });
    let outside = set.primary().uri().replace("//127.0.0.1", "//localhost");
    (set, ["&directConnection=true", "&replicaSet=test"].map(|option| format!("{outside}{option}")))
}

#[test]
fn a_secondary_is_waited_for_behind_a_horizon() {
    let (set, uris) = with_horizons(3);
    deletion_waits_for(&set, set.secondary(), &uris);
}

#[test]
fn behind_a_horizon_a_hidden_member_is_told_from_the_others() {
    let (set, uris) = with_horizons(4);
    set_stall(&set.members()[3], "alwaysOn");
    deletion_waits_for(&set, &set.members()[2], &uris);
}

#[test]
fn a_direct_connection_that_may_not_see_the_status_asks_the_members() {
    let set = ReplicaSet::of_three();
    let data = doc! { "failCommands": ["replSetGetStatus"], "errorCode": 13 };
    set.primary().admin(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": data });
    deletion_waits_for(&set, set.secondary(), &[format!("{}?directConnection=true", set.primary().uri())]);
}

#[test]
fn a_shard_that_only_mongos_reaches_is_judged_by_its_majority_commits() {
    let cluster = ServerBuilder::replica_set().start_two_shards();
    let mut scenario = cluster.scenario();
    cluster.admin(doc! { "enableSharding": scenario.control.name(), "primaryShard": "a" });
    cluster.split(&scenario, "events", "_id", 0);
    scenario.seed("events", aged_documents(0..20, 40));
    scenario.set_daemon("max_replication_lag", "2s");
    scenario.manage("events", "delete = true");
    let primary = cluster.b.primary();
    cluster.b.members().iter().for_each(hang_up_on_retentiond);
    // A member counts towards the majority once it has a write, so these must not even fetch.
    let set_fetching = |mode| {
        for member in cluster.b.members().iter().filter(|member| member.port() != primary.port()) {
            member.admin(doc! { "configureFailPoint": "stopReplProducer", "mode": mode });
        }
    };
    set_fetching("alwaysOn");
    outrun(primary);

    let output = scenario.run_once();
    assert_eq!(scenario.count("events"), 20);
    let output = output.expect_code(3).expect_stderr(LAGS);
    assert_eq!(output.stderr.matches("how long majority commits take").count(), 1, "{output}");

    set_fetching("off");
    expect_deletion(&scenario);
}
