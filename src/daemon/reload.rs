//! Changing to a new policy file, or keeping the old one.

use std::{path::Path, sync::Arc, time::Instant};

use sd_notify::NotifyState;

use super::{
    DaemonError,
    state::{Activity, Connection, Daemon},
    systemd::notify,
};
use crate::{
    mongo,
    policy::{self, Config, Secret},
};

/// The URI, and the token for the pages.
pub fn read_secrets(config: &Config) -> Result<(Secret, Option<Secret>), DaemonError> {
    let uri = config.uri.read()?;
    mongo::check_uri(&uri)?;
    Ok((uri, config.daemon.read_token()?))
}

pub fn load(path: &Path) -> Result<(Config, (Secret, Option<Secret>)), DaemonError> {
    let config = policy::load(path)?;
    read_secrets(&config).map(|secrets| (config, secrets))
}

impl Daemon {
    pub fn reload(&mut self, path: &Path) {
        notify(&[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>());
        let loaded = load(path);
        let cause = loaded.as_ref().err().map(|error| match error {
            DaemonError::Policy(error) => error.in_one_line.clone(),
            other => other.to_string(),
        });
        self.snapshot.send_modify(|snapshot| snapshot.reload_error = cause);
        match loaded {
            Err(error) => tracing::error!(%error, "the policy file was not reloaded; the old policy stays in force"),
            Ok((config, (uri, token))) => self.switch_to(uri, token, config),
        }
        notify(&[NotifyState::Ready]);
    }

    fn switch_to(&mut self, uri: Secret, token: Option<Secret>, config: Config) {
        let (old, new) = (&self.config.daemon, &config.daemon);
        if (old.listen, old.log_format) != (new.listen, new.log_format) {
            tracing::warn!("`listen` and `log_format` change only at a restart");
        }
        if uri != self.uri {
            self.connection = Connection::default();
        }
        self.connection.audit_memory = Arc::default();
        std::mem::take(&mut self.stop).cancel();
        let schedule = &mut self.schedule;
        for queue in [&mut schedule.turns, &mut schedule.racing, &mut schedule.ttl_checks] {
            queue.set(&[], Instant::now());
        }
        schedule.failing.clear();
        schedule.memories.clear();
        schedule.started.retain(|activity, _| !matches!(activity, Activity::Survey | Activity::Audit));
        tracing::info!(policies = config.policies.len(), "reloaded");
        (self.uri, self.config) = (uri, Arc::new(config));
        self.snapshot.send_modify(|snapshot| (snapshot.config, snapshot.token) = (self.config.clone(), token));
    }
}
