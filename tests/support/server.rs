//! Real `mongod` processes on loopback.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use bson::{Bson, Document, doc};
use mongodb::sync::Client;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::process::tail;
use super::{Process, certificate, free_port, server_folder, tls_arguments, tools, wait_until};

const ROOT_USER: &str = "root";
const ROOT_PASSWORD: &str = "root-password";
/// A second loopback address of a TLS server, which its certificate does not name.
pub const UNCERTIFIED_HOST: &str = "127.0.0.2";

/// A shared one-node replica set whose TTL monitor is off. Leave its server-wide settings alone.
pub fn replica_set() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| ServerBuilder::replica_set().start());
    &SERVER
}

/// A shared server without transactions, whose TTL monitor is off.
pub fn standalone() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| ServerBuilder::standalone().start());
    &SERVER
}

/// A shared one-node replica set whose TTL monitor makes a pass each second.
pub fn ttl_replica_set() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| ServerBuilder::replica_set().ttl_monitor().start());
    &SERVER
}

/// Whatever a scenario can run on: one server, or several behind one URI.
pub trait Deployment {
    fn uri(&self) -> String;
    fn client(&self) -> Client;
}

impl Deployment for Server {
    fn uri(&self) -> String {
        self.uri()
    }

    fn client(&self) -> Client {
        self.client()
    }
}

/// Builds a private server, for tests that stop it or change it as a whole.
#[derive(Clone)]
pub struct ServerBuilder {
    set_name: Option<String>,
    auth: bool,
    tls: bool,
    ttl_monitor: bool,
    version: Option<String>,
    arguments: Vec<String>,
}

impl ServerBuilder {
    pub fn standalone() -> Self {
        Self { set_name: None, auth: false, tls: false, ttl_monitor: false, version: None, arguments: Vec::new() }
    }

    pub fn replica_set() -> Self {
        Self::standalone().member_of("test")
    }

    pub fn member_of(self, set_name: &str) -> Self {
        Self { set_name: Some(set_name.to_owned()), ..self }
    }

    /// Turns access control on. `Server::uri` and `Server::client` then act as root.
    pub fn auth(self) -> Self {
        Self { auth: true, ..self }
    }

    /// Requires TLS, under the tests' private CA.
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// Turns the TTL monitor on, with a pass each second.
    pub fn ttl_monitor(self) -> Self {
        Self { ttl_monitor: true, ..self }.parameter("ttlMonitorSleepSecs", "1")
    }

    /// Of another version than the one under test, where the run covers several.
    pub fn other_version(self) -> Self {
        Self { version: Some(tools::other_mongodb_version()), ..self }
    }

    /// Stores time series as 9.0 does, with no view and no `system.buckets`. It needs 8.3.
    pub fn viewless_time_series(self) -> Self {
        self.parameter("featureFlagCreateViewlessTimeseriesCollections", "true")
    }

    /// Allows `configureFailPoint`.
    pub fn test_commands(self) -> Self {
        self.parameter("enableTestCommands", "1")
    }

    pub fn parameter(self, name: &str, value: &str) -> Self {
        self.argument(&format!("--setParameter={name}={value}"))
    }

    pub fn argument(mut self, argument: &str) -> Self {
        self.arguments.push(argument.to_owned());
        self
    }

    pub fn start(self) -> Server {
        let server = self.launch();
        server.initialise();
        server
    }

    /// A server that listens, but belongs to no set yet.
    pub(super) fn launch(self) -> Server {
        let server = Server { process: Mutex::new(None), folder: server_folder(), port: free_port(), settings: self };
        server.launch();
        server
    }
}

/// Killed and removed when dropped.
pub struct Server {
    process: Mutex<Option<Process>>,
    folder: TempDir,
    port: u16,
    settings: ServerBuilder,
}

impl Server {
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn uri(&self) -> String {
        if self.settings.auth { self.uri_as(ROOT_USER, ROOT_PASSWORD) } else { self.uri_with("") }
    }

    /// For a user of the `admin` database.
    pub fn uri_as(&self, user: &str, password: &str) -> String {
        self.uri_with(&format!("{user}:{password}@"))
    }

    fn uri_with(&self, login: &str) -> String {
        let options = if self.settings.tls { format!("?tlsCAFile={}", certificate("ca.crt")) } else { String::new() };
        format!("mongodb://{login}{}/{options}", self.address())
    }

