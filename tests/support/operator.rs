//! The commands with which an operator steers and watches one scenario.

use serde_json::Value;

use super::{Output, Scenario, wait_until};

impl Scenario {
    /// `retentiond ARGUMENTS --collection NS`.
    #[track_caller]
    pub fn run_on(&self, collection: &str, arguments: &[&str]) -> Output {
        self.run(&[arguments, &["--collection", &self.namespace(collection)]].concat())
    }

    #[track_caller]
    pub fn hold(&self, name: &str, collection: &str, query: &str) -> Output {
        self.run_on(collection, &["hold", "add", name, "--where", query, "--reason", "a lawsuit"])
    }

    /// For documents that are yet to come.
    #[track_caller]
    pub fn hold_ahead(&self, name: &str, collection: &str, query: &str) -> Output {
        self.run_on(collection, &["hold", "add", name, "--where", query, "--reason", "a lawsuit", "--allow-empty"])
    }

    #[track_caller]
    pub fn approve(&self) {
        self.run(&["approve", "--yes"]).expect_success();
    }

    #[track_caller]
    pub fn release_hold(&self, name: &str) -> Output {
        self.run(&["hold", "release", name, "--reason", "settled"])
    }

    /// The collection's entry in `status`.
    #[track_caller]
    pub fn status(&self, collection: &str) -> Value {
        let entry = self.entries(&["status"], "collections", collection).pop();
        entry.expect("`status` lists the collection")
    }

    #[track_caller]
    pub fn blockers(&self, collection: &str) -> Vec<String> {
        serde_json::from_value(self.status(collection)["blocked_by"].take()).unwrap()
    }

    #[track_caller]
    pub fn expect_blocker(&self, collection: &str, word: &str) {
        let blockers = self.blockers(collection);
        assert!(blockers.iter().any(|text| text.contains(word)), "no {word:?} in {blockers:?}");
    }

    /// The audit's findings about the collection, as `severity code`.
    #[track_caller]
    pub fn findings(&self, collection: &str) -> Vec<String> {
        let label = |finding: &Value| ["severity", "code"].map(|key| finding[key].as_str().unwrap()).join(" ");
        self.entries(&["audit"], "findings", collection).iter().map(label).collect()
    }

    #[track_caller]
    pub fn has_finding(&self, collection: &str, code: &str) -> bool {
        self.finding(collection, code).is_some()
    }

    #[track_caller]
    pub fn finding(&self, collection: &str, code: &str) -> Option<Value> {
        self.entries(&["audit"], "findings", collection).into_iter().find(|finding| finding["code"] == code)
    }

    /// Oldest first.
    #[track_caller]
    pub fn trail(&self) -> Vec<Value> {
        serde_json::from_value(self.report(&["trail"]).expect_success().json()["events"].take()).unwrap()
    }

    #[track_caller]
    pub fn trail_actions(&self) -> Vec<String> {
        self.trail().iter().map(|event| event["action"].as_str().unwrap().to_owned()).collect()
    }

    /// Returns once some daemon has begun two more turns on the collection, so that one has run from start to end. A
    /// check of a collection at rest counts as a turn.
    #[track_caller]
    pub fn wait_for_turn(&self, collection: &str) {
        let checked_at = || {
            let metrics = super::daemon::Metrics { text: super::client::get(self.port, "/metrics", &[]).ok()?.body };
            metrics.value("retentiond_last_success_timestamp_seconds", &self.labels(collection))
        };
        let epoch = || (self.lease(collection).map(|lease| lease["epoch"].clone()), checked_at());
        for _ in 0..2 {
            let before = epoch();
            // The end of a turn under way is no new one.
            let mut ends = vec![before.1];
            wait_until("another turn begins", || {
                let (lease, at) = epoch();
                ends.extend((ends.last() != Some(&at)).then_some(at));
                lease != before.0 || ends.len() > 2
            });
        }
    }

    pub fn lease(&self, collection: &str) -> Option<bson::Document> {
        self.control.collection("leases").find_one(bson::doc! { "_id": self.namespace(collection) }).run().unwrap()
    }

    #[track_caller]
    pub fn entries(&self, command: &[&str], list: &str, collection: &str) -> Vec<Value> {
        let mut entries: Vec<Value> = serde_json::from_value(self.report(command).json()[list].take()).unwrap();
        entries.retain(|entry| entry["namespace"] == *self.namespace(collection));
        entries
    }
}
