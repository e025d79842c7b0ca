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
fn a_missing_secret_is_named_by_its_key_and_line() {
    let mut scenario = Scenario::new();
    for key in ["uri_file", "uri_env"] {
        scenario.mongodb_settings = format!("{key} = 'ABSENT'");
        scenario.manage("events", "");
        scenario.run_once().expect_code(2).expect_stderr(key).expect_stderr("retentiond.toml:2:");
    }
}

const MONGODB: &str = "[mongodb]\nuri = 'mongodb://127.0.0.1:1'\n";

/// A file up to a line on which one of these keys belongs.
fn places_of_secrets() -> Vec<(String, &'static str)> {
    let options = |url: &str, others: &str| {
        let endpoint = "endpoint = 'https://127.0.0.1:1'";
        format!("{MONGODB}[archives.cold]\nurl = '{url}'\n[archives.cold.options]\n{endpoint}\n{others}")
    };
    vec![
        ("[mongodb]\n".into(), "uri"),
        (format!("{MONGODB}[daemon]\n"), "token"),
        (options("s3://b", "access_key_id = 'a'\n"), "secret_access_key"),
        (options("az://b", "account_name = 'a'\n"), "account_key"),
        (options("az://b", "account_name = 'a'\n"), "sas_token"),
        (options("gs://b", ""), "service_account_key"),
    ]
}

fn check(text: &str) -> Output {
    let folder = temp_folder();
    fs::write(folder.path().join("retentiond.toml"), text).unwrap();
    Process::run(retentiond(&["check", "--config", "retentiond.toml"]).current_dir(&folder))
}

#[test]
fn a_secret_that_is_typed_in_place_of_a_file_or_variable_is_not_shown() {
    for (start, stem) in places_of_secrets() {
        let line = format!("retentiond.toml:{}:", start.lines().count() + 1);
        for key in [format!("{stem}_file"), format!("{stem}_env")] {
            for value in ["hunter2468", "HUNTER_2468", "/ab/2468+c==", &"2468".repeat(100)] {
                let output = check(&format!("{start}{key} = '{value}'\n")).expect_code(2);
                output.expect_nowhere("2468").expect_stderr(&key).expect_stderr(&line);
            }
        }
    }
}

#[test]
fn a_secret_that_is_not_valid_toml_text_is_not_shown() {
    let misplaced = (format!("{MONGODB}[[policy]]\nname = 'a'\n"), "token");
    for (start, stem) in places_of_secrets().into_iter().chain([misplaced]) {
        for key in [stem.to_owned(), format!("{stem}_file"), format!("{stem}_env")] {
            for value in [
                "2468",
                "2468.5",
                "2468246824682468246824682468",
                "2468-01-01",
                "a2468",
                "'a2468",
                "['a2468']",
                "[\n'a2468' 'b'\n]",
                "{ a = 'a2468' }",
                "\"\"\"\nabc\na2468\\q\n\"\"\"",
                "'''\na2468",
            ] {
                check(&format!("{start}{key} = {value}\n")).expect_code(2).expect_nowhere("2468").expect_stderr(&key);
            }
            for wrapped in ["'abc'\na2468", "'abc'\na2468=='"] {
                check(&format!("{start}{key} = {wrapped}\n")).expect_code(2).expect_nowhere("2468");
            }
        }
    }
    check("a2468\n").expect_code(2).expect_nowhere("2468");
    check(&format!("{MONGODB}[daemon]\ntokn = 'a2468'\n")).expect_nowhere("2468").expect_stderr("`token`");
}

#[test]
fn a_uri_in_the_wrong_place_on_the_command_line_is_not_repeated() {
    let uri = "mongodb://keeper:hunter2@127.0.0.1:1";
    for arguments in [&[uri][..], &["audit", uri], &["check", "--config", uri], &["audit", "--format", uri]] {
        Process::run(&mut retentiond(arguments)).expect_code(2).expect_nowhere("hunter2");
    }
}

#[test]
fn a_reload_does_not_log_a_mistyped_secret() {
    let mut scenario = Scenario::new();
    scenario.manage("events", "");
    let mut daemon = scenario.start_daemon();
    scenario.set_daemon("token_file", "hunter2hunter2hunter2");
    scenario.manage("events", "");
    daemon.signal(Signal::SIGHUP);
    wait_until("the reload is refused", || daemon.log().contains("retentiond.toml:"));
    daemon.terminate().expect_nowhere("hunter2").expect_stderr("token_file");
}

#[test]
fn a_token_that_is_typed_in_place_of_its_path_is_not_shown_by_the_store() {
    let mut scenario = Scenario::new();
    let nowhere = format!("http://127.0.0.1:{}", free_port());
    scenario.archive_settings = format!(
        "url = 's3://b'\noptions = {{ endpoint = '{nowhere}', allow_http = true, \
         container_credentials_full_uri = '{nowhere}', container_authorization_token_file = 'hunter2' }}"
    );
    scenario.manage("events", "");
    scenario.run(&["archive", "list"]).expect_code(3).expect_nowhere("hunter2");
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
