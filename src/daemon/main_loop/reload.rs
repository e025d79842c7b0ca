//! Changing to a new policy file, or keeping the old one.

use std::{sync::Arc, time::Instant};

use super::Daemon;
use crate::{
    daemon::DaemonError,
    mongo,
    policy::{self, Config, Secret},
};

pub(super) fn checked_uri(config: &Config) -> Result<Secret, DaemonError> {
    let uri = config.uri.read()?;
    mongo::check_uri(&uri)?;
    Ok(uri)
}

impl Daemon {
    pub(super) fn reload(&mut self) {
        self.systemd.reloading();
        let loaded = policy::load(&self.path)
            .map_err(DaemonError::from)
            .and_then(|config| Ok((checked_uri(&config)?, config.daemon.read_token()?, config)));
        self.snapshot.send_modify(|snapshot| snapshot.was_reload_successful = loaded.is_ok());
        match loaded {
            Err(error) => tracing::error!(%error, "the policy file was not reloaded; the old policy stays in force"),
            Ok((uri, token, config)) => self.switch_to(uri, token, config),
        }
        self.systemd.ready();
    }

    fn switch_to(&mut self, uri: Secret, token: Option<Secret>, config: Config) {
        let (old, new) = (&self.config.daemon, &config.daemon);
        if (old.listen, old.log_format) != (new.listen, new.log_format) {
            tracing::warn!("`listen` and `log_format` change only at a restart");
        }
        if uri != self.uri {
            (self.mongo, self.listener, self.late) = (None, None, Arc::default());
        }
        std::mem::take(&mut self.stop).cancel();
        for queue in [&mut self.queue, &mut self.racing, &mut self.guards] {
            queue.set(&[], Instant::now());
        }
        self.failing.clear();
        (self.survey.started, self.audit.started) = (None, None);
        tracing::info!(policies = config.policies.len(), "reloaded");
        (self.uri, self.config) = (uri, Arc::new(config));
        self.snapshot.send_modify(|snapshot| (snapshot.config, snapshot.token) = (self.config.clone(), token));
    }
}
