//! Collections and their indexes. Specifications stay plain documents, so that an odd one stops nothing.

use std::{collections::BTreeMap, time::Duration};

use bson::{Bson, Document, Uuid, doc};

use super::index::Index;
use crate::{
    model::Namespace,
    mongo::connect::{Mongo, MongoError, QUICK, Tolerate, Version, code, number},
};

/// The largest `expireAfterSeconds`. No value removes TTL from an index, so this one stands for "off".
pub const PARKED_TTL: Duration = Duration::from_secs(i32::MAX as u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    Capped,
    Clustered,
    TimeSeries,
    View,
}

#[derive(Clone, Debug)]
pub struct Collection {
    pub namespace: Namespace,
    pub kind: Kind,
    /// A time series has that of its buckets. A view has none.
    pub uuid: Option<Uuid>,
    pub options: Document,
    /// One half of a GridFS pair, `X.files` and `X.chunks`.
    pub is_gridfs: bool,
}

impl Collection {
    /// The time field that comes with the collection.
    pub fn own_time_field(&self) -> Option<&str> {
        match self.kind {
            Kind::TimeSeries => self.options.get_document("timeseries").ok()?.get_str("timeField").ok(),
            Kind::Clustered => Some("_id"),
            _ => None,
        }
    }

    pub fn keeps_pre_images(&self) -> bool {
        let images = self.options.get_document("changeStreamPreAndPostImages");
        images.is_ok_and(|images| images.get_bool("enabled").unwrap_or(false))
    }

    pub fn meta_field(&self) -> Option<&str> {
        self.options.get_document("timeseries").ok()?.get_str("metaField").ok()
    }

    /// The longest stretch of time that one bucket of a time series covers.
    pub fn bucket_span(&self) -> Option<Duration> {
        let options = self.options.get_document("timeseries").ok()?;
        Some(Duration::from_secs(number(options, "bucketMaxSpanSeconds").map_or(3600, i64::unsigned_abs)))
    }

    /// How far before its first measurement a bucket can start.
    pub fn bucket_rounding(&self) -> Duration {
        match self.options.get_document("timeseries").ok().and_then(|options| options.get_str("granularity").ok()) {
            Some("seconds") => Duration::from_secs(60),
            Some("minutes") => Duration::from_secs(3600),
            Some("hours") => Duration::from_secs(86_400),
            _ => self.bucket_span().unwrap_or_default(),
        }
    }

    pub fn collation(&self) -> Option<&Document> {
        self.options
            .get_document("collation")
            .ok()
            .filter(|collation| collation.get_str("locale").ok() != Some("simple"))
    }

    pub fn is_collated(&self) -> bool {
        self.collation().is_some()
    }

    /// Every TTL that this server acts on, parked ones included.
    pub fn working_ttls(&self, indexes: &[Index], version: Version) -> Vec<Ttl> {
        let own = self.own_time_field().zip(self.options.get("expireAfterSeconds").and_then(ttl_duration));
        let own = own.map(|(field, after)| Ttl { index: None, field: field.to_owned(), after, filter: doc! {} });
        let is_ignored = self.kind == Kind::Capped && version < Version(8, 0);
        let on_indexes = indexes.iter().filter(|index| !is_ignored && !index.is_clustered()).filter_map(|index| {
            let (field, _) = index.leading_field().filter(|_| index.key().len() == 1)?;
            let after = ttl_duration(index.0.get("expireAfterSeconds")?)?;
            let filter = index.partial_filter().cloned().unwrap_or_default();
            Some(Ttl { index: Some(index.name().to_owned()), field: field.to_owned(), after, filter })
        });
        own.into_iter().chain(on_indexes).collect()
    }
}

/// One way in which the TTL monitor removes documents from a collection.
#[derive(Clone, Debug, PartialEq)]
pub struct Ttl {
    /// `None` for the option of a time series or clustered collection.
    pub index: Option<String>,
    pub field: String,
    pub after: Duration,
    pub filter: Document,
}

impl Ttl {
    pub fn is_parked(&self) -> bool {
        self.after >= PARKED_TTL
    }
}

/// NaN and negative values count as zero, which is the soonest that a server acts on them.
pub fn ttl_duration(value: &Bson) -> Option<Duration> {
    let seconds: f64 = match value {
        Bson::Int32(seconds) => (*seconds).into(),
        Bson::Int64(seconds) => *seconds as f64,
        Bson::Double(seconds) => *seconds,
        Bson::Decimal128(seconds) => seconds.to_string().parse().ok()?,
        _ => return None,
    };
    Some(Duration::from_secs(seconds as u64).min(PARKED_TTL))
}

