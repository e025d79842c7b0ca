//! Dates that stand for "not set".

use crate::support::*;

const YEAR_ONE: i64 = -62_135_596_800_000;

/// Returns the documents whose dates are placeholders. Real ones lie before, between and after them.
fn seed(scenario: &Scenario, written: impl Fn(DateTime) -> Bson) -> Vec<RawDocumentBuf> {
    let dated = |is_real: bool, millis: i64| doc! { "real": is_real, "at": written(DateTime::from_millis(millis)) };
    let unset = [YEAR_ONE, 0, -3_600_000].map(|millis| dated(false, millis));
    let real = [-315_619_200_000, 86_400_000 * 3, days_ago(40).timestamp_millis()].map(|millis| dated(true, millis));
    scenario.seed("events", unset.into_iter().chain(real));
    scenario.matching("events", doc! { "real": false })
}

on_each_topology!(they_are_undated_until_the_policy_says_that_they_are_real);

fn they_are_undated_until_the_policy_says_that_they_are_real(scenario: Scenario) {
    let unset = seed(&scenario, Bson::from);
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &unset);
    assert_eq!(scenario.archive().documents().len(), 3);
    assert!(scenario.status("events")["oldest_due"].is_null());
    let id = unset[0].get_object_id("_id").unwrap().to_hex();
    scenario.run_on("events", &["explain", "--id", &id]).expect_stdout("placeholder").expect_stdout("never expires");

    scenario.manage("events", "delete = true\nplaceholder_dates = 'real'");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 3, "it did not wait for approval");
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), scenario.archive().documents().len()), (0, 6));
}

#[test]
fn they_are_undated_as_text_too_and_quarantine_copies_them() {
    let scenario = Scenario::new();
    let unset = seed(&scenario, |date| date.try_to_rfc3339_string().unwrap().into());
    scenario.manage("events", "delete = true\ntime_format = 'iso8601'\nundated = 'quarantine'");
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &unset);
    assert_eq!(scenario.find_archived("events", &[]).len(), 6);
}

#[test]
fn they_are_exported_ahead_of_a_ttl_which_takes_them_for_real() {
    let scenario = Scenario::new();
    seed(&scenario, Bson::from);
    scenario.create_index("events", doc! { "at": -1 }, doc! { "expireAfterSeconds": 30 * DAY });
    scenario.write_policies(&scenario.ttl_policy("events", ""));
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.find_archived("events", &[]), &scenario.documents("events"));
}
