//! The policy file as it is written, with the place of each value.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Value};

pub type Text = Option<Spanned<String>>;
pub type List = Option<Spanned<Vec<Spanned<String>>>>;
/// Any type, so that `retain = 90` gets our message rather than the parser's.
pub type Quantity = Option<Spanned<Value>>;
pub type Count = Option<Spanned<i64>>;
pub type Switch = Option<Spanned<bool>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub include: List,
    pub mongodb: Option<Spanned<Mongodb>>,
    pub daemon: Option<Spanned<Daemon>>,
    pub audit: Option<Spanned<Audit>>,
    #[serde(default)]
    pub archives: BTreeMap<Spanned<String>, Archive>,
    #[serde(default)]
    pub policy: Vec<Policy>,
    #[serde(default)]
    pub waive: Vec<Waive>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mongodb {
    pub uri: Text,
    pub uri_file: Text,
    pub uri_env: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Daemon {
    pub listen: Text,
    pub interval: Quantity,
    pub control_database: Text,
    pub lease: Quantity,
    pub concurrency: Count,
    pub max_clock_skew: Quantity,
    pub max_replication_lag: Quantity,
    pub log_format: Text,
    pub max_metric_collections: Count,
    pub token: Text,
    pub token_file: Text,
    pub token_env: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Audit {
    pub concurrency: Count,
    pub query_timeout: Quantity,
    pub count_limit: Count,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    pub url: Spanned<String>,
    pub format: Text,
    #[serde(default)]
    pub options: BTreeMap<Spanned<String>, Spanned<Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub name: Spanned<String>,
    pub collections: Spanned<Vec<Spanned<String>>>,
    pub expiry: Spanned<String>,
    pub time_field: Text,
    pub time_format: Text,
    pub undated: Text,
    pub placeholder_dates: Text,
    pub retain: Quantity,
    pub archive: Text,
    pub delete: Switch,
    pub filter: Text,
    pub batch_size: Quantity,
    pub batch_age: Quantity,
    pub sweep_documents: Count,
    pub archive_retain: Quantity,
    pub export_after: Quantity,
    pub export_before: Quantity,
    pub reconcile_before: Quantity,
    pub brake: Switch,
    pub brake_step: Count,
    #[serde(default)]
    pub columns: BTreeMap<Spanned<String>, Spanned<Value>>,
    pub fields: List,
    pub keep_if_referenced: Option<Spanned<Vec<Reference>>>,
    pub max_rate: Count,
    pub max_per_cycle: Count,
    pub delete_windows: List,
    pub time_zone: Text,
    pub rollup: Option<Spanned<Vec<Rollup>>>,
    pub allow_untested_server: Switch,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rollup {
    pub into: Spanned<String>,
    pub unit: Spanned<String>,
    pub bin_size: Count,
    pub time_zone: Text,
    pub by: List,
    pub fields: List,
    pub retain: Quantity,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    pub collection: Spanned<String>,
    pub field: Spanned<String>,
    pub key: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Waive {
    pub code: Spanned<String>,
    pub collections: List,
    pub reason: Spanned<String>,
    pub until: Spanned<Value>,
}
