//! What kind of server this is, and its clock.

use std::{str::FromStr, time::Duration};

use bson::{Document, doc};

use super::{
    client::{Mongo, QUICK},
    error::MongoError,
};
use crate::model::Moment;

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

#[derive(Debug, thiserror::Error)]
#[error("write a version of MongoDB, such as 8.0 or 8.3.7")]
pub struct NotAVersion;

impl FromStr for Version {
    type Err = NotAVersion;

    fn from_str(text: &str) -> Result<Self, NotAVersion> {
        let mut parts = text.trim().trim_start_matches('v').split('.').map(str::parse);
        match (parts.next(), parts.next().unwrap_or(Ok(0))) {
            (Some(Ok(major)), Ok(minor)) => Ok(Self(major, minor)),
            _ => Err(NotAVersion),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Server {
    pub topology: Topology,
    pub version: Version,
    pub replica_set: Option<String>,
    /// The server's clock, from which every cutoff is taken.
    pub now: Moment,
    /// How far that clock is from the host's, beyond what the round trip explains.
    pub skew: Duration,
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
        let replica_set = hello.get_str("setName").ok().map(str::to_owned);
        let version = Version(parts.next().unwrap_or(0), parts.next().unwrap_or(0));
        let skew = now.since(Moment::host_now()).max(sent.since(now));
        Ok(Server { topology: Topology::of(&hello), version, replica_set, now, skew })
    }
}
