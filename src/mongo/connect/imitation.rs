//! Services that speak MongoDB's protocol, but lack what the guarantees rest on.

use bson::{Bson, Document};

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "{0}, which is not supported: it expires and deletes by other rules than MongoDB, so retentiond cannot keep its \
     guarantees there; use the service's own TTL and backups"
)]
pub struct Imitation(&'static str);

const DOCUMENT_DB: Imitation = Imitation("Amazon DocumentDB");
const COSMOS_DB: Imitation = Imitation("Azure Cosmos DB");
/// It answers as DocumentDB does, which names itself nowhere.
const UNNAMED: Imitation = Imitation("Amazon DocumentDB or a service like it");

/// Domains are separated by spaces.
const DOMAINS: [(Imitation, &str); 2] = [
    (DOCUMENT_DB, ".docdb.amazonaws.com .docdb.amazonaws.com.cn .docdb-elastic.amazonaws.com"),
    (COSMOS_DB, ".cosmos.azure.com .cosmos.azure.cn .cosmos.azure.us .cosmosdb.azure.com .documents.azure.com"),
];

impl Imitation {
    /// `address` may have a port.
    pub fn at(address: &str) -> Option<Self> {
        let host = address.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        Some(DOMAINS.into_iter().find(|(_, domains)| domains.split(' ').any(|domain| host.ends_with(domain)))?.0)
    }

    /// Behind a tunnel or a private name, the replies to `buildInfo` and `hello` still tell.
    pub fn answering(build: &Document, hello: &Document) -> Option<Self> {
        let hosts = hello.get_array("hosts").into_iter().flatten().chain(hello.get("me"));
        let has_own_versions = hello.get_document("internal").is_ok_and(|own| own.contains_key("documentdb_versions"));
        let is_cosmos = build.contains_key("_t") || hello.contains_key("_t") || has_own_versions;
        // Before a login, MongoDB may leave out both.
        let has_no_source = build.contains_key("maxBsonObjectSize") && !build.contains_key("gitVersion");
        let named = hosts.filter_map(Bson::as_str).find_map(Self::at);
        named.or(is_cosmos.then_some(COSMOS_DB)).or(has_no_source.then_some(UNNAMED))
    }
}
