//! The policy file as it is written, with the place of each value.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Value};

pub type Text = Option<Spanned<String>>;
pub type List = Option<Spanned<Vec<Spanned<String>>>>;
/// Any type, so that `retain = 90` gets our message rather than the parser's.
pub type Quantity = Option<Spanned<Value>>;
pub type RawCount = Option<Spanned<i64>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub include: List,
    pub mongodb: Option<Spanned<MongodbTable>>,
    pub daemon: Option<Spanned<DaemonTable>>,
    pub audit: Option<Spanned<AuditTable>>,
    #[serde(default)]
    pub archives: BTreeMap<Spanned<String>, ArchiveTable>,
    #[serde(default)]
    pub policy: Vec<PolicyTable>,
    #[serde(default)]
    pub subjects: BTreeMap<Spanned<String>, BTreeMap<Spanned<String>, Value>>,
    #[serde(default)]
    pub waive: Vec<WaiveTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MongodbTable {
    pub uri: Text,
    pub uri_file: Text,
    pub uri_env: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DaemonTable {
    pub listen: Text,
    pub interval: Quantity,
    pub control_database: Text,
    pub lease: Quantity,
    pub concurrency: RawCount,
    pub max_clock_skew: Quantity,
    pub max_replication_lag: Quantity,
    pub pace: Text,
    #[serde(default)]
    pub watch: bool,
    pub log_format: Text,
    pub max_metric_collections: RawCount,
    pub token: Text,
    pub token_file: Text,
    pub token_env: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuditTable {
    pub concurrency: RawCount,
    pub query_timeout: Quantity,
    pub count_limit: RawCount,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArchiveTable {
    pub url: Spanned<String>,
    pub format: Text,
    #[serde(default)]
    pub options: BTreeMap<Spanned<String>, Spanned<Value>>,
    pub encryption: Option<EncryptionTable>,
    pub signing_key_file: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { identity_file = \"archive.key\" }")]
pub struct EncryptionTable {
    pub identity_file: Spanned<String>,
    #[serde(default)]
    pub recipients: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyTable {
    pub name: Spanned<String>,
    pub collections: Spanned<Vec<Spanned<String>>>,
    pub expiry: Spanned<String>,
    pub time_field: Text,
    pub time_format: Quantity,
    pub undated: Text,
    pub placeholder_dates: Text,
    pub retain: Quantity,
    pub retain_from: Text,
    pub year_ends: Text,
    pub retain_by: Option<Spanned<RetainByTable>>,
    pub keep_last: Option<Spanned<KeepLastTable>>,
    pub archive: Text,
    pub delete: Option<Spanned<bool>>,
    pub filter: Text,
    pub batch_size: Quantity,
    pub batch_age: Quantity,
    pub sweep_documents: RawCount,
    pub archive_retain: Quantity,
    pub export_after: Quantity,
    pub export_before: Quantity,
    pub reconcile_before: Quantity,
    pub brake: Option<bool>,
    pub brake_step: RawCount,
    #[serde(default)]
    pub columns: BTreeMap<Spanned<String>, Spanned<Value>>,
    pub fields: List,
    pub keep_if_referenced: Option<Spanned<Vec<ReferenceTable>>>,
    pub children: Option<Spanned<Vec<Spanned<ChildTable>>>>,
    pub max_rate: RawCount,
    pub max_per_cycle: RawCount,
    pub delete_windows: List,
    pub time_zone: Text,
    pub rollup: Option<Spanned<Vec<RollupTable>>>,
    #[serde(default)]
    pub allow_untested_server: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RollupTable {
    pub into: Spanned<String>,
    pub unit: Spanned<String>,
    pub bin_size: RawCount,
    pub time_zone: Text,
    pub by: List,
    pub fields: List,
    pub retain: Quantity,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReferenceTable {
    pub collection: Spanned<String>,
    pub field: Spanned<String>,
    pub key: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RetainByTable {
    pub field: Spanned<String>,
    pub collection: Spanned<String>,
    pub key: Text,
    pub value: Spanned<String>,
    pub values: Option<BTreeMap<String, Spanned<Value>>>,
    pub unit: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { count = 100, per = [\"room\"] }")]
pub struct KeepLastTable {
    pub count: Spanned<i64>,
    #[serde(default)]
    pub per: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChildTable {
    pub collection: Text,
    pub gridfs: Text,
    pub field: Text,
    pub key: Text,
    #[serde(default)]
    pub children: Vec<Spanned<ChildTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WaiveTable {
    pub code: Spanned<String>,
    pub collections: List,
    pub reason: Spanned<String>,
    pub until: Spanned<Value>,
}
