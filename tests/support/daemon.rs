//! A running `retentiond run`, seen from outside: signals, HTTP and the log.

use std::process::Command;

use nix::sys::signal::Signal;

use super::client::{self, Response};
use super::{Output, Process, wait_until};

/// Killed when dropped. Its log is printed if the test fails.
pub struct Daemon {
    pub process: Process,
    pub port: u16,
}

impl Daemon {
    /// Returns once the daemon answers on `port`, which need not mean that it is ready.
    #[track_caller]
    pub fn start(command: &mut Command, port: u16) -> Self {
        let mut daemon = Self { process: Process::spawn(command), port };
        wait_until("the daemon listens", || {
            assert!(daemon.process.is_running(), "the daemon exited");
            client::get(port, "/healthz", &[]).is_ok()
        });
        daemon
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(mut self) -> Output {
        self.signal(Signal::SIGTERM);
        self.process.wait()
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log holds {text:?}"), || self.log().contains(text));
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        client::get(self.port, path, &[]).unwrap()
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let response = self.get("/metrics");
        assert_eq!(response.status, 200);
        Metrics { text: response.body }
    }

    /// See [`Metrics::value`].
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.metrics().value(name, labels)
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        wait_until(&format!("{name}{labels:?} is {value}"), || self.metric(name, labels) == Some(value));
    }
}

/// One scrape.
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The sum of the series of this name that carry all of these labels, if there is one.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.text
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
            .filter(|(set, _)| set.is_empty() || set.starts_with('{'))
            .filter(|(set, _)| labels.iter().all(|(key, value)| has_label(set, key, value)))
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }
}

fn has_label(set: &str, key: &str, value: &str) -> bool {
    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    ['{', ','].iter().any(|lead| set.contains(&format!("{lead}{key}=\"{value}\"")))
}
