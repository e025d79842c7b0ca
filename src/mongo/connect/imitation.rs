//! Services that speak MongoDB's protocol, but lack what the guarantees rest on.

use std::fmt;

use bson::{Bson, Document};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Imitation {
    DocumentDb,
    CosmosDb,
    /// It answers as DocumentDB does, which names itself nowhere.
    Unnamed,
}

const DOMAINS: [(&str, Imitation); 8] = [
    (".docdb.amazonaws.com", Imitation::DocumentDb),
    (".docdb.amazonaws.com.cn", Imitation::DocumentDb),
    (".docdb-elastic.amazonaws.com", Imitation::DocumentDb),
    (".cosmos.azure.com", Imitation::CosmosDb),
    (".cosmos.azure.cn", Imitation::CosmosDb),
    (".cosmos.azure.us", Imitation::CosmosDb),
    (".cosmosdb.azure.com", Imitation::CosmosDb),
    (".documents.azure.com", Imitation::CosmosDb),
];

impl fmt::Display for Imitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::DocumentDb => "Amazon DocumentDB",
            Self::CosmosDb => "Azure Cosmos DB",
            Self::Unnamed => "Amazon DocumentDB or a service like it",
        };
        write!(
            f,
            "{name}, which is not supported: it expires and deletes by other rules than MongoDB, so retentiond cannot \
             keep its guarantees there; use the service's own TTL and backups"
        )
    }
}

impl Imitation {
    /// `address` may have a port.
    pub fn at(address: &str) -> Option<Self> {
        let host = address.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        DOMAINS.into_iter().find(|(domain, _)| host.ends_with(domain)).map(|(_, imitation)| imitation)
    }

    /// Behind a tunnel or a private name, the replies to `buildInfo` and `hello` still tell.
    pub fn answering(build: &Document, hello: &Document) -> Option<Self> {
        let hosts = hello.get_array("hosts").into_iter().flatten().chain(hello.get("me"));
        let has_own_versions = hello.get_document("internal").is_ok_and(|own| own.contains_key("documentdb_versions"));
        let is_cosmos = build.contains_key("_t") || hello.contains_key("_t") || has_own_versions;
        // Before a login, MongoDB may leave out both.
        let has_no_source = build.contains_key("maxBsonObjectSize") && !build.contains_key("gitVersion");
        let named = hosts.filter_map(Bson::as_str).find_map(Self::at);
        named.or(is_cosmos.then_some(Self::CosmosDb)).or(has_no_source.then_some(Self::Unnamed))
    }
}
