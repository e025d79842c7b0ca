//! What the server says of itself and of this connection: its kind, its clock and the user's rights.

use std::{str::FromStr, time::Duration};

use bson::{Bson, Document, doc};

use super::{Mongo, MongoError, QUICK, Tolerate};
use crate::model::{Moment, Namespace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    Standalone,
    ReplicaSet,
    Sharded,
}

impl Topology {
    pub(in crate::mongo) fn of(hello: &Document) -> Self {
        match (hello.get_str("msg"), hello.get_str("setName")) {
            (Ok("isdbgrid"), _) => Self::Sharded,
            (_, Ok(_)) => Self::ReplicaSet,
            _ => Self::Standalone,
        }
    }
}

/// Major and minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.trim().trim_start_matches('v').split('.').map(str::parse);
        match (parts.next(), parts.next().unwrap_or(Ok(0))) {
            (Some(Ok(major)), Ok(minor)) => Ok(Self(major, minor)),
            _ => Err("write a version of MongoDB, such as 8.0 or 8.3.7"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Server {
    pub topology: Topology,
    pub version: Version,
    /// The server's clock, from which every cutoff is taken.
    pub now: Moment,
    /// How far that clock is from the host's, beyond what the round trip explains.
    pub skew: Duration,
}

/// The user's privileges. `None` where nobody has logged in, or the server does not list them.
pub struct Rights(Option<Vec<Document>>);

impl Rights {
    /// True only if it is certain that the server would refuse.
    pub fn lacks(&self, action: &str, namespace: &Namespace) -> bool {
        let covers = |resource: &Document| {
            let names = |key, name: &str| resource.get_str(key).is_ok_and(|given| given.is_empty() || given == name);
            resource.contains_key("anyResource")
                || names("db", &namespace.database) && names("collection", &namespace.collection)
        };
        let allows = |privilege: &Document| {
            let mut actions = privilege.get_array("actions").into_iter().flatten().filter_map(Bson::as_str);
            privilege.get_document("resource").is_ok_and(covers)
                && actions.any(|one| one == action || one == "anyAction")
        };
        self.0.as_ref().is_some_and(|privileges| !privileges.iter().any(allows))
    }
}

impl Mongo {
    pub(in crate::mongo) async fn hello(&self) -> Result<Document, MongoError> {
        self.command("admin", doc! { "hello": 1 }, QUICK).await
    }

    pub async fn server(&self) -> Result<Server, MongoError> {
        let build = self.command("admin", doc! { "buildInfo": 1 }, QUICK).await?;
        let mut parts = build.get_str("version")?.split('.').map(|part| part.parse().unwrap_or(0));
        let sent = Moment::host_now();
        let hello = self.hello().await?;
        let now = Moment::from(*hello.get_datetime("localTime")?);
        let version = Version(parts.next().unwrap_or(0), parts.next().unwrap_or(0));
        let skew = now.since(Moment::host_now()).max(sent.since(now));
        Ok(Server { topology: Topology::of(&hello), version, now, skew })
    }

    /// The `authInfo` of this connection. It is empty where the server refuses to tell.
    pub(in crate::mongo) async fn login(&self, with_privileges: bool) -> Result<Document, MongoError> {
        let status = self.command("admin", doc! { "connectionStatus": 1, "showPrivileges": with_privileges }, QUICK);
        let status = status.await.tolerate(MongoError::is_forbidden)?.unwrap_or_default();
        Ok(status.get_document("authInfo").cloned().unwrap_or_default())
    }

    pub async fn rights(&self) -> Result<Rights, MongoError> {
        let login = self.login(true).await?;
        let listed = login.get_array("authenticatedUserPrivileges").ok();
        let privileges = listed.filter(|listed| !listed.is_empty());
        Ok(Rights(privileges.map(|listed| listed.iter().filter_map(Bson::as_document).cloned().collect())))
    }
}
