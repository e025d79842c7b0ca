//! What the property tests share: a fixed seed, and odd texts to try parsers on.

use std::{cell::RefCell, env, ops::Range};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngAlgorithm, RngSeed, TestRunner},
};

/// What parsers split at, and characters whose length changes with their case or encoding.
const ODD: &str = "./\\*?[]{}\"'`,:;=&@%+-_$#<> \t\r\n\0\u{1b}\u{7f}\u{85}\u{a0}\u{301}\u{2028}\u{feff}09aAmMéİß–日٣🗄";

/// Runs `property` on so many cases. If one fails, it names the seed and the smallest case that still does.
pub fn for_all<S: Strategy>(cases: u32, strategy: S, property: impl FnMut(S::Value)) {
    let seed = env::var("RETENTIOND_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (rng_seed, rng_algorithm) = (RngSeed::Fixed(seed), RngAlgorithm::XorShift);
    let config = Config { cases, rng_seed, rng_algorithm, failure_persistence: None, ..Config::default() };
    let property = RefCell::new(property);
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        property.borrow_mut()(case);
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("with RETENTIOND_TEST_SEED={seed}: {error}"));
}

/// Runs `is_accepted` on damaged copies of `samples`. It must not panic, and must give both answers.
pub fn for_damaged(cases: u32, samples: &[&str], is_accepted: impl Fn(&str) -> bool) {
    let mut accepted = 0;
    let texts = prop_oneof![1 => odd_text(20), 9 => damaged(samples.iter().map(ToString::to_string).collect())];
    for_all(cases, texts, |text| accepted += u32::from(is_accepted(&text)));
    assert!((cases / 100..cases).contains(&accepted), "{accepted} of {cases} were accepted, which shows little");
}

/// From one character up to `longest`.
pub fn odd_text(longest: usize) -> impl Strategy<Value = String> + Clone {
    let character = prop_oneof![19 => select(Vec::from_iter(ODD.chars())), 1 => any::<char>()];
    vec(character, 1..=longest).prop_map(String::from_iter)
}

/// What MongoDB allows as the name of a collection, and a little more.
pub fn odd_name(longest: usize) -> impl Strategy<Value = String> + Clone {
    odd_text(longest).prop_map(|text| text.replace('\0', "0"))
}

/// Numbers of every length, where an even draw would give only long ones.
pub fn any_magnitude() -> impl Strategy<Value = i64> + Clone {
    (any::<i64>(), 0..64_u32).prop_map(|(number, shift)| number >> shift)
}

fn damaged(samples: Vec<String>) -> impl Strategy<Value = String> + use<> {
    let stretch = |text: &str, (start, length): (Index, usize)| -> Range<usize> {
        let start = text.floor_char_boundary(start.index(text.len() + 1));
        start..text.floor_char_boundary(start + length)
    };
    let place = |longest: usize| (any::<Index>(), 0..=longest);
    let digits = (select(&["0", "9"]), select(&[1, 3, 20, 400])).prop_map(|(digit, times)| digit.repeat(times));
    let piece = (select(samples.clone()), place(20)).prop_map(move |(text, at)| text[stretch(&text, at)].to_owned());
    let edits = vec((place(3), prop_oneof![Just(String::new()), odd_text(2), digits, piece]), 1..=3);
    (select(samples), edits).prop_map(move |(mut text, edits)| {
        edits.into_iter().for_each(|(at, patch)| text.replace_range(stretch(&text, at), &patch));
        text
    })
}
