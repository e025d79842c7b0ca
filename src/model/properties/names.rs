//! Namespaces, patterns, buckets and column types.

use rand::{RngExt, rngs::StdRng};

use crate::{
    model::{Namespace, Pattern, shell},
    policy::{
        columns::ColumnType,
        seeded::{for_cases, for_damaged, odd_name, pick},
        store::{Provider, StoreBucket},
    },
};

fn namespace(random: &mut StdRng) -> Namespace {
    Namespace::new(&odd_name(random, 3).replace('.', "_"), &odd_name(random, 4))
}

#[test]
fn any_namespace_or_pattern_that_is_accepted_loads_again_once_written() {
    let samples = ["shop.orders", " tenant_*.ev?nts.[1] ", r"a\*.\ b\\\ ", "a.b"];
    for_damaged(3000, &samples, |text| {
        text.parse::<Namespace>().inspect(|name| assert_eq!(name.to_string(), text)).is_ok()
    });
    for_damaged(3000, &samples, |text| {
        let Ok(pattern) = text.parse::<Pattern>() else { return false };
        assert_eq!(pattern.to_string().parse::<Pattern>().unwrap(), pattern);
        true
    });
}

#[test]
fn every_name_can_be_written_as_a_pattern_with_stray_spaces() {
    for_cases(3000, |random| {
        let name = namespace(random);
        let [before, after] = [(); 2].map(|()| pick(random, &["", " ", "\t\u{a0}"]));
        let pattern: Pattern = format!("{before}{}{after}", Pattern::escape(&name)).parse().unwrap();
        assert_eq!(pattern.literal_database(), Some(name.database.as_str()));
        assert_eq!(pattern.literal_collection(), Some(name.collection.as_str()));
    });
}

/// The definition, with no care for speed.
fn matches(parts: &[&str], name: &[char]) -> bool {
    match parts {
        [] => name.is_empty(),
        ["*", rest @ ..] => (0..=name.len()).any(|taken| matches(rest, &name[taken..])),
        [part, rest @ ..] => {
            name.first().is_some_and(|c| *part == "?" || part.ends_with(*c)) && matches(rest, &name[1..])
        }
    }
}

#[test]
fn a_pattern_matches_by_the_definition() {
    let mut matched = 0;
    for_cases(5000, |random| {
        let vocabulary = ["*", "*", "*", "?", "a", "A", "/", ".", "[", "]", "!", "é", r"\*", r"\?", r"\\"];
        let parts: Vec<&str> = (0..random.random_range(1..5)).map(|_| pick(random, &vocabulary)).collect();
        let letters = ['a', 'A', '/', '.', '[', ']', '!', 'é', '*', '?', '\\', '\n'];
        let name: Vec<char> = (0..random.random_range(1..5)).map(|_| pick(random, &letters)).collect();
        let pattern: Pattern = format!("db.{}", parts.concat()).parse().unwrap();
        let expected = matches(&parts, &name);
        assert_eq!(
            pattern.matches(&Namespace::new("db", &String::from_iter(&name))),
            expected,
            "{pattern} on {name:?}"
        );
        matched += u32::from(expected);
    });
    assert!(matched > 250, "only {matched} matched");
}

#[test]
fn a_pattern_of_many_stars_does_not_backtrack() {
    // With backtracking this would never end.
    let pattern: Pattern = format!("db.{}b", "*a".repeat(100)).parse().unwrap();
    assert!(!pattern.matches(&Namespace::new("db", &"a".repeat(250))));
}

#[test]
fn a_quoted_name_is_one_string_on_one_line() {
    for_cases(2000, |random| {
        let name = odd_name(random, 10);
        let quoted = shell::quote(&name);
        assert_eq!(serde_json::from_str::<String>(&quoted).unwrap(), name);
        assert!(!quoted.contains(['\n', '\r', '\u{2028}', '\u{2029}']), "{quoted:?}");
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
