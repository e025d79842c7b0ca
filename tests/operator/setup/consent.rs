//! `apply` does only what someone agreed to.

use std::{
    fs::{self, File},
    io::Write,
    process::Stdio,
};

use super::*;

/// A TTL of 90 days, where the policy says 30.
fn drifted() -> Scenario {
    let scenario = Scenario::new();
    scenario.create_index("clicks", doc! { "at": 1 }, ttl(90 * DAY));
    scenario.insert("clicks", aged_documents(0..3, 40));
    scenario.write_policies(&scenario.policy("clicks", TTL_POLICY));
    scenario
}

fn set_ttl(scenario: &Scenario, days: i64) {
    scenario.execute(doc! { "collMod": "clicks", "index": { "name": "at_1", "expireAfterSeconds": days * DAY } });
}

#[track_caller]
fn expect_days(scenario: &Scenario, days: i64) {
    expect_indexes(scenario, "clicks", &[("at_1", Some(days * DAY))]);
}

/// Runs `apply` on a terminal, and `meanwhile` while its question is open. Returns the exit status.
fn answer(scenario: &Scenario, meanwhile: impl FnOnce(), reply: &str) -> Option<i32> {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let prompt = scenario.folder().join("prompt");
    let mut command = scenario.command(&["apply"]);
    command.stdin(terminal.slave).stdout(Stdio::null()).stderr(File::create(&prompt).unwrap());
    let mut child = command.spawn().unwrap();
    wait_until("apply asks", || fs::read_to_string(&prompt).unwrap().contains("[y/N]"));
    meanwhile();
    let mut keyboard = File::from(terminal.master);
    writeln!(keyboard, "{reply}").unwrap();
    child.wait().unwrap().code()
}

#[test]
fn without_a_terminal_it_needs_yes() {
    let scenario = drifted();
    scenario.run(&["apply"]).expect_code(2).expect_stderr("--yes").expect_stderr("3 documents");
    expect_days(&scenario, 90);
    scenario.run(&["apply", "--yes"]).expect_success();
    scenario.run(&["apply"]).expect_success().expect_stdout("Nothing to change");
}

#[test]
fn on_a_terminal_it_asks_and_then_looks_again() {
    let scenario = drifted();
    assert_eq!(answer(&scenario, || (), ""), Some(3));
    expect_days(&scenario, 90);
    let backdate = || scenario.insert("clicks", aged_documents(3..500, 40));
    assert_eq!(answer(&scenario, backdate, "y"), Some(3));
    expect_days(&scenario, 90);
    assert_eq!(answer(&scenario, || (), " Yes"), Some(0));
    expect_days(&scenario, 30);
}

#[test]
fn a_stale_plan_is_refused() {
    let scenario = drifted();
    let path = scenario.folder().join("plan.json");
    let file = path.to_str().unwrap();
    let save = || text(&scenario.report(&["plan", "--out", file]).expect_success().json()["id"]);
    let expect_stale =
        |plan: &str| scenario.run(&["apply", "--yes", "--plan", plan]).expect_code(3).expect_stderr("stale");

    let id = save();
    set_ttl(&scenario, 60);
    expect_stale(file);
    expect_stale(&id);

    save();
    scenario.write_policies(&scenario.policy("clicks", &TTL_POLICY.replace("30d", "20d")));
    expect_stale(file);

    save();
    scenario.collection("clicks").drop().run().unwrap();
    scenario.create_index("clicks", doc! { "at": 1 }, ttl(60 * DAY));
    expect_stale(file);

    save();
    scenario.insert("clicks", aged_documents(0..500, 40));
    expect_stale(file).expect_stderr("500 documents");
    expect_days(&scenario, 60);

    save();
    scenario.insert("clicks", aged_documents(500..510, 40));
    scenario.run(&["apply", "--yes", "--plan", file]).expect_success();
    expect_days(&scenario, 20);

    set_ttl(&scenario, 60);
    scenario.run(&["apply", "--yes", "--plan", &save()]).expect_success();
    expect_days(&scenario, 20);

    fs::write(&path, "{}").unwrap();
    scenario.run(&["apply", "--yes", "--plan", file]).expect_code(2).expect_stderr("is not a plan");
}
