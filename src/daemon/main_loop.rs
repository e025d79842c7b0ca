//! The daemon's loop. It only starts tasks and notes their results, so nothing outside can hold it up.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use sd_notify::NotifyState;
use tokio::net::TcpListener;

use super::{
    DaemonError,
    reload::read_secrets,
    signals::{Request, Requests},
    state::{Activity, Daemon},
    systemd::{Systemd, notify},
    watch::FileWatch,
};
use crate::{
    http::{self, Snapshot},
    policy::Config,
    retention::daemon_name,
};

const TICK: Duration = Duration::from_millis(100);
/// Every command has a deadline, so a survey that takes this long means that the process is wedged.
const WEDGED: Duration = Duration::from_secs(3600);
/// Work is safe to abandon anywhere. This is only the time that it gets to finish tidily.
const STOP_GRACE: Duration = Duration::from_secs(20);
const SIGN_OFF_LIMIT: Duration = Duration::from_secs(1);

pub async fn run(path: &Path, config: Config) -> Result<(), DaemonError> {
    let (mut requests, mut systemd) = (Requests::listen()?, Systemd::new());
    let ((uri, token), address) = (read_secrets(&config)?, config.daemon.listen);
    let listener = TcpListener::bind(address).await.map_err(|error| DaemonError::Listen(address, error))?;
    let mut daemon = Daemon::new(config, uri, token);
    let serving = http::serve(listener, daemon.snapshot.subscribe());
    tokio::spawn(async {
        serving.await.inspect_err(|error| tracing::error!(%error, "metrics, health and pages are not served"))
    });
    tracing::info!(listen = %address, policies = daemon.config.policies.len(), "started");
    notify(&[NotifyState::Ready]);
    let mut watch = FileWatch::new();
    loop {
        if watch.wants_reload(&daemon, path) {
            daemon.reload(path);
        }
        daemon.start_what_is_due();
        daemon.start_status();
        let is_wedged = daemon.schedule.since_start(&Activity::Survey) > Some(WEDGED)
            && daemon.is_running(|activity| *activity == Activity::Survey);
        if !is_wedged {
            daemon.snapshot.send_modify(|snapshot| snapshot.heartbeat = Instant::now());
            systemd.feed_watchdog();
            let status = status_line(&daemon.snapshot.borrow());
            systemd.status(status);
        }
        tokio::select! {
            request = requests.next() => match request {
                Request::Reload => daemon.reload(path),
                Request::Stop => break,
            },
            Some(joined) = daemon.tasks.join_next_with_id() => daemon.note(joined),
            () = tokio::time::sleep(TICK) => {}
        }
    }
    notify(&[NotifyState::Stopping]);
    daemon.stop.cancel();
    let deadline = Instant::now() + STOP_GRACE;
    let is_awaited =
        |activity: &Activity| matches!(activity, Activity::Turn(_) | Activity::TtlCheck(_) | Activity::Prune);
    while daemon.is_running(is_awaited) && Instant::now() < deadline {
        systemd.feed_watchdog();
        if let Ok(Some(joined)) = tokio::time::timeout(TICK, daemon.tasks.join_next_with_id()).await {
            daemon.note(joined);
        }
    }
    if let Some(mongo) = daemon.connection.mongo.as_ref().filter(|_| daemon.announced.is_some()) {
        // A record that stays lapses by itself.
        let control = mongo.control(&daemon.config.daemon.control_database);
        let _ = tokio::time::timeout(SIGN_OFF_LIMIT, control.remove_daemon(&daemon_name(&daemon.config))).await;
    }
    tracing::info!("stopped");
    Ok(())
}

fn status_line(snapshot: &Snapshot) -> String {
    let Some(report) = snapshot.report.as_ref().filter(|_| snapshot.is_mongodb_up) else {
        return if snapshot.is_mongodb_up { "first audit under way" } else { "waiting for MongoDB" }.into();
    };
    let failing = snapshot.work.values().filter(|work| work.error.is_some()).count();
    format!("collections: {}, findings: {}, failing: {failing}", report.collections.len(), report.findings.len())
}
