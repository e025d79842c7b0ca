//! Property tests of whole policy files, and of the values that only they hold.

use super::{SourceFile, read::parse, settings::validate};
use crate::{
    model::generate::for_damaged,
    policy::{ColumnType, Provider, StoreBucket},
};

const SAMPLE: &str = r#"[mongodb]
uri = "mongodb://127.0.0.1"
[daemon]
interval = "1m"
[archives."é"]
url = "cold"
format = "parquet"
[[policy]]
name = "日本"
collections = ["shop.orders", "t_*.é"]
expiry = "managed"
retain = "90d" # für immer
filter = '{"a": {"$gt": 1}}'
archive = "é"
batch_size = "8MiB"
columns = { a = "decimal(9,2)" }
delete_windows = ["Sat 22:00-06:00"]
time_zone = "UTC"
rollup = [{ into = "m.hourly", unit = "hour" }]
[[waive]]
code = "overdue"
collections = ["*.*"]
reason = "known"
until = 2027-01-31
"#;

#[test]
fn a_damaged_file_loads_or_is_refused_with_its_place() {
    let from_windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    for_damaged(2000, &[SAMPLE, &from_windows], |text| {
        let source = SourceFile { path: "/etc/sample.toml".into(), text: text.to_owned() };
        let Err(error) = parse(&source).and_then(|file| validate(&(source, file), &[])) else { return true };
        assert!(error.to_string().contains("--> /etc/sample.toml:"), "{error}");
        false
    });
}

#[test]
fn no_bucket_that_is_accepted_leaves_its_prefix() {
    for_damaged(3000, &["bucket/some/folder/", "b.1/a./.b", "b/../c"], |text| {
        let Some(bucket) = StoreBucket::parse(Provider::S3, text) else { return false };
        assert!(object_store::path::Path::parse(&bucket.prefix).is_ok());
        assert_eq!(StoreBucket::parse(Provider::S3, &format!("{}/{}", bucket.name, bucket.prefix)), Some(bucket));
        true
    });
}

#[test]
fn any_column_type_that_is_accepted_loads_again_once_written() {
    for_damaged(3000, &["Decimal(38, 9)", "decimal(1,0)", "long", "ObjectId"], |text| {
        let Ok(kind) = text.parse::<ColumnType>() else { return false };
        assert_eq!(kind.to_string().parse::<ColumnType>().unwrap(), kind);
        true
    });
}
