//! Namespaces and patterns.

use proptest::{collection::vec, sample::select};

use crate::model::{
    Namespace, Pattern,
    generate::{for_all, for_damaged, odd_name},
    shell,
};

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
    let space = || select(&["", " ", "\t\u{a0}"]);
    for_all(3000, (space(), odd_name(3), odd_name(4), space()), |(before, database, collection, after)| {
        let name = Namespace::new(&database.replace('.', "_"), &collection);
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
    let parts = select(&["*", "*", "*", "?", "a", "A", "/", ".", "[", "]", "!", "é", r"\*", r"\?", r"\\"]);
    let letters = select(&['a', 'A', '/', '.', '[', ']', '!', 'é', '*', '?', '\\', '\n']);
    for_all(5000, (vec(parts, 1..5), vec(letters, 1..5)), |(parts, name)| {
        let pattern: Pattern = format!("db.{}", parts.concat()).parse().unwrap();
        let expected = matches(&parts, &name);
        assert_eq!(pattern.matches(&Namespace::new("db", &String::from_iter(&name))), expected);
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
    for_all(2000, odd_name(10), |name| {
        let quoted = shell::quote(&name);
        assert_eq!(serde_json::from_str::<String>(&quoted).unwrap(), name);
        assert!(!quoted.contains(['\n', '\r', '\u{2028}', '\u{2029}']), "{quoted:?}");
    });
}
