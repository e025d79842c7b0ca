//! Parquet archives, as retentiond and DuckDB read them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use bson::{Binary, Decimal128, bson, oid::ObjectId, spec::BinarySubtype};
use serde_json::{Value, json};

use crate::support::*;

fn parquet_scenario() -> Scenario {
    let mut scenario = Scenario::new();
    scenario.archive_settings += "\nformat = 'parquet'";
    scenario
}

fn parquet_files(scenario: &Scenario) -> Vec<PathBuf> {
    scenario.archive().files().into_iter().filter(|file| file.extension().is_some_and(|end| end == "parquet")).collect()
}

/// Runs `query` after the manual's own views, which are pointed at the collection `events`.
fn duckdb(scenario: &Scenario, query: &str) -> Output {
    let views = include_str!("../../docs/parquet.md").split("```sql").nth(1).unwrap().split("```").next().unwrap();
    let views = views.replace("archive/shop/orders", scenario.archive_of("events").root().to_str().unwrap());
    let script = format!("SET autoinstall_known_extensions = false; {views} {query}");
    Process::run(
        Command::new(installed("duckdb", "duckdb")).env("HOME", scenario.folder()).args(["-json", "-c", &script]),
    )
}

fn rows(scenario: &Scenario, query: &str) -> Vec<Value> {
    duckdb(scenario, query).expect_success().json().as_array().unwrap().clone()
}

fn documents_in(scenario: &Scenario, view: &str) -> Vec<RawDocumentBuf> {
    let document =
        |row: &Value| RawDocumentBuf::from_bytes(hex::decode(row["bytes"].as_str().unwrap()).unwrap()).unwrap();
    rows(scenario, &format!("SELECT hex(_bson) AS bytes FROM {view}")).iter().map(document).collect()
}

fn date(text: &str) -> DateTime {
    DateTime::parse_rfc3339_str(format!("{text}T00:00:00Z")).unwrap()
}

