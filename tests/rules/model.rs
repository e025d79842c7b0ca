//! All rules at once on seeded random data, against a model that compares each document with every other.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{formats::encodings, *};

const DAY: i64 = 86_400_000;

struct Event {
    id: i32,
    tenant: usize,
    room: i32,
    /// In days. It lies half a day from any cutoff.
    age: i64,
}

fn check(scenario: &Scenario, seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let days: Vec<Option<i64>> = (0..5).map(|_| rng.random_bool(0.8).then(|| rng.random_range(0..90))).collect();
    let (count, held_room, now) = (rng.random_range(1..5), rng.random_range(0..8), seconds_ago(0).timestamp_millis());
    let event =
        |id| Event { id, tenant: rng.random_range(0..5), room: rng.random_range(0..6), age: rng.random_range(0..120) };
    let events: Vec<Event> = (0..250).map(event).collect();
    let known = days.iter().enumerate().filter_map(|(id, days)| Some(doc! { "_id": id as i32, "plan": (*days)? }));
    scenario.insert("tenants", known.chain([doc! { "_id": 99, "plan": 1 }]));
    let stored = |one: &Event| {
        let at = bson::DateTime::from_millis(now / 1000 * 1000 - one.age * DAY - DAY / 2);
        // Those with whole seconds could not tie with the others.
        let (_, at) = encodings(at).swap_remove([0, 1, 3, 4, 8][one.id as usize % 5]);
        doc! { "_id": one.id, "t": one.tenant as i32, "room": one.room, "at": at }
    };
    scenario.seed("events", events.iter().map(stored));
    if seed.is_multiple_of(2) {
        scenario.create_index("events", doc! { "t": 1, "room": -1, "at": -1 }, doc! {});
    }
    let formats = "time_format = ['date', 'iso8601', 'epoch_millis', 'epoch_micros', 'dotnet_ticks']";
    let keep_last = format!("keep_last = {{ count = {count}, per = ['room', 't'] }}");
    scenario.manage("events", &format!("delete = true\n{formats}\n{keep_last}\n{}", by_plan(scenario, "unit = 'd'")));
    scenario.hold_ahead("case", "events", &format!("{{room: {held_room}}}")).expect_success();

    let stays = |one: &&Event| {
        let newer =
            events.iter().filter(|other| (other.room, other.tenant) == (one.room, one.tenant) && other.age < one.age);
        one.room == held_room || newer.count() < count || days[one.tenant].is_none_or(|days| one.age < days.max(30))
    };
    let staying: Vec<i32> = events.iter().filter(stays).map(|one| one.id).collect();
    let due = events.len() - staying.len();
    assert_eq!(scenario.entries(&["plan"], "managed", "events")[0]["past_retention"]["count"], due, "seed {seed}");
    assert_eq!(audited(scenario)["overdue"]["count"], due, "seed {seed}");
    events.iter().take(4).for_each(|one| assert_eq!(explain(scenario, one.id)["overdue"], !stays(&one), "seed {seed}"));
    scenario.run_once().expect_success();
    assert_eq!(ids(scenario, "events"), staying, "seed {seed}");
}

fn first_seed() -> u64 {
    std::env::var("RETENTIOND_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

#[test]
fn the_rules_together_delete_what_the_model_does() {
    (first_seed()..).take(4).for_each(|seed| check(&Scenario::new(), seed));
}

#[test]
fn so_they_do_across_shards() {
    for seed in (first_seed()..).take(2) {
        let scenario = two_shards().scenario();
        two_shards().split(&scenario, "events", "_id", 100);
        check(&scenario, seed);
    }
}
