//! `--where`, held against a real server on seeded documents and queries.

use bson::{Binary, Bson, DateTime, Document, bson, oid::ObjectId, spec::BinarySubtype};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

fn scalar(random: &mut StdRng) -> Bson {
    let decimal = |text: &str| Bson::Decimal128(text.parse().unwrap());
    let binary = |bytes: &[u8]| Bson::Binary(Binary { subtype: BinarySubtype::Generic, bytes: bytes.to_vec() });
    let values = [
        bson!(null),
        bson!(0),
        bson!(1),
        bson!(1_i64),
        bson!(1.0),
        bson!(-0.0),
        bson!(0.1),
        bson!(-2),
        bson!(f64::NAN),
        bson!(f64::NEG_INFINITY),
        bson!(9_007_199_254_740_993_i64),
        bson!(9_007_199_254_740_992.0),
        decimal("1.00"),
        decimal("0.1"),
        decimal("NaN"),
        decimal("-2E+3"),
        bson!(""),
        bson!("a"),
        bson!("B"),
        bson!("é"),
        bson!(true),
        bson!(false),
        DateTime::from_millis(-1).into(),
        DateTime::from_millis(5).into(),
        binary(b"z"),
        binary(b"aa"),
        ObjectId::from_bytes([7; 12]).into(),
        Bson::Timestamp(bson::Timestamp { time: 1, increment: 1 }),
    ];
    values.choose(random).unwrap().clone()
}

fn value(random: &mut StdRng, depth: u32) -> Bson {
    match random.random_range(0..if depth == 0 { 1 } else { 4 }) {
        0 | 1 => scalar(random),
        2 => (0..random.random_range(0..3)).map(|_| value(random, depth - 1)).collect(),
        _ => fields(random, depth - 1).into(),
    }
}

fn fields(random: &mut StdRng, depth: u32) -> Document {
    let present: Vec<&str> =
        ["a", "b", "0"].into_iter().filter(|name| random.random_bool(if *name == "0" { 0.15 } else { 0.7 })).collect();
    present.into_iter().map(|name| (name.to_owned(), value(random, depth))).collect()
}

fn query(random: &mut StdRng, depth: u32) -> Document {
    let path = *["a", "b", "a", "a.a", "a.b", "a.0", "b.1", "a.0.a", "a.a.b", "a.b.0"].choose(random).unwrap();
    match random.random_range(0..if depth == 0 { 7 } else { 9 }) {
        0 | 1 => doc! { path: value(random, 1) },
        2 => doc! { path: { "$in": [scalar(random), value(random, 1), scalar(random)] } },
        3 => doc! { path: { "$exists": random.random_bool(0.5) } },
        4 => doc! { path: { "$gte": scalar(random), "$lt": scalar(random) } },
        5 | 6 => doc! { path: { *["$gt", "$gte", "$lt", "$lte", "$eq"].choose(random).unwrap(): value(random, 1) } },
        7 => doc! { "$and": [query(random, depth - 1), query(random, depth - 1)] },
        _ => doc! { "$or": [query(random, depth - 1), query(random, depth - 1)] },
    }
}

#[test]
fn where_means_what_it_means_to_the_server() {
    let seed = std::env::var("RETENTIOND_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = StdRng::seed_from_u64(seed);
    let scenario = Scenario::new();
    let documents =
        (0..400).map(|id| doc! { "_id": id, "at": days_ago(40) }.into_iter().chain(fields(&mut random, 3)).collect());
    let seeded = scenario.seed("events", documents.collect::<Vec<Document>>());
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let mut selective = 0;
    for _ in 0..300 {
        let query = query(&mut random, 2);
        let text = Bson::from(&query).into_canonical_extjson().to_string();
        let output = scenario.run_on("events", &["archive", "find", "--output", "bson", "--where", &text]);
        // A random query can have a mistake, and what it matches is printed all the same.
        let is_mistaken =
            ["has the type", "with the field", "swap its"].iter().any(|cause| output.stderr.contains(cause));
        assert!(output.status.success() != is_mistaken, "seed {seed}: {text}: {output}");
        let (found, expected) = (ids(&split_documents(&output.stdout_bytes)), ids(&scenario.matching("events", query)));
        let odd = seeded.iter().find(|one| {
            found.contains(&one.get_i32("_id").unwrap()) != expected.contains(&one.get_i32("_id").unwrap())
        });
        assert!(found == expected, "seed {seed}: {text} on {}", Document::try_from(odd.unwrap().as_ref()).unwrap());
        selective += usize::from(!found.is_empty() && found.len() < seeded.len());
    }
    assert!(selective > 150, "only {selective} queries told documents apart");
    let printed = scenario.run(&["archive", "find", "--collection", &scenario.namespace("events")]).expect_success();
    assert_same_documents(&parse_json_lines(&printed.stdout), &seeded);
}

#[test]
fn other_operators_are_refused_by_name() {
    let scenario = Scenario::new();
    scenario.manage("events", "");
    for (condition, name) in [
        (r#"{"a": {"$regex": "x"}}"#, "$regex"),
        (r#"{"$or": [{"a": {"$size": 1}}]}"#, "$size"),
        (r#"{"$where": "1"}"#, "$where"),
    ] {
        scenario
            .run(&["archive", "find", "--collection", "a.b", "--where", condition])
            .expect_code(2)
            .expect_stderr(&format!("`{name}`"));
    }
}

#[test]
fn a_replaced_version_does_not_match_for_the_newest() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(0..6, 40));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    scenario.edit("events", 0, doc! { "owner": "nobody" });
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario.find_archived("events", &["--where", ALPHA])), [3]);
    assert_eq!(ids(&scenario.find_archived("events", &["--where", ALPHA, "--all-versions"])), [0, 3]);
}

#[test]
fn a_dry_run_counts_what_the_restore_then_does() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(0..9, 40));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let (from, into) = (scenario.namespace("events"), scenario.namespace("back"));
    let restore = ["archive", "restore", "--collection", &from, "--into", &into, "--where", ALPHA];
    assert_eq!(scenario.report(&[&restore[..], &["--dry-run"]].concat()).expect_success().json()["restored"], 3);
    assert_eq!(scenario.database.list_collection_names().run().unwrap(), ["events"]);
    scenario.run(&restore).expect_success();
    assert_eq!(ids(&scenario.documents("back")), [0, 3, 6]);
}
