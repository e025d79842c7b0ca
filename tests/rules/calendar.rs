//! Months and years, and `retain_from`.

use jiff::{Span, Timestamp, ZonedDateTime};

use super::*;

fn now_in(zone: &str) -> ZonedDateTime {
    Timestamp::now().in_tz(zone).unwrap()
}

fn dated(id: i32, at: &ZonedDateTime, millis: i64) -> Document {
    doc! { "_id": id, "at": bson::DateTime::from_millis(at.timestamp().as_millisecond() + millis) }
}

#[test]
fn a_fiscal_year_goes_whole_at_its_midnight_in_the_policys_zone() {
    let (scenario, now) = (Scenario::new(), now_in("Asia/Tokyo"));
    let year = now.year() - i16::from(now.month() < 4) - 7;
    let first_kept = jiff::civil::date(year, 4, 1).in_tz("Asia/Tokyo").unwrap();
    scenario.seed("events", [dated(0, &first_kept, -1), dated(1, &first_kept, 0), dated(2, &now, 0)]);
    let keys = "retain = '7 years'\nretain_from = 'year_end'\nyear_ends = '03-31'\ntime_zone = 'Asia/Tokyo'\n";
    scenario.manage("events", &format!("delete = true\n{keys}"));
    assert_eq!(explain(&scenario, 1)["expires_at"], format!("{}-03-31T15:00:00Z", year + 8));
    assert_only_these_stay(&scenario, &[1, 2]);

    assert_waits(&scenario, "retain = '7y'", "retain is shorter");
    assert_waits(&scenario, &keys.replace("03-31", "12-31"), "retain is shorter");
    scenario.manage("events", "delete = true\nretain = '2925d'");
    assert_eq!(scenario.blockers("events"), [""; 0]);
}

#[test]
fn copies_are_pruned_by_the_calendar_too() {
    let (scenario, month) = (Scenario::new(), now_in("UTC").first_of_month().unwrap().start_of_day().unwrap());
    let first_kept = month.checked_sub(Span::new().months(18)).unwrap();
    scenario.seed("events", [dated(0, &first_kept, -1), dated(1, &first_kept, 0)]);
    scenario.manage("events", "delete = true\nretain = '1mo'\nretain_from = 'month_end'\narchive_retain = '1y 6mo'");
    scenario.run_once().expect_success();
    scenario.approve();
    scenario.run_once().expect_success();
    let left: Vec<i32> = scenario.find_archived("events", &[]).iter().map(|one| one.get_i32("_id").unwrap()).collect();
    assert_eq!((left, scenario.count("events")), (vec![1], 0));
}

#[test]
fn what_the_calendar_cannot_do_is_refused_by_name() {
    let scenario = Scenario::new();
    for (keys, cause) in [
        ("expiry = 'ttl'\nretain = '7y'", "\"2557d\""),
        ("expiry = 'ttl'\nretain = '18 months'", "\"550d\""),
        ("expiry = 'ttl'\nretain = '1d'\nretain_from = 'year_end'", "\"367d\""),
        ("retain = '1.5 months'", "fraction of a month"),
        ("retain = '6m'", "minutes or months"),
        ("year_ends = '03-31'", "needs retain_from"),
        ("retain_from = 'year_end'\nyear_ends = '31-03'", "month first"),
        ("retain = '1mo'\narchive_retain = '30d'", "must be longer"),
        ("export_after = '1mo'", "\"31d\""),
    ] {
        assert_refused(&scenario, keys, cause);
    }
}