    /// What the members of a cluster with access control share.
    pub fn key_file(&self) -> PathBuf {
        self.folder.path().join("key")
    }

    /// A new client with its own connections.
    pub fn client(&self) -> Client {
        direct_client(&self.uri())
    }

    #[track_caller]
    pub fn admin(&self, command: Document) -> Document {
        self.client().database("admin").run_command(command).run().unwrap()
    }

    /// False after `stop` or `kill`.
    pub fn is_up(&self) -> bool {
        self.process.lock().unwrap().is_some()
    }

    /// A clean shutdown.
    pub fn stop(&self) {
        let mut process = self.take_process();
        process.signal(Signal::SIGTERM);
        process.wait();
    }

    pub fn kill(&self) {
        self.take_process().kill();
    }

    /// Starts again after `stop` or `kill`, with the same data and port.
    pub fn restart(&self) {
        self.launch();
        wait_until_writable(&self.client());
        // Until it has reloaded its keys, it refuses the signed cluster time that older clients send.
        if self.settings.auth && self.settings.set_name.is_some() {
            wait_until("mongod signs its cluster time", || {
                let reply = Bson::from(self.admin(doc! { "ping": 1 })).into_relaxed_extjson();
                reply["$clusterTime"]["signature"]["keyId"].as_i64().is_some_and(|id| id != 0)
            });
        }
    }

    fn take_process(&self) -> Process {
        self.process.lock().unwrap().take().expect("the server is running")
    }

    fn launch(&self) {
        let mut process = Process::spawn(&mut self.command());
        wait_until("mongod listens", || {
            assert!(process.is_running(), "mongod exited:\n{}", tail(&process.stdout()));
            TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).is_ok()
        });
        *self.process.lock().unwrap() = Some(process);
    }

    fn command(&self) -> Command {
        let settings = &self.settings;
        let mut command = Command::new(match &settings.version {
            Some(version) => tools::installed(&format!("mongodb-{version}"), "mongod"),
            None => tools::server_program("mongod"),
        });
        command
            .args(["--nounixsocket", "--quiet"])
            .arg(format!("--port={}", self.port))
            .arg("--dbpath")
            .arg(self.folder.path())
            // A 16 MiB document in a transaction does not fit the smallest cache.
            .arg("--wiredTigerCacheSizeGB=1")
            .arg("--setParameter=diagnosticDataCollectionEnabled=false")
            .arg(format!("--setParameter=ttlMonitorEnabled={}", settings.ttl_monitor))
            .args(&settings.arguments);
        if settings.tls {
            command.arg(format!("--bind_ip=127.0.0.1,{UNCERTIFIED_HOST}")).args(tls_arguments());
        } else {
            command.arg("--bind_ip=127.0.0.1");
        }
        if let Some(set_name) = &settings.set_name {
            command
                .args(["--replSet", set_name, "--oplogSize=256"])
                .arg("--setParameter=shutdownTimeoutMillisForSignaledShutdown=0");
        }
        if settings.auth {
            let key_file = self.key_file();
            fs::write(&key_file, "keyofthetestserver").unwrap();
            fs::set_permissions(&key_file, fs::Permissions::from_mode(0o600)).unwrap();
            command.arg("--keyFile").arg(key_file);
        }
        command
    }

    /// Until the first user exists, the server trusts loopback connections with these commands.
    fn initialise(&self) {
        let client = direct_client(&self.uri_with(""));
        let admin = client.database("admin");
        if let Some(set_name) = &self.settings.set_name {
            let set = doc! { "_id": set_name, "members": [{ "_id": 0, "host": self.address() }] };
            admin.run_command(doc! { "replSetInitiate": set }).run().unwrap();
        }
        wait_until_writable(&client);
        if self.settings.auth {
            let root = doc! { "createUser": ROOT_USER, "pwd": ROOT_PASSWORD, "roles": ["root"] };
            admin.run_command(root).run().unwrap();
        }
    }
}

fn direct_client(uri: &str) -> Client {
    let separator = if uri.contains('?') { '&' } else { '?' };
    Client::with_uri_str(format!("{uri}{separator}directConnection=true")).unwrap()
}

fn wait_until_writable(client: &Client) {
    wait_until("mongod accepts writes", || {
        let hello = client.database("admin").run_command(doc! { "hello": 1 }).run();
        hello.is_ok_and(|reply| reply.get_bool("isWritablePrimary").unwrap_or(false))
    });
}
