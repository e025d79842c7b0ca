//! `retain_by`.

use std::time::Duration;

use super::*;

on_each_topology!(each_tenant_has_its_own_retention_and_doubt_keeps);

const PLANS: &str = "values = { free = '10d', team = '100d', pro = '1y', top = 'never' }";

fn event(id: i32, tenant: impl Into<Bson>, days: i64) -> Document {
    doc! { "_id": id, "t": tenant.into(), "at": days_ago(days) }
}

fn manage(scenario: &Scenario, values: &str) {
    scenario.manage("events", &format!("delete = true\n{}", by_plan(scenario, values)));
}

fn each_tenant_has_its_own_retention_and_doubt_keeps(scenario: Scenario) {
    let plans = [Bson::from("free"), "team".into(), "pro".into(), "top".into(), "gold".into(), Bson::Null];
    scenario.insert("tenants", (0..).zip(plans).map(|(id, plan): (i32, _)| doc! { "_id": id, "plan": plan }));
    let ages = |tenant: i32| (0..).zip([20, 50, 200, 400]).map(move |(n, days)| event(10 * tenant + n, tenant, days));
    scenario.seed("events", (0..7).flat_map(ages));
    scenario
        .insert("events", [event(70, "1", 200), event(71, vec![0, 2], 200), doc! { "_id": 72, "at": days_ago(400) }]);
    manage(&scenario, PLANS);
    let (team, unknown) = (explain(&scenario, 11), explain(&scenario, 63));
    assert!(team["overdue"] == false && team["reasons"].to_string().contains("tenant's `plan`"), "{team}");
    assert!(unknown["expires_at"].is_null() && unknown["reasons"].to_string().contains("no document in"), "{unknown}");
    let doubted = (3..7).flat_map(|tenant| (0..4).map(move |n| 10 * tenant + n));
    assert_only_these_stay(
        &scenario,
        &[0, 10, 11, 20, 21, 22].into_iter().chain(doubted).chain([71, 72]).collect::<Vec<_>>(),
    );
    assert_eq!(scenario.findings("events"), ["error tenant-unknown"; 4]);
    assert_eq!(audited(&scenario)["never_expiring"]["count"], 10);
}

#[test]
fn one_tenants_change_takes_effect_and_a_whole_plan_set_to_zero_waits() {
    let scenario = Scenario::new();
    scenario.insert("tenants", (0..20).map(|id| doc! { "_id": id, "plan": 365 }));
    scenario.seed("events", (0..100).map(|id| event(id, id % 20, 50)));
    manage(&scenario, "unit = 'days'");
    scenario.run_once().expect_success();
    scenario.edit("tenants", 0, doc! { "plan": 40 });
    scenario.insert("tenants", (20..60).map(|id| doc! { "_id": id, "plan": 1 }));
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 95);

    // Neither a new collection of tenants nor a new name for the policy gets round it.
    scenario.collection("tenants").drop().run().unwrap();
    scenario.run_once().expect_code(3).expect_stderr("does not exist");
    scenario.insert("tenants", (0..20).map(|id| doc! { "_id": id, "plan": if id < 10 { 0 } else { 365 } }));
    let keys = format!("name = 'other'\n{}", by_plan(&scenario, "unit = 'd'"));
    assert_waits(&scenario, &keys, "edits of");
    assert!(scenario.has_finding("events", "approval-needed"));
    scenario.run(&["approve", "--dry-run"]).expect_stdout("45 documents");
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 50);
}

#[test]
fn edits_wait_if_they_reach_one_large_tenant_or_come_one_by_one() {
    for (large, edited) in [(300, 1), (0, 3)] {
        let scenario = Scenario::new();
        scenario.insert("tenants", (0..5).map(|id| doc! { "_id": id, "plan": "pro" }));
        scenario.seed("events", (0..5 + large).map(|id| event(id, if id < 5 { id } else { 0 }, 50)));
        manage(&scenario, PLANS);
        scenario.run_once().expect_success();
        for tenant in 0..edited {
            scenario.edit("tenants", tenant, doc! { "plan": "free" });
            scenario.run_once().expect_success();
        }
        assert_eq!(scenario.count("events") as i32, 5 + large - (edited - 1));
        scenario.expect_blocker("events", "edits of");
    }
}

#[test]
fn an_edit_of_the_rule_that_deletes_more_needs_approval() {
    let scenario = Scenario::new();
    scenario.insert("tenants", [doc! { "_id": 0, "plan": "pro" }]);
    scenario.seed("events", [event(0, 0, 50)]);
    manage(&scenario, PLANS);
    scenario.run_once().expect_success();
    assert_waits(&scenario, "", "retain_by is removed");
    assert_waits(&scenario, &by_plan(&scenario, &PLANS.replace("1y", "40d")), "shorter for \"pro\"");
    assert_waits(&scenario, &by_plan(&scenario, &PLANS.replace("never", "9y")), "now deletes for \"top\"");
    assert_waits(&scenario, &by_plan(&scenario, "unit = 'd'"), "another way");
    manage(&scenario, "values = { pro = '366d' }");
    assert_eq!(scenario.blockers("events"), [""; 0]);

    assert_refused(&scenario, &by_plan(&scenario, "values = {}"), "either `values` or `unit`");
    assert_refused(&scenario, &by_plan(&scenario, "unit = 'm'"), "unit of time");
    assert_refused(&scenario, &by_plan(&scenario, "values = { pro = 30 }"), "needs a unit");
    assert_refused(&scenario, &format!("expiry = 'ttl'\n{}", by_plan(&scenario, PLANS)), "`retain_by` needs expiry");
    assert_refused(
        &scenario,
        &format!("archive_retain = '200d'\n{}", by_plan(&scenario, PLANS)),
        "each of the `values`",
    );
}

