//! `retentiond audit` against real servers.

mod caps;
mod causes;
mod conversions;
mod cost;
mod counts;
mod drift;
mod faults;
mod fixes;
mod placeholders;
mod savings;
mod series;
mod server;
mod truth;

use serde_json::Value;

use crate::support::*;

const DAY: i32 = 86_400;
const TTL_POLICY: &str = "expiry = 'ttl'\ntime_field = 'at'\nretain = '30d'\n";

/// One run's JSON report. Other tests share the server, so it is asked about one collection at a time.
struct Audit {
    report: Value,
    database: String,
}

impl Audit {
    #[track_caller]
    fn with(scenario: &Scenario, policies: &str) -> Self {
        scenario.write_policies(policies);
        Self { report: scenario.report(&["audit"]).json(), database: scenario.database.name().to_owned() }
    }

    fn about(&self, list: &str, collection: &str) -> Vec<&Value> {
        let namespace = format!("{}.{collection}", self.database);
        self.report[list].as_array().unwrap().iter().filter(|entry| entry["namespace"] == *namespace).collect()
    }

    /// As `severity code`, in the report's order.
    fn findings(&self, collection: &str) -> Vec<String> {
        self.about("findings", collection).into_iter().map(label).collect()
    }

    fn server_findings(&self) -> Vec<String> {
        let findings = self.report["findings"].as_array().unwrap();
        findings.iter().filter(|finding| finding["namespace"].is_null()).map(label).collect()
    }

    #[track_caller]
    fn finding(&self, collection: &str, code: &str) -> &Value {
        let findings = self.about("findings", collection);
        findings.iter().find(|finding| finding["code"] == code).unwrap_or_else(|| panic!("no {code} in {findings:#?}"))
    }

    #[track_caller]
    fn expect_text(&self, collection: &str, code: &str, part: &str, text: &str) {
        let written = self.finding(collection, code)[part].as_str().unwrap();
        assert!(written.contains(text), "{text:?} is not in {written:?}");
    }

    #[track_caller]
    fn collection(&self, collection: &str) -> &Value {
        self.about("collections", collection).first().expect("the collection is in the report")
    }

    /// Overdue and never expiring, each as `3`, `3+` or `null`.
    #[track_caller]
    fn counts(&self, collection: &str) -> [String; 2] {
        ["overdue", "never_expiring"].map(|name| {
            let count = &self.collection(collection)[name];
            format!("{}{}", count["count"], if count["exact"] == false { "+" } else { "" })
        })
    }
}

fn label(finding: &Value) -> String {
    format!("{} {}", finding["severity"].as_str().unwrap(), finding["code"].as_str().unwrap())
}

fn ttl(seconds: i32) -> Document {
    doc! { "expireAfterSeconds": seconds }
}

fn with_times(values: impl IntoIterator<Item = impl Into<Bson>>) -> Vec<Document> {
    values.into_iter().map(|value| doc! { "at": value.into() }).collect()
}

/// Enough healthy documents that the audit goes through an index instead of scanning.
fn padding(fields: Document) -> Vec<Document> {
    vec![fields; 300]
}

#[test]
fn a_reader_that_has_gone_does_not_hide_a_finding_from_the_exit_status() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..1, 1));
    scenario.write_policies(&scenario.policy("events", TTL_POLICY));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(scenario.command(&["audit"]).stdout(writer).status().unwrap().code(), Some(1));
}

#[test]
fn a_policy_file_from_the_environment_is_held_against_the_server_at_uri() {
    let mut scenario = Scenario::new();
    scenario.mongodb_settings = format!("uri = 'mongodb://127.0.0.1:{}'", free_port());
    scenario.seed("events", aged_documents(0..1, 1));
    scenario.write_policies(&scenario.policy("events", TTL_POLICY));
    let mut audit = retentiond(&["audit", "--uri", &replica_set().uri()]);
    Process::run(audit.env("RETENTIOND_CONFIG", scenario.config_path())).expect_code(1).expect_stdout("ttl-missing");
}
