//! Where the connection string may come from, and where it must never go.

use std::fs;

use crate::support::*;

/// Runs a deleting policy with this `[mongodb]` table and environment.
fn deletes_with(mut scenario: Scenario, settings: &str, environment: &[(&str, &str)]) {
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.mongodb_settings = settings.to_owned();
    scenario.manage("events", "delete = true");
    Process::run(scenario.command(&["run", "--once"]).envs(environment.iter().copied())).expect_success();
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn the_uri_can_be_in_a_file_beside_the_policy_file() {
    let scenario = Scenario::new();
    fs::write(scenario.folder().join("uri"), replica_set().uri() + "\n").unwrap();
    deletes_with(scenario, "uri_file = 'uri'", &[]);
}

#[test]
fn the_uri_can_be_in_the_environment() {
    deletes_with(Scenario::new(), "uri_env = 'MY_URI'", &[("MY_URI", &replica_set().uri())]);
}

#[test]
fn the_uri_can_be_a_systemd_credential() {
    let credentials = temp_folder();
    fs::write(credentials.path().join("mongodb-uri"), replica_set().uri()).unwrap();
    deletes_with(
        Scenario::new(),
        "uri_file = '$CREDENTIALS_DIRECTORY/mongodb-uri'",
        &[("CREDENTIALS_DIRECTORY", credentials.path().to_str().unwrap())],
    );
}

#[test]
fn a_missing_secret_is_named() {
    let mut scenario = Scenario::new();
    for (key, name) in [("uri_file", "absent-file"), ("uri_env", "ABSENT_VARIABLE")] {
        scenario.mongodb_settings = format!("{key} = '{name}'");
        scenario.manage("events", "");
        scenario.run_once().expect_code(2).expect_stderr(name);
    }
}

#[test]
fn a_uri_that_is_given_in_place_of_a_file_or_variable_is_not_repeated() {
    let mut scenario = Scenario::new();
    for key in ["uri_file", "uri_env"] {
        scenario.mongodb_settings = format!("{key} = 'mongodb://keeper:hunter2@127.0.0.1'");
        scenario.manage("events", "");
        scenario.run_once().expect_code(2).expect_stderr("not the value").expect_nowhere("hunter2");
    }
}

#[test]
fn logs_and_metrics_hold_no_password_and_no_document_contents() {
    let server = ServerBuilder::replica_set().auth().start();
    server.admin(doc! { "createUser": "keeper", "pwd": "hunter2", "roles": ["root"] });
    let mut scenario = Scenario::on(&server);
    scenario.seed("events", [doc! { "at": days_ago(40), "card": "private-value" }, doc! { "at": "private-value" }]);

    scenario.mongodb_settings = format!("uri = {:?}", server.uri_as("keeper", "hunter3"));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_code(3).expect_nowhere("hunter3");

    scenario.mongodb_settings = format!("uri = {:?}", server.uri_as("keeper", "hunter2"));
    scenario.manage("events", "delete = true");
    let daemon = Daemon::start(scenario.command(&["run"]).env("RUST_LOG", "trace"), scenario.port);
    daemon.wait_for_metric("retentiond_deleted_documents_total", &scenario.labels("events"), 1.0);
    let metrics = daemon.metrics().text;
    let output = daemon.terminate().expect_success();
    assert!(!output.stderr.is_empty());
    for secret in ["hunter2", "private-value"] {
        assert!(!metrics.contains(secret), "{metrics}");
        assert!(!output.stderr.contains(secret), "{output}");
    }
}
