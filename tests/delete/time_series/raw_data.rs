//! The way to the buckets on 8.3, which has both `rawData` and `system.buckets`, and can store a time series as 9.0 does.

use serde_json::{Value, json};

use super::*;

/// The URI of a new user with this role.
fn user(server: &Server, mut role: Value, inherited: &[Document]) -> String {
    let name = format!("u{:08x}", rand::random::<u32>());
    role["createRole"] = name.as_str().into();
    let mut role = bson::serialize_to_document(&role).unwrap();
    role.insert("roles", inherited);
    server.admin(role);
    server.admin(doc! { "createUser": &name, "pwd": "password", "roles": [&name] });
    server.uri_as(&name, "password")
}

/// Audits, exports, rolls up, deletes, brakes and restores, under the roles that `roles` prints with `flags`.
/// Returns the commands that the server ran.
fn work_through(server: &Server, flags: &[&str]) -> Vec<Document> {
    let mut scenario = Scenario::on(server);
    create_series(&scenario, "m");
    scenario.execute(doc! { "create": "live", "timeseries": { "timeField": "at" }, "expireAfterSeconds": 30 * DAY });
    scenario.insert("m", measurements(days_ago(60), 300));
    scenario.insert("live", measurements(days_ago(20), 10));
    let (old, back) = (scenario.documents("m"), scenario.namespace("back"));
    let rollup = format!("rollup = [{{ into = '{}', unit = 'day' }}]", scenario.namespace("daily"));
    let filter = r#"filter = '{"value": {"$gte": 0}}'"#;
    let policies = scenario.managed_policy("m", &format!("delete = true\n{filter}\n{rollup}"))
        + &scenario.ttl_policy("live", "brake = true");
    scenario.write_policies(&policies);
    let [daemon, restorer] = [&["roles"][..], &["roles", "--for", "restore", "--into", &back]]
        .map(|roles| user(server, scenario.report(&[roles, flags].concat()).expect_success().json(), &[]));
    scenario.execute(doc! { "create": "system.profile", "capped": true, "size": 32 << 20 });
    scenario.execute(doc! { "profile": 2 });

    scenario.mongodb_settings = format!("uri = {daemon:?}");
    scenario.write_policies(&policies);
    scenario.report(&["audit"]).expect_nowhere("Unauthorized");
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("m"), scenario.find_archived("live", &[]).len()), (0, 10));
    assert!(scenario.count("daily") > 0);
    scenario.hold("case", "live", "{}").expect_success();
    assert_eq!(expiry(&scenario, "live"), None);

    scenario.mongodb_settings = format!("uri = {restorer:?}");
    scenario.write_policies(&policies);
    scenario.run_on("m", &["archive", "restore", "--into", &back]).expect_success();
    assert_eq!(unordered(&scenario.documents("back")), unordered(&old));

    let profile = scenario.matching("system.profile", doc! { "appName": "retentiond" });
    profile.iter().filter_map(|entry| entry.get_document("command").ok()?.try_into().ok()).collect()
}

fn is_on_system_buckets(command: &Document) -> bool {
    command.values().next().and_then(Bson::as_str).is_some_and(|name| name.starts_with("system.buckets"))
}

#[test]
fn no_command_is_on_system_buckets_where_the_role_allows_raw_data() {
    if !mongodb_at_least(8, 3) {
        return;
    }
    let server = ServerBuilder::replica_set().auth().start();
    let commands = work_through(&server, &["--server-version", "8.3"]);
    assert_eq!(commands.iter().find(|command| is_on_system_buckets(command)), None);
    assert!(commands.iter().any(|command| command.contains_key("rawData")));

    assert!(work_through(&server, &[]).iter().any(is_on_system_buckets), "the older role falls back");
}

#[test]
fn a_time_series_that_is_stored_as_in_9_0_is_served() {
    if !mongodb_at_least(8, 3) {
        return;
    }
    let server = ServerBuilder::replica_set().auth().viewless_time_series().start();
    let commands = work_through(&server, &["--server-version", "9.0"]);
    assert_eq!(commands.iter().find(|command| command.to_string().contains("system.buckets")), None);
}

#[test]
fn a_user_of_any_one_way_is_served_and_a_user_of_none_is_told_the_role() {
    if !mongodb_at_least(8, 3) {
        return;
    }
    let server = ServerBuilder::replica_set().auth().start();
    for (built_in, on_buckets, code) in [("readWrite", false, 0), ("read", true, 0), ("read", false, 3)] {
        let mut scenario = Scenario::on(&server);
        create_series(&scenario, "m");
        scenario.insert("m", measurements(days_ago(60), 10));
        let (database, control) = (scenario.database.name(), scenario.control.name());
        let remove = json!({ "resource": { "db": database, "system_buckets": "m" }, "actions": ["remove"] });
        let role = json!({ "createRole": "", "privileges": Vec::from_iter(on_buckets.then_some(remove)) });
        let inherited = [doc! { "role": built_in, "db": database }, doc! { "role": "readWrite", "db": control }];
        scenario.mongodb_settings = format!("uri = {:?}", user(&server, role, &inherited));
        scenario.manage("m", "delete = true");
        let output = scenario.run_once().expect_code(code);
        assert_eq!(output.stderr.contains("roles --server-version"), code != 0, "{output}");
        assert_eq!(scenario.count("m"), if code == 0 { 0 } else { 10 });
    }
}
