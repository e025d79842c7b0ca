//! What the daemon tells systemd, heard on a socket of the test's own.

use std::os::unix::net::UnixDatagram;
use std::time::Instant;

use crate::support::*;

struct Manager(UnixDatagram);

impl Manager {
    fn start_daemon(scenario: &Scenario) -> (Self, Daemon) {
        let path = scenario.folder().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = scenario.command(&["run"]);
        command.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "2000000");
        // The watchdog speaks only to the process named here, and the shell keeps its id through `exec`.
        let mut shell = std::process::Command::new("/bin/sh");
        shell
            .args(["-c", r#"WATCHDOG_PID=$$ exec "$0" "$@""#])
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        (Self(socket), Daemon::start(&mut shell, scenario.port))
    }

    /// Skips to the next message with a line that starts so, and returns it.
    #[track_caller]
    fn expect(&self, start: &str) -> String {
        let (started, mut buffer) = (Instant::now(), [0; 4096]);
        while started.elapsed() < PATIENCE {
            let length = self.0.recv(&mut buffer).expect(start);
            let message = String::from_utf8_lossy(&buffer[..length]);
            if message.lines().any(|line| line.starts_with(start)) {
                return message.into_owned();
            }
        }
        panic!("no {start} message came");
    }
}

#[test]
fn it_reports_ready_status_reloading_and_stopping() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.manage("events", "delete = true");
    let (manager, mut daemon) = Manager::start_daemon(&scenario);
    manager.expect("READY=1");
    manager.expect("STATUS=");

    // systemd waits for READY after a reload, whether or not the file was good.
    for keys in ["delete = true", "retain = 90"] {
        scenario.manage("events", keys);
        daemon.signal(Signal::SIGHUP);
        assert!(manager.expect("RELOADING=1").contains("MONOTONIC_USEC="));
        manager.expect("READY=1");
    }

    daemon.signal(Signal::SIGTERM);
    manager.expect("STOPPING=1");
    daemon.process.wait().expect_success();
}

#[test]
fn it_is_ready_and_feeds_the_watchdog_between_cycles_while_mongodb_is_down() {
    let mut scenario = Scenario::new();
    scenario.mongodb_settings = format!("uri = 'mongodb://127.0.0.1:{}'", free_port());
    scenario.set_daemon("interval", "1h");
    scenario.manage("events", "");
    let (manager, _daemon) = Manager::start_daemon(&scenario);
    manager.expect("READY=1");
    for _ in 0..3 {
        manager.expect("WATCHDOG=1");
    }
}

#[test]
fn the_unit_signals_a_reload_with_nothing_but_the_shell() {
    let unit = std::fs::read_to_string(project_file("systemd/retentiond.service")).unwrap();
    let line = unit.lines().filter_map(|line| line.strip_prefix("ExecReload=")).next_back().unwrap();
    let script = line.strip_prefix("/bin/sh -c ").expect("a minimal system has no /bin/kill").trim_matches('\'');
    let scenario = Scenario::new();
    scenario.manage("events", "");
    let daemon = scenario.start_daemon();
    let mut reload = std::process::Command::new("/bin/sh");
    reload.args(["-c", script]).env("PATH", scenario.folder()).env("MAINPID", daemon.process.id().to_string());
    Process::run(&mut reload).expect_success();
    daemon.wait_for_log("reloaded");
}