/// A column's type, a value, and what DuckDB shows. `None` does not fit.
fn mapping_cases() -> Vec<(&'static str, Bson, Option<&'static str>)> {
    let decimal = |text: &str| Bson::from(text.parse::<Decimal128>().unwrap());
    let millis = |millis| Bson::from(DateTime::from_millis(millis));
    let id = "0123456789abcdef01234567";
    vec![
        ("string", bson!("é"), Some("é")),
        ("string", bson!(1), None),
        ("string", bson!(["a"]), None),
        ("bool", bson!(true), Some("true")),
        ("bool", bson!(1), None),
        ("int32", bson!(-5_i64), Some("-5")),
        ("int32", bson!(1_i64 << 31), None),
        ("int64", bson!(i64::MIN), Some("-9223372036854775808")),
        ("int64", bson!(i64::MAX), Some("9223372036854775807")),
        ("int64", bson!(1.0), None),
        ("int64", bson!("1"), None),
        ("double", bson!(0.1), Some("0.1")),
        ("double", bson!(f64::NAN), Some("nan")),
        ("double", bson!(3), Some("3.0")),
        ("double", bson!((1_i64 << 53) + 1), None),
        ("double", decimal("0.1"), None),
        ("decimal(6,2)", decimal("-12.500"), Some("-12.50")),
        ("decimal(6,2)", decimal("1E+3"), Some("1000.00")),
        ("decimal(6,2)", decimal("0E-6000"), Some("0.00")),
        ("decimal(6,2)", bson!(7), Some("7.00")),
        ("decimal(6,2)", decimal("0.001"), None),
        ("decimal(6,2)", decimal("10000"), None),
        ("decimal(6,2)", decimal("1E+6000"), None),
        ("decimal(6,2)", decimal("NaN"), None),
        ("decimal(6,2)", decimal("-Infinity"), None),
        ("decimal(6,2)", bson!(0.5), None),
        ("decimal", decimal("1234567890123456789012345.123456789"), Some("1234567890123456789012345.123456789")),
        ("date", millis(-62_135_596_800_000), Some("-62135596800000")),
        ("date", millis(253_402_300_799_999), Some("253402300799999")),
        ("date", millis(253_402_300_800_000), None),
        ("date", millis(i64::MIN), None),
        ("date", millis(i64::MAX), None),
        ("date", bson!("2020-01-01"), None),
        ("objectid", ObjectId::parse_str(id).unwrap().into(), Some(id)),
        ("objectid", bson!(id), None),
        ("binary", Binary { subtype: BinarySubtype::UserDefined(0x80), bytes: vec![0, 255] }.into(), Some(r"\x00\xFF")),
        ("binary", bson!("a"), None),
        ("json", bson!([1, "a"]), Some(r#"[{"$numberInt":"1"},"a"]"#)),
        ("json", Bson::Null, Some("null")),
    ]
}

#[test]
fn a_value_is_exact_in_its_column_or_null_and_counted() {
    let (scenario, cases) = (parquet_scenario(), mapping_cases());
    let values: Document =
        cases.iter().enumerate().map(|(n, (_, value, _))| (format!("c{n}"), value.clone())).collect();
    let nulls: Document = values.keys().map(|key| (key.clone(), Bson::Null)).collect();
    let at = days_ago(40);
    let seeded = scenario.seed(
        "events",
        [
            doc! { "_id": 0, "at": at, "v": values },
            doc! { "_id": 1, "at": at, "v": nulls },
            doc! { "_id": 2, "at": at },
        ],
    );
    let columns: Vec<_> = cases.iter().enumerate().map(|(n, (kind, ..))| format!("'v.c{n}' = '{kind}'")).collect();
    scenario.manage("events", &format!("delete = true\ncolumns = {{ _id = 'int64', {} }}", columns.join(", ")));
    scenario.run_once().expect_success().expect_stderr("do not fit");
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&documents_in(&scenario, "versions"), &seeded);

    let shown = cases.iter().enumerate().map(|(n, (kind, ..))| {
        format!("{}(\"v.c{n}\")::VARCHAR AS c{n}", if *kind == "date" { "epoch_ms" } else { "" })
    });
    let found =
        rows(&scenario, &format!("SELECT _id, {} FROM versions ORDER BY 1", shown.collect::<Vec<_>>().join(", ")));
    assert_eq!(found[2]["_id"], 2);
    let misfits = &Archive::manifest(&parquet_files(&scenario)[0])["misfits"];
    for (n, (kind, value, expected)) in cases.iter().enumerate() {
        let column: Vec<_> = found.iter().map(|row| row[format!("c{n}")].as_str()).collect();
        assert_eq!(column, [*expected, (*kind == "json").then_some("null"), None], "{value} as {kind}");
        assert_eq!(misfits[format!("v.c{n}")].as_u64(), expected.is_none().then_some(1), "{value} as {kind}");
    }
}

#[test]
fn identifiers_of_any_type_and_paths_through_arrays() {
    let (scenario, id) = (parquet_scenario(), ObjectId::new());
    let ids = [bson!(1), bson!("1"), id.into(), bson!({ "a": "b" })];
    scenario.seed("events", ids.map(|id| doc! { "_id": id, "at": date("2020-01-02"), "items": [{ "year": 1 }] }));
    scenario.manage("events", "columns = { built = { field = 'items.year', type = 'int32' } }");
    scenario.run_once().expect_success();
    let row = |kind, id: &str| json!({ "_id_type": kind, "_id": id, "time": 1_577_923_200_000_i64, "built": null });
    assert_eq!(
        rows(&scenario, "SELECT _id_type, _id, epoch_ms(_time) AS time, built FROM versions ORDER BY 1"),
        [row("int32", "1"), row("json", r#"{"a":"b"}"#), row("objectid", &id.to_hex()), row("string", "1")]
    );
    assert_eq!(Archive::manifest(&parquet_files(&scenario)[0])["misfits"], json!({ "built": 4 }));
}

#[test]
fn duckdb_opens_only_the_months_that_it_is_asked_for() {
    let scenario = parquet_scenario();
    let days = ["2020-01-31", "2020-02-01", "2020-02-29", "2021-02-01"];
    scenario.seed("events", days.map(|day| doc! { "at": date(day), "amount": 1.5 }));
    scenario.manage("events", "columns = { amount = 'double' }");
    scenario.run_once().expect_success();
    let query = "SELECT sum(amount) AS total FROM versions WHERE year = 2020 AND month = 2";
    assert_eq!(rows(&scenario, query), [json!({ "total": 3.0 })]);
    duckdb(&scenario, &format!("EXPLAIN ANALYZE {query}")).expect_success().expect_stdout("Scanning Files: 1/3");
}

#[test]
fn the_manuals_query_for_the_newest_versions_agrees_with_find() {
    let scenario = parquet_scenario();
    scenario.seed("events", aged_documents(0..30, 40));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    scenario.edit("events", 3, doc! { "payload": "edited" });
    scenario.edit("events", 4, doc! { "at": days_ago(41) });
    scenario.manage("events", "delete = true\ncolumns = { payload = 'string' }");
    scenario.run_once().expect_success();

    let newest = documents_in(&scenario, "newest");
    assert_eq!((documents_in(&scenario, "versions").len(), newest.len()), (32, 30));
    assert_same_documents(&newest, &scenario.find_archived("events", &[]));
    assert_eq!(rows(&scenario, "SELECT _id FROM newest WHERE payload = 'edited'"), [json!({ "_id": "3" })]);
}

#[test]
fn the_newest_version_of_a_bucket_replaces_all_of_its_measurements() {
    let scenario = parquet_scenario();
    scenario.execute(doc! { "create": "events", "timeseries": { "timeField": "at", "metaField": "source" } });
    let twin = doc! { "_id": 1, "at": date("2020-01-02"), "source": "a" };
    scenario.insert("events", [twin.clone(), twin.clone()]);
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    scenario.insert("events", [twin]);
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();

    let newest = documents_in(&scenario, "measurements");
    assert_eq!((documents_in(&scenario, "versions").len(), newest.len()), (5, 3));
    assert_same_documents(&newest, &scenario.find_archived("events", &[]));
}

#[test]
fn both_formats_lie_side_by_side() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..20, 40));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    scenario.edit("events", 3, doc! { "payload": "edited" });
    scenario.insert("events", aged_documents(20..30, 40));
    let expected = scenario.documents("events");
    scenario.archive_settings += "\nformat = 'parquet'";
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), documents_in(&scenario, "versions").len()), (0, 11));

    assert_eq!(scenario.report(&["archive", "verify"]).expect_success().json()["documents"], 31);
    let (from, into) = (scenario.namespace("events"), scenario.namespace("back"));
    scenario.run(&["archive", "restore", "--collection", &from, "--into", &into]).expect_success();
    assert_same_documents(&scenario.documents("back"), &expected);
}

