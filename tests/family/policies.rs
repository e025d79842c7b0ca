//! What the policy file may say of children, and what needs approval.

use super::*;

#[test]
fn children_that_cannot_work_are_refused_in_the_file() {
    let scenario = Scenario::new();
    let name = scenario.database.name();
    for (keys, cause) in [
        ("children = [{ collection = 'DB.orders', field = 'parent' }]", "loop"),
        (
            "children = [{ collection = 'DB.a', field = 'x', children = [{ collection = 'DB.orders', field = 'y' }] }]",
            "loop",
        ),
        ("children = [{ collection = 'DB.a' }]", "neither `field` nor `key`"),
        ("children = [{ field = 'x' }]", "either `collection` or `gridfs`"),
        ("children = [{ collection = 'DB.a', gridfs = 'DB.fs', key = 'x' }]", "either `collection` or `gridfs`"),
        ("children = [{ gridfs = 'DB.fs.files', key = 'x' }]", "name of a bucket"),
        ("children = [{ collection = 'items', field = 'x' }]", "full name"),
        ("children = [{ collection = 'DB.a*', field = 'x' }]", "wildcard"),
        ("children = [{ collection = 'admin.a', field = 'x' }]", "admin"),
        ("children = [{ collection = 'DB.a', feild = 'x' }]", "did you mean `field`"),
        ("children = [{ collection = 'DB.a', field = 'x' }]\ncollections = ['DB.o*']", "wildcard"),
        ("children = [{ collection = 'DB.a', key = 'x' }]\nfields = ['y']", "leaves out `x`"),
        ("children = [{ collection = 'DB.a', key = 'x' }]\nexpiry = 'ttl'", "needs expiry = \"managed\""),
    ] {
        scenario.manage("orders", &keys.replace("DB", name));
        scenario.run(&["check"]).expect_code(2).expect_stderr(cause);
    }
}

#[test]
fn a_collection_that_cannot_be_a_child_stops_the_policy_and_says_why() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..2, 40);
    scenario.execute(doc! { "create": "view", "viewOn": "items", "pipeline": [] });
    scenario.execute(doc! { "create": "series", "timeseries": { "timeField": "at" } });
    scenario.execute(doc! { "create": "capped", "capped": true, "size": 100_000 });
    scenario.create_index("expiring", doc! { "at": 1 }, doc! { "expireAfterSeconds": 60 });
    for (child, cause) in [
        ("itmes", "does not exist"),
        ("view", "view"),
        ("series", "time series"),
        ("capped", "capped"),
        ("expiring", "TTL"),
        ("invoices.files", "`gridfs`"),
        ("invoices.chunks", "`gridfs`"),
    ] {
        let child = scenario.namespace(child);
        scenario
            .manage("orders", &format!("delete = true\nchildren = [{{ collection = '{child}', field = 'order' }}]"));
        scenario.run_once().expect_code(3).expect_stderr(cause);
        scenario.expect_blocker("orders", cause);
        assert!(scenario.has_finding("orders", "unsupported"));
        assert_eq!(scenario.report(&["plan"]).json()["managed"][0]["delete"], false);
    }
    assert_eq!(scenario.count("orders"), 2);
}

#[test]
fn adding_a_child_waits_for_approval_which_shows_what_would_go() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..1, 1);
    manage_items(&scenario, "field = 'order'");
    scenario.run_once().expect_success();
    seed_orders(&scenario, 1..4, 40);
    manage_orders(&scenario, "");
    scenario.run_once();
    scenario.expect_blocker("orders", "notes");
    assert_eq!(scenario.count("orders"), 4);
    let pending = scenario.run(&["approve", "--dry-run"]).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(pending.contains("3 documents, with their children") && pending.contains("6 documents"), "{pending}");
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(counts(&live(&scenario))[..4], [1, 2, 1, 1]);
}

#[test]
fn another_policy_on_a_child_clashes_and_its_removal_needs_approval() {
    for keys in
        ["expiry = 'never'", "expiry = 'managed'\ntime_field = 'at'\nretain = '900d'\narchive = 'cold'\ndelete = true"]
    {
        let scenario = Scenario::new();
        seed_orders(&scenario, 0..1, 1);
        manage_orders(&scenario, "");
        scenario.run_once().expect_success();
        seed_orders(&scenario, 1..3, 40);
        let family = scenario.managed_policy("orders", &format!("delete = true\n{}", children(&scenario)));
        scenario.write_policies(&(family + &scenario.policy("notes", keys)));
        scenario.run(&["check"]).expect_success().expect_stdout("clash");
        scenario.run_once().expect_code(3).expect_stderr("clash");
        assert!(scenario.has_finding("orders", "policy-clash") && scenario.has_finding("notes", "policy-clash"));

        manage_orders(&scenario, "");
        scenario.run_once();
        scenario.expect_blocker("orders", "covered its child");
        assert_eq!(scenario.count("notes"), 3);
        scenario.approve();
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("notes"), 1);
    }
}

#[test]
fn a_collection_that_had_a_retention_of_its_own_becomes_a_child_only_with_approval() {
    let scenario = Scenario::new();
    scenario.seed("orders", aged_documents(0..1, 40));
    scenario.seed("items", [doc! { "_id": 1, "order": 0, "at": days_ago(40) }]);
    scenario.manage("items", "retain = '900d'\ndelete = true");
    scenario.run_once().expect_success();
    manage_items(&scenario, "field = 'order'");
    scenario.run_once();
    scenario.expect_blocker("orders", "retention of its own");
    assert_eq!(scenario.count("items"), 1);
}

#[test]
fn a_pause_on_a_child_stops_its_family() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..2, 40);
    manage_orders(&scenario, "");
    scenario.run_on("notes", &["pause", "--reason", "a migration"]).expect_success();
    scenario.run_once();
    scenario.expect_blocker("orders", "paused");
    assert_eq!(scenario.count("orders"), 2);
}

#[test]
fn removing_a_child_needs_approval_since_its_holds_would_no_longer_count() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..2, 40);
    manage_items(&scenario, "field = 'order'");
    scenario.hold("case", "items", "{_id: 10}").expect_success();
    scenario.run_once().expect_success();
    assert!(scenario.findings("orders").contains(&"info overdue".into()));
    scenario.manage("orders", "delete = true");
    scenario.run_once();
    scenario.expect_blocker("orders", "no longer has");
    assert_eq!(ids(&scenario, "orders"), [1]);
}

#[test]
fn apply_builds_no_index_that_would_vouch_for_a_misspelt_field() {
    for (tie, place) in [("field = 'ordr'", "items"), ("key = 'order'", "orders")] {
        let scenario = Scenario::new();
        seed_orders(&scenario, 0..2, 40);
        manage_items(&scenario, tie);
        scenario.run(&["apply", "--yes"]);
        scenario.run_once().expect_code(3).expect_stderr("found in no document");
        assert_eq!(scenario.count("orders"), 2);
        assert!(scenario.findings(place).contains(&"error child-index-missing".into()));
    }
}
