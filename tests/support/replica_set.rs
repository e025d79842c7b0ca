//! A replica set of several `mongod` processes.

use bson::{Document, doc};
use mongodb::sync::Client;

use super::{Deployment, Server, ServerBuilder, wait_for, wait_until};

/// Killed and removed when dropped.
pub struct ReplicaSet {
    name: String,
    members: Vec<Server>,
}

impl ReplicaSet {
    pub fn of_three() -> Self {
        Self::start("test", 3, ServerBuilder::replica_set().test_commands())
    }

    /// Returns once there is a primary and all others follow it. `member` can carry a role, such as `--shardsvr`.
    pub fn start(name: &str, size: usize, member: ServerBuilder) -> Self {
        Self::start_with(name, size, member, |_, _| doc! {})
    }

    /// `settings` adds to the configuration of the member at each position. The first becomes the primary.
    pub fn start_with(name: &str, size: usize, member: ServerBuilder, settings: fn(i32, &Server) -> Document) -> Self {
        let members = (0..size).map(|_| member.clone().member_of(name).launch()).collect();
        let set = Self { name: name.to_owned(), members };
        let host = |(id, member): (i32, &Server)| {
            doc! { "_id": id, "host": member.address() }.into_iter().chain(settings(id, member)).collect()
        };
        let hosts: Vec<Document> = (0..).zip(&set.members).map(host).collect();
        // Without chaining, a stalled secondary never holds up the other.
        let settings = doc! { "chainingAllowed": false, "heartbeatIntervalMillis": 500 };
        set.members[0].admin(doc! { "replSetInitiate": { "_id": name, "members": hosts, "settings": settings } });
        // Left alone, they would wait out the election timeout.
        wait_until("there is a primary", || !set.in_role(PRIMARY).is_empty() || stands(&set.members[0]));
        wait_until("the others follow it", || {
            ["secondary", "arbiterOnly", PRIMARY].map(|role| set.in_role(role).len()).iter().sum::<usize>() == size
        });
        set.primary();
        set
    }

    /// `name/host,host`, as `addShard` and `mongos --configdb` take it.
    pub fn seed_list(&self) -> String {
        format!("{}/{}", self.name, self.hosts())
    }

    pub fn members(&self) -> &[Server] {
        &self.members
    }

    pub fn primary(&self) -> &Server {
        wait_for("there is a primary", || self.in_role(PRIMARY).pop())
    }

    pub fn secondary(&self) -> &Server {
        wait_for("there is a secondary", || self.in_role("secondary").pop())
    }

    /// The primary steps down, and another member takes its place.
    pub fn fail_over(&self) {
        let old = self.primary();
        old.admin(doc! { "replSetStepDown": 1, "secondaryCatchUpPeriodSecs": 0, "force": true });
        // One of the others may lack the last writes, and cannot win.
        wait_until("another member is elected", || {
            self.members.iter().filter(|member| member.port() != old.port()).any(stands)
        });
        self.primary();
    }

    fn in_role(&self, role: &str) -> Vec<&Server> {
        self.members.iter().filter(|member| has_role(member, role)).collect()
    }

    fn hosts(&self) -> String {
        self.members.iter().map(Server::address).collect::<Vec<_>>().join(",")
    }
}

impl Deployment for ReplicaSet {
    fn uri(&self) -> String {
        format!("mongodb://{}/?replicaSet={}", self.hosts(), self.name)
    }

    fn client(&self) -> Client {
        Client::with_uri_str(format!("{}&w=majority", self.uri())).unwrap()
    }
}

const PRIMARY: &str = "isWritablePrimary";

fn has_role(member: &Server, role: &str) -> bool {
    member.is_up() && member.admin(doc! { "hello": 1 }).get_bool(role).unwrap_or(false)
}

/// Whether the member won the election that it called.
fn stands(member: &Server) -> bool {
    member.client().database("admin").run_command(doc! { "replSetStepUp": 1 }).run().is_ok()
}