#[test]
fn a_damaged_file_or_a_lost_manifest_is_reported_and_exported_again() {
    let scenario = parquet_scenario();
    let seeded = scenario.seed("events", [aged_documents(0..20, 40), aged_documents(20..40, 80)].concat());
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let files = parquet_files(&scenario);
    Archive::damage(&files[0]);
    fs::remove_file(Archive::manifest_path(&files[1])).unwrap();
    scenario.run(&["archive", "verify"]).expect_code(1).expect_stdout("SHA-256").expect_stdout("is missing");

    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    files[..2].iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_same_documents(&documents_in(&scenario, "newest"), &seeded);
}

#[test]
fn erasure_rewrites_a_file_with_the_columns_that_it_had() {
    let mut scenario = parquet_scenario();
    scenario.seed("events", ["alpha", "beta"].map(|name| doc! { "at": date("2020-01-02"), "name": name }));
    scenario.manage("events", "delete = true\ncolumns = { name = 'string' }");
    scenario.run_once().expect_success();
    scenario.archive_settings = scenario.archive_settings.replace("parquet", "bson");
    scenario.manage("events", "delete = true");
    let collection = scenario.namespace("events");
    scenario
        .run(&["archive", "erase", "--collection", &collection, "--where", r#"{"name": "alpha"}"#, "--yes"])
        .expect_success();
    assert_eq!(rows(&scenario, "SELECT name FROM versions"), [json!({ "name": "beta" })]);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn mistaken_columns_are_refused() {
    let check = |scenario: &Scenario, keys: &str, mend: &str| {
        scenario.manage("events", keys);
        scenario.run(&["check"]).expect_code(2).expect_stderr(mend);
    };
    check(&Scenario::new(), "columns = { a = 'string' }", "format = \"parquet\"");
    for (keys, mend) in [
        ("columns = { a = 'text' }", "write string, bool"),
        ("columns = { a = 'decimal(39,2)' }", "write string, bool"),
        ("columns = { a.b = 'string' }", "in quotes"),
        ("columns = { Year = 'int32' }", "taken"),
        ("columns = { a = 'int32', A = 'int32' }", "taken"),
        ("columns = { a = 'int32' }\nfields = ['ab']", "add it to `fields`"),
    ] {
        check(&parquet_scenario(), keys, mend);
    }
}
