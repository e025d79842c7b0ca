//! Seeded inputs for the property tests of every parser.

use std::{
    env,
    panic::{self, AssertUnwindSafe},
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

/// What parsers split at, and characters whose length changes with their case or encoding.
const ODD: &str = "./\\*?[]{}\"'`,:;=&@%+-_$#<> \t\r\n\0\u{1b}\u{7f}\u{85}\u{a0}\u{301}\u{2028}\u{feff}09aAmMéİß–日٣🗄";

/// Runs `property` on each of so many cases, and names the seed if one fails.
pub fn for_cases(cases: u32, mut property: impl FnMut(&mut StdRng)) {
    let seed = env::var("RETENTIOND_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = StdRng::seed_from_u64(seed);
    for case in 0..cases {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| property(&mut random)));
        assert!(outcome.is_ok(), "case {case} failed with RETENTIOND_TEST_SEED={seed}");
    }
}

/// Runs `is_accepted` on damaged copies of `samples`. It must not panic, and must give both answers.
pub fn for_damaged(cases: u32, samples: &[&str], is_accepted: impl Fn(&str) -> bool) {
    let mut accepted = 0;
    for_cases(cases, |random| {
        let text = if random.random_bool(0.1) { odd_text(random, 20) } else { damaged(random, samples) };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| is_accepted(&text)));
        accepted += u32::from(outcome.unwrap_or_else(|_| panic!("on {text:?}")));
    });
    assert!((cases / 100..cases).contains(&accepted), "{accepted} of {cases} were accepted, which shows little");
}

pub fn pick<T: Clone>(random: &mut StdRng, items: &[T]) -> T {
    items.choose(random).unwrap().clone()
}

/// From one character up to `longest`.
pub fn odd_text(random: &mut StdRng, longest: usize) -> String {
    let odd: Vec<char> = ODD.chars().collect();
    let length = random.random_range(1..=longest);
    (0..length).map(|_| if random.random_bool(0.05) { random.random() } else { pick(random, &odd) }).collect()
}

/// What MongoDB allows as the name of a collection, and a little more.
pub fn odd_name(random: &mut StdRng, longest: usize) -> String {
    odd_text(random, longest).replace('\0', "0")
}

fn damaged(random: &mut StdRng, samples: &[&str]) -> String {
    let mut text = pick(random, samples).to_owned();
    for _ in 0..random.random_range(1..=3) {
        let other = pick(random, samples);
        let patch = match random.random_range(0..4) {
            0 => String::new(),
            1 => odd_text(random, 2),
            2 => pick(random, &["0", "9"]).repeat(pick(random, &[1, 3, 20, 400])),
            _ => other[stretch(random, other, 20)].to_owned(),
        };
        let place = stretch(random, &text, 3);
        text.replace_range(place, &patch);
    }
    text
}

fn stretch(random: &mut StdRng, text: &str, longest: usize) -> std::ops::Range<usize> {
    let start = text.floor_char_boundary(random.random_range(0..=text.len()));
    start..text.floor_char_boundary(start + random.random_range(0..=longest))
}
