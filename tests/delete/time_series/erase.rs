//! An erase reaches the rollups.

use serde_json::Value;

use super::*;

const ANN: &str = r#"{"source.mail": "ann@example.com"}"#;

/// Thirty measurements each of three people in one town, rolled up into `daily` and deleted.
fn rolled_up(rollup: &str) -> Scenario {
    rolled_up_under(|scenario, keys| scenario.manage("m", keys), rollup)
}

fn rolled_up_under(write_policy: fn(&Scenario, &str), rollup: &str) -> Scenario {
    let scenario = Scenario::new();
    create_series(&scenario, "m");
    let of_someone = |mut measurement: Document| {
        let user = measurement.get_i32("value").unwrap() % 3;
        let mail = format!("{}@example.com", ["ann", "bob", "cy"][user as usize]);
        measurement.extend(doc! { "source": { "mail": &mail, "town": "Ulm", "user": user }, "to": mail });
        measurement
    };
    scenario.insert("m", measurements(days_ago(60), 90).into_iter().map(of_someone));
    let into = scenario.namespace("daily");
    write_policy(&scenario, &format!("delete = true\nrollup = [{{ into = '{into}', unit = 'day', {rollup} }}]"));
    scenario.run_once().expect_success();
    scenario
}

fn erase(scenario: &Scenario, subject: &str, arguments: &[&str]) -> Output {
    let erase = ["archive", "erase", "--collection", &scenario.namespace("m"), "--where", subject];
    scenario.report(&[&erase, arguments].concat())
}

/// The rows and parts that hold this text.
fn holding(scenario: &Scenario, text: &str) -> usize {
    let all = [scenario.documents("daily"), scenario.documents("daily.parts")].concat();
    all.iter().filter(|row| String::from_utf8_lossy(row.as_bytes()).contains(text)).count()
}

#[test]
fn groups_of_the_subject_go_whatever_field_names_it() {
    let by_user = r#"{"source.user": 0}"#;
    for (rollup, subject) in
        [("fields = []", ANN), ("by = ['source.town', 'source.mail']", ANN), ("by = ['to']", by_user)]
    {
        let scenario = rolled_up(rollup);
        let (ann, bob) = (holding(&scenario, "ann@"), holding(&scenario, "bob@"));
        assert_eq!(erase(&scenario, subject, &[]).expect_success().json()["rollups"][0]["erased"], ann, "{rollup}");
        assert_eq!(holding(&scenario, "ann@"), ann);
        // The policy need not have the rollup any more.
        scenario.manage("m", "delete = true");
        erase(&scenario, subject, &["--yes"]).expect_success();
        assert_eq!((holding(&scenario, "ann@"), holding(&scenario, "bob@")), (0, bob), "{rollup}");
    }
}

#[test]
fn a_group_that_others_share_stays_and_is_named_only_if_it_names_the_subject() {
    let scenario = rolled_up("by = ['source.town']");
    let before = scenario.documents("daily");
    assert_eq!(erase(&scenario, ANN, &["--yes"]).expect_success().json()["rollups"], Value::Array(Vec::new()));
    assert_eq!(scenario.documents("daily"), before);

    let some_of_ann = r#"{"source.mail": "ann@example.com", "value": {"$lt": 9}}"#;
    let to_ann = r#"{"to": "ann@example.com"}"#;
    for (rollup, subject) in [("by = ['source.mail']", some_of_ann), ("by = [], fields = ['to']", to_ann)] {
        let scenario = rolled_up(rollup);
        let report = erase(&scenario, subject, &["--yes"]).expect_code(3).json();
        assert_eq!(report["rollups"][0]["undecided"], holding(&scenario, "ann@"));
        for (command, collection) in
            report["rollups"][0]["command"].as_str().unwrap().split("; ").zip(["daily.parts", "daily"])
        {
            let (target, rest) = command.split_once(".deleteMany(EJSON.parse(").unwrap();
            assert!(target.ends_with(&format!("getCollection({collection:?})")), "{target}");
            let json: String = serde_json::from_str(rest.strip_suffix(", {relaxed: false}))").unwrap()).unwrap();
            let query = Bson::try_from(serde_json::from_str::<Value>(&json).unwrap()).unwrap();
            scenario.collection(collection).delete_many(query.as_document().unwrap().clone()).run().unwrap();
        }
        assert_eq!(holding(&scenario, "ann@"), 0);
        erase(&scenario, subject, &["--yes"]).expect_success();
    }
}

#[test]
fn a_hold_keeps_the_groups_of_its_measurements() {
    let scenario = rolled_up("by = ['source.mail']");
    let ann = holding(&scenario, "ann@");
    scenario.hold("case", "m", r#"{"source.user": 0}"#).expect_success();
    assert_eq!(erase(&scenario, ANN, &["--yes"]).expect_code(3).json()["rollups"][0]["held"], ann);
    erase(&scenario, r#"{"source.mail": "bob@example.com"}"#, &["--yes"]).expect_success();
    assert_eq!((holding(&scenario, "ann@"), holding(&scenario, "bob@")), (ann, 0));
}

#[test]
fn a_rollup_is_erased_from_where_there_is_no_archive() {
    let without_archive = |scenario: &Scenario, keys: &str| {
        scenario.write_policies(
            &scenario.policy("m", &format!("expiry = 'managed'\nretain = '30d'\narchive = 'none'\n{keys}")),
        );
        scenario.approve();
    };
    let scenario = rolled_up_under(without_archive, "fields = []");
    let bob = holding(&scenario, "bob@");
    erase(&scenario, ANN, &["--yes"]).expect_success();
    // Nothing shows which groups have such measurements.
    assert_eq!(erase(&scenario, r#"{"value": 1}"#, &["--yes"]).expect_code(3).json()["rollups"][0]["erased"], 0);
    assert!(bob > 0);
    assert_eq!((holding(&scenario, "ann@"), holding(&scenario, "bob@")), (0, bob));
}