impl Mongo {
    /// The databases that this user may see.
    pub async fn databases(&self) -> Result<Vec<String>, MongoError> {
        let reply = self.command("admin", doc! { "listDatabases": 1, "nameOnly": true }, QUICK).await?;
        let names = reply.get_array("databases")?.iter().filter_map(|entry| entry.as_document()?.get_str("name").ok());
        Ok(names.map(str::to_owned).collect())
    }

    /// A database's collections and views, without `system.*`.
    pub async fn collections(&self, database: &str) -> Result<Vec<Collection>, MongoError> {
        self.list_collections(database, Document::new()).await
    }

    pub async fn describe(&self, namespace: &Namespace) -> Result<Option<Collection>, MongoError> {
        let name = &namespace.collection;
        // A single name is a direct look-up on the server; a list of names is a walk over the database.
        let mut found = self.list_collections(&namespace.database, doc! { "name": name }).await?;
        if found.iter().any(|collection| collection.uuid.is_none()) || gridfs_partner(name).is_some() {
            let names = [name.clone(), format!("system.buckets.{name}"), gridfs_partner(name).unwrap_or_default()];
            found = self.list_collections(&namespace.database, doc! { "name": { "$in": &names[..] } }).await?;
        }
        Ok(found.into_iter().find(|collection| collection.namespace == *namespace))
    }

    /// Fails unless `namespace` still names the collection with this UUID.
    pub async fn require_uuid(&self, namespace: &Namespace, uuid: Uuid) -> Result<(), MongoError> {
        let found = self.describe(namespace).await?.and_then(|collection| collection.uuid);
        if found == Some(uuid) { Ok(()) } else { Err(MongoError::Replaced) }
    }

    async fn list_collections(&self, database: &str, filter: Document) -> Result<Vec<Collection>, MongoError> {
        let entries = self.collect(database, doc! { "listCollections": 1, "filter": filter }, QUICK).await?;
        let by_name: BTreeMap<&str, &Document> =
            entries.iter().filter_map(|entry| Some((entry.get_str("name").ok()?, entry))).collect();
        let uuid = |name: &str| match by_name.get(name)?.get_document("info").ok()?.get("uuid")? {
            Bson::Binary(binary) => binary.to_uuid().ok(),
            _ => None,
        };
        let collections = by_name.iter().filter(|(name, _)| !name.starts_with("system.")).map(|(name, entry)| {
            let options = entry.get_document("options").cloned().unwrap_or_default();
            let kind = match entry.get_str("type") {
                Ok("view") => Kind::View,
                Ok("timeseries") => Kind::TimeSeries,
                _ if options.contains_key("clusteredIndex") => Kind::Clustered,
                _ if options.get_bool("capped").unwrap_or(false) => Kind::Capped,
                _ => Kind::Ordinary,
            };
            let uuid = uuid(name).or_else(|| uuid(&format!("system.buckets.{name}")));
            let is_gridfs = is_gridfs(name, |partner| by_name.contains_key(partner));
            Collection { namespace: Namespace::new(database, name), kind, uuid, options, is_gridfs }
        });
        Ok(collections.collect())
    }

    /// The finished indexes. A collection that is gone has none.
    pub async fn indexes(&self, namespace: &Namespace) -> Result<Vec<Index>, MongoError> {
        let listed = self.collect(&namespace.database, doc! { "listIndexes": &namespace.collection }, QUICK).await;
        let listed = listed.tolerate(|error| error.code() == Some(code::NAMESPACE_NOT_FOUND))?;
        Ok(listed.into_iter().flatten().map(Index).collect())
    }
}

/// The name of the other half, if this is the name of one half of a GridFS pair.
pub fn gridfs_partner(name: &str) -> Option<String> {
    match name.rsplit_once('.')? {
        (bucket, "files") => Some(format!("{bucket}.chunks")),
        (bucket, "chunks") => Some(format!("{bucket}.files")),
        _ => None,
    }
}

/// Whether the collection is one half of a GridFS bucket, given which others exist.
pub fn is_gridfs(name: &str, exists: impl Fn(&str) -> bool) -> bool {
    gridfs_partner(name).is_some_and(|partner| name.starts_with("fs.") || exists(&partner))
}
