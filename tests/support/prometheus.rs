//! A real Prometheus on the shipped scrape example and rules.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Process, client, free_port, installed, project_file, temp_folder, wait_for, wait_until};

pub fn promtool(arguments: &[&str]) -> Command {
    let mut command = Command::new(installed("prometheus", "promtool"));
    command.args(arguments).current_dir(project_file("config"));
    command
}

/// Killed when dropped.
pub struct Prometheus {
    process: Process,
    port: u16,
    _folder: TempDir,
}

impl Prometheus {
    /// Only the targets and the intervals differ from the example.
    pub fn scraping(ports: &[u16]) -> Self {
        let (folder, port) = (temp_folder(), free_port());
        let example = fs::read_to_string(project_file("config/prometheus.yml")).unwrap();
        let targets: Vec<String> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let (before, after) = example.split_once(r#"["127.0.0.1:9478"]"#).expect("the example's target");
        let config = format!("{before}{targets:?}{after}").replace("_interval: 30s", "_interval: 1s");
        fs::write(folder.path().join("prometheus.yml"), config).unwrap();
        fs::copy(project_file("config/prometheus-rules.yml"), folder.path().join("prometheus-rules.yml")).unwrap();
        let process = Process::spawn(
            Command::new(installed("prometheus", "prometheus"))
                .current_dir(folder.path())
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .arg(format!("--web.listen-address=127.0.0.1:{port}")),
        );
        let mut prometheus = Self { process, port, _folder: folder };
        wait_until("Prometheus is ready", || {
            assert!(prometheus.process.is_running(), "Prometheus exited");
            client::get(port, "/-/ready", &[]).is_ok_and(|response| response.status == 200)
        });
        prometheus
    }

    /// The `data` of an answer from the HTTP API.
    #[track_caller]
    pub fn api(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let client::Response { status, body, .. } =
            client::get(self.port, &format!("/api/v1/{path}"), parameters).unwrap();
        assert_eq!(status, 200, "{parameters:?}: {body}");
        serde_json::from_str::<Value>(&body).unwrap()["data"].take()
    }

    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<Value> {
        self.api("query", &[("query", query)])["result"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_data(&self, query: &str) -> Vec<Value> {
        wait_for(&format!("{query} has data"), || Some(self.query(query)).filter(|series| !series.is_empty()))
    }
}
