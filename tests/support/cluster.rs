//! A sharded cluster: a config server, two shards named `a` and `b`, and a `mongos`.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use bson::{Bson, Document, doc};
use mongodb::sync::{Client, Database};

use super::process::tail;
use super::{Deployment, Process, ReplicaSet, Scenario, Server, ServerBuilder, free_port, tools, wait_until};

/// Shared. Its balancer and TTL monitors are off, and `b` has two members beside its primary.
pub fn two_shards() -> &'static Cluster {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| ServerBuilder::replica_set().start_two_shards());
    &CLUSTER
}

pub struct Cluster {
    pub a: ReplicaSet,
    pub b: ReplicaSet,
    port: u16,
    _config: ReplicaSet,
    _mongos: Process,
}

impl ServerBuilder {
    /// A private cluster of such members.
    pub fn start_two_shards(self) -> Cluster {
        Cluster::start(self.test_commands(), 3, |_, _| doc! {})
    }

    /// The same, where `b` is a primary and an arbiter.
    pub fn start_shards_with_arbiter(self) -> Cluster {
        Cluster::start(self, 2, |position, _| doc! { "arbiterOnly": position == 1 })
    }
}

impl Cluster {
    fn start(member: ServerBuilder, size_of_b: usize, settings: fn(i32, &Server) -> Document) -> Self {
        // What a migration leaves behind goes at once, so that the range can come back.
        let shard = member.clone().argument("--shardsvr").parameter("orphanCleanupDelaySecs", "0");
        let [config, a, b] = thread::scope(|scope| {
            [("config", 1, member.argument("--configsvr")), ("a", 1, shard.clone()), ("b", size_of_b, shard)]
                .map(|(name, size, member)| scope.spawn(move || ReplicaSet::start_with(name, size, member, settings)))
                .map(|starting| starting.join().unwrap())
        });
        let port = free_port();
        let mut mongos = Process::spawn(
            Command::new(tools::server_program("mongos"))
                .args(["--bind_ip=127.0.0.1", "--nounixsocket", "--quiet", "--configdb", &config.seed_list()])
                .args([&format!("--port={port}"), "--setParameter=diagnosticDataCollectionEnabled=false"]),
        );
        wait_until("mongos listens", || {
            assert!(mongos.is_running(), "mongos exited:\n{}", tail(&mongos.stdout()));
            TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
        });
        let cluster = Self { a, b, port, _config: config, _mongos: mongos };
        cluster.admin(doc! { "balancerStop": 1 });
        // Without it, a set with an arbiter is refused as a shard.
        cluster.admin(doc! { "setDefaultRWConcern": 1, "defaultWriteConcern": { "w": "majority" } });
        for shard in [&cluster.a, &cluster.b] {
            cluster.admin(doc! { "addShard": shard.seed_list() });
        }
        cluster
    }

    #[track_caller]
    pub fn admin(&self, command: Document) -> Document {
        self.client().database("admin").run_command(command).run().unwrap()
    }

    /// Its database has `a` as the primary shard, which is the one that answers `listIndexes`.
    pub fn scenario(&self) -> Scenario {
        let mut scenario = Scenario::on(self);
        // One test stalls a secondary, and the others must not wait for it.
        scenario.set_daemon("max_replication_lag", "off");
        self.admin(doc! { "enableSharding": scenario.database.name(), "primaryShard": "a" });
        scenario
    }

    /// Shards a collection by `key`: values below `middle` lie on `a`, and the others on `b`.
    #[track_caller]
    pub fn split(&self, scenario: &Scenario, collection: &str, key: &str, middle: impl Into<Bson>) {
        let (namespace, middle) = (scenario.namespace(collection), doc! { key: middle.into() });
        self.admin(doc! { "shardCollection": &namespace, "key": { key: 1 }, "collation": { "locale": "simple" } });
        self.admin(doc! { "split": &namespace, "middle": &middle });
        self.move_chunk(&namespace, middle, "b");
    }

    /// A shard takes part in one migration at a time, and other tests have theirs.
    #[track_caller]
    pub fn move_chunk(&self, namespace: &str, find: Document, to: &str) {
        wait_until("the chunk has moved", || self.try_to_move_chunk(namespace, find.clone(), to));
    }

    pub fn try_to_move_chunk(&self, namespace: &str, find: Document, to: &str) -> bool {
        let command = doc! { "moveChunk": namespace, "find": find, "to": to, "_waitForDelete": true };
        self.client().database("admin").run_command(command).run().is_ok()
    }

    /// The scenario's database on `a` and on `b`, past `mongos`.
    pub fn directly(&self, scenario: &Scenario) -> [Database; 2] {
        [&self.a, &self.b].map(|shard| shard.client().database(scenario.database.name()))
    }
}

impl Deployment for Cluster {
    fn uri(&self) -> String {
        format!("mongodb://127.0.0.1:{}/", self.port)
    }

    fn client(&self) -> Client {
        Client::with_uri_str(format!("{}?w=majority", self.uri())).unwrap()
    }
}