#[test]
fn what_changes_while_the_batch_is_archived_is_seen_before_the_delete() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.insert("tenants", (0..3).map(|id| doc! { "_id": id, "plan": "free" }));
    scenario.seed("events", (0..3).flat_map(|tenant| [event(tenant, tenant, 50), event(10 + tenant, tenant, 1)]));
    scenario.manage(
        "events",
        &format!("delete = true\nkeep_last = {{ count = 1, per = ['t'] }}\n{}", by_plan(&scenario, PLANS)),
    );
    let exports = format!("{}.exports", scenario.control.name());
    let held = FailPoint::delay_once(&server, &exports, &["update"], Duration::from_secs(3));
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();
    scenario.edit("tenants", 1, doc! { "plan": "pro" });
    scenario.collection("events").delete_one(doc! { "_id": 12 }).run().unwrap();
    run.wait().expect_success();
    assert_eq!((ids(&scenario, "events"), scenario.archive_of("events").documents().len()), (vec![1, 2, 10, 11], 3));
}

#[test]
fn a_daemon_follows_each_cutoff_without_reading_what_stays() {
    let mut scenario = Scenario::new();
    scenario.insert("tenants", [doc! { "_id": 0, "plan": "team" }, doc! { "_id": 1, "plan": "top" }]);
    scenario
        .seed("events", (1..30_000).map(|id| doc! { "_id": id, "t": 1, "at": seconds_ago(9_000_000 + i64::from(id)) }));
    scenario.set_daemon("interval", "1s");
    scenario.manage("events", &format!("delete = true\nbatch_age = '1s'\n{}", by_plan(&scenario, PLANS)));
    let _daemon = scenario.start_daemon();
    scenario.wait_for_turn("events");
    // It lies beyond all that stay, which take the slow round 30 cycles.
    scenario.execute(doc! { "profile": 2 });
    scenario.insert("events", [doc! { "_id": 0, "t": 0, "at": seconds_ago(100 * 86_400 - 2) }]);
    wait_until("it has gone", || scenario.matching("events", doc! { "_id": 0 }).is_empty());
    // The audit reads a few fields of each, on a schedule of its own.
    let mut whole = doc! { "command.projection": null, "originatingCommand.projection": null };
    whole.extend(doc! { "ns": scenario.namespace("events"), "nreturned": { "$gt": 0 } });
    let reads = scenario.matching("system.profile", whole);
    let read: i32 = reads.iter().map(|one| one.get_i32("nreturned").unwrap()).sum();
    assert!(read < 20_000, "{read} documents were read");
}

#[test]
fn a_time_series_goes_by_its_metadata_and_by_nothing_else() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "events", "timeseries": { "timeField": "at", "metaField": "t" } });
    scenario.insert("tenants", [doc! { "_id": 0, "plan": "free" }, doc! { "_id": 1, "plan": "pro" }]);
    scenario.insert("events", (0..6).map(|id| event(id, id % 2, 40 + i64::from(id))));
    scenario.manage("events", &format!("delete = true\n{}", by_plan(&scenario, PLANS).replace("'t'", "'owner'")));
    scenario.run_once().expect_code(3).expect_stderr("only its metaField");
    scenario.manage(
        "events",
        &format!("delete = true\nkeep_last = {{ count = 1, per = ['t'] }}\n{}", by_plan(&scenario, PLANS)),
    );
    assert_only_these_stay(&scenario, &[0, 1, 3, 5]);
}

#[test]
fn no_split_policy_spelling_or_spell_of_doubt_gets_an_edit_past_approval() {
    let with = |spelt: fn(i32) -> Bson, plan: &str| {
        let scenario = Scenario::new();
        scenario.insert("tenants", (0..10).map(|id| doc! { "_id": id, "plan": "free" }));
        scenario.create_index("events", doc! { "at": 1 }, doc! {});
        manage(&scenario, PLANS);
        let set =
            |plan: &str| scenario.collection("tenants").update_many(doc! {}, doc! { "$set": { "plan": plan } }).run();
        scenario.run_once().expect_success();
        set(plan).unwrap();
        scenario.insert("events", (0..30).map(|id| event(id, spelt(id % 10), 50)));
        scenario.run_once().expect_success();
        set("free").unwrap();
        scenario
    };
    for scenario in [with(|id| format!("{id:05}").into(), "pro"), with(Bson::from, "unlisted")] {
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("events"), 30);
    }
    let scenario = with(Bson::from, "pro");
    let part = |name: &str, filter: &str| {
        let keys = format!("name = '{name}'\ndelete = true\nfilter = '{filter}'\n{}", by_plan(&scenario, PLANS));
        scenario.managed_policy("events", &keys)
    };
    scenario.write_policies(&(part("events", r#"{"_id": {"$lt": 0}}"#) + &part("rest", r#"{"_id": {"$gte": 0}}"#)));
    (0..2).for_each(|_| drop(scenario.run_once().expect_success()));
    assert_eq!(scenario.count("events"), 30);
}
