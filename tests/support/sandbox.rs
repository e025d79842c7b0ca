//! Processes, folders and ports that last no longer than the test process, however it ends.
//!
//! Statics are never dropped and SIGKILL runs no destructor, so two small shells clean up. The first leads the
//! process group of every child, and kills that group when its input, a pipe from this process, closes. The second
//! waits for the first to go and removes the folder.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use rustix::fs::statvfs;
use tempfile::TempDir;

const MEMORY: &str = "/dev/shm";
const ROOM_FOR_SERVERS: u64 = 12 << 30;

struct Sandbox {
    root: PathBuf,
    for_servers: PathBuf,
    group_leader: Child,
    _sweeper: Child,
}

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
    let root = TempDir::with_prefix("retentiond-test-").unwrap().keep();
    let has_room = statvfs(MEMORY).is_ok_and(|disk| disk.f_bavail * disk.f_frsize >= ROOM_FOR_SERVERS);
    let in_memory = has_room.then(|| TempDir::with_prefix_in("retentiond-test-", MEMORY).ok()).flatten();
    let for_servers = in_memory.map_or(root.clone(), TempDir::keep);
    // An orphaned group with a stopped member is sent SIGHUP, which must not end the leader early.
    let mut group_leader =
        shell("trap '' HUP; read -r _; kill -s KILL 0").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // A dying server can still create a file, hence the retries.
    let sweeper = shell(r#"read -r _; for _ in 1 2 3; do rm -rf "$0" "$1" && break; sleep 1; done"#)
        .args([&root, &for_servers])
        .stdin(group_leader.stdout.take().unwrap())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    Sandbox { root, for_servers, group_leader, _sweeper: sweeper }
});

/// In a group of its own, so that Ctrl-C does not reach it.
fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).stderr(Stdio::null()).process_group(0);
    command
}

pub fn spawn(command: &mut Command) -> Child {
    let group = i32::try_from(SANDBOX.group_leader.id()).unwrap();
    command
        .process_group(group)
        .spawn()
        .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
}

pub fn temp_folder() -> TempDir {
    TempDir::with_prefix_in("t", &SANDBOX.root).unwrap()
}

/// In memory where there is room, since MongoDB syncs a file for each collection and index that a test creates.
pub fn server_folder() -> TempDir {
    TempDir::with_prefix_in("t", &SANDBOX.for_servers).unwrap()
}

/// A loopback TCP port that stays ours even while its server is down.
///
/// It lies below the range that the kernel gives to outgoing connections, and holding the UDP port of the same number
/// keeps other tests and other test runs away from it.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    for _ in 0..1000 {
        let address = (Ipv4Addr::LOCALHOST, rand::random_range(10_000..27_000));
        if let Ok(claim) = UdpSocket::bind(address)
            && TcpListener::bind(address).is_ok()
        {
            CLAIMS.lock().unwrap().push(claim);
            return address.1;
        }
    }
    panic!("no free loopback port");
}
