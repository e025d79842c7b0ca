//! The pages as a person uses them, in headless Chromium.

use serde_json::json;

use crate::support::*;

const TOKEN: &str = "correct-horse-battery-staple";
const MARKUP: &str = r#""><img src=x onerror=alert(1)>"#;

fn orders(ids: std::ops::Range<i32>, days: i64) -> impl Iterator<Item = Document> {
    ids.map(move |id| {
        let at = seconds_ago(days * 86_400 + i64::from(id) * 3_600);
        doc! { "_id": id, "at": at, "customer": id % 4, "note": MARKUP }
    })
}

/// On both screens nothing sticks out sideways, and no name or value has become an element.
#[track_caller]
pub fn check_layout(browser: &Browser, name: &str) {
    for (screen, size) in [("phone", PHONE), ("laptop", LAPTOP)] {
        browser.resize(size);
        browser.screenshot(&format!("{name}-{screen}"));
        let overflow = browser.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth");
        assert_eq!(overflow, 0, "{name} on a {screen}");
    }
    assert_eq!(browser.evaluate("document.images.length"), 0, "{name}");
    assert_eq!(browser.errors(), [""; 0], "{name}");
}

#[test]
fn an_operator_goes_from_the_worst_collection_to_its_fix_and_sees_data_by_age() {
    let scenario = Scenario::new();
    scenario.seed("orders", orders(0..400, 40).chain(orders(400..420, -10)));
    scenario.create_index("clicks", doc! { "at": 1 }, doc! { "expireAfterSeconds": 90 * 86_400 });
    scenario.insert("clicks", orders(0..50, 40));
    scenario.create_index(MARKUP, doc! { "at": 1 }, doc! { "expireAfterSeconds": 86_400 });
    let policies = [
        scenario.managed_policy("orders", "delete = true"),
        scenario.ttl_policy("clicks", "export_after = '1d'"),
        scenario.policy(MARKUP, "expiry = 'never'"),
    ];
    scenario.write_policies(&policies.concat());
    scenario.hold("case", "orders", r#"{"customer": 1}"#).expect_success();
    scenario.run_once().expect_success();
    let (daemon, browser) = (scenario.start_daemon(), Browser::start());
    let clicks = format!("/collection?name={}", scenario.namespace("clicks"));
    wait_until("there are two audits to draw", || daemon.get(&clicks).body.contains("Backlog"));

    browser.open(&format!("http://127.0.0.1:{}/", scenario.port));
    let names = browser.texts("td a");
    let ours: Vec<&str> = names.iter().filter_map(|name| name.strip_prefix(&scenario.namespace(""))).collect();
    assert_eq!(ours, [MARKUP, "clicks", "orders"]);
    check_layout(&browser, "overview");

    browser.follow(&scenario.namespace(MARKUP));
    assert_eq!(browser.texts("h1"), [scenario.namespace(MARKUP)]);
    browser.devtools(
        "Browser.grantPermissions",
        json!({ "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"] }),
    );
    browser.click("button.copy");
    browser.wait_for_text("Copied");
    assert_eq!(
        browser.evaluate("navigator.clipboard.readText()"),
        scenario.finding(MARKUP, "ttl-unexpected").unwrap()["fix"]
    );
    check_layout(&browser, "finding");

    browser.follow("Overview");
    browser.follow(&scenario.namespace("orders"));
    let lanes = ["Live: kept for 30d", "Overdue: 0", "Held past retention: 100"];
    assert_eq!(browser.texts("svg .label")[..3], lanes);
    let edge = |class: &str, side: &str| {
        browser
            .evaluate(&format!("document.querySelector('rect.{class}').getBoundingClientRect().{side}"))
            .as_f64()
            .unwrap()
    };
    assert!((edge("held", "left") - edge("fine", "right")).abs() < 1.0);
    assert!(edge("archived", "right") > edge("fine", "right"));
    check_layout(&browser, "held");
    browser.follow("Browse its archive");
    browser.wait_for_text("This page is off until");
    assert!(browser.errors().iter().all(|error| error.contains("403")));

    browser.open(&format!("http://127.0.0.1:{}{clicks}", scenario.port));
    browser.wait_for_text("TTL removes at 90d");
    assert!(browser.texts("svg .label").contains(&"Overdue: 50".to_owned()));
    check_layout(&browser, "overdue");

    let file = scenario.folder().join("report.html");
    std::fs::write(&file, scenario.run(&["audit", "--format", "html"]).expect_code(1).stdout).unwrap();
    browser.open(url::Url::from_file_path(file).unwrap().as_str());
    browser.follow(&scenario.namespace(MARKUP));
    assert_eq!(browser.texts(":target h1"), [scenario.namespace(MARKUP)]);
    browser.click(":target button.copy");
    browser.wait_for_text("Copied");
    check_layout(&browser, "report");
}

#[test]
fn an_operator_signs_in_searches_the_archive_and_downloads_the_result() {
    let mut scenario = Scenario::new();
    scenario.seed("orders", orders(0..240, 40));
    scenario.set_daemon("token", TOKEN);
    scenario.use_store(Service::Minio, Service::Minio.port(), &Service::Minio.credentials());
    scenario.manage("orders", "");
    scenario.run_once().expect_success();
    let (daemon, browser) = (scenario.start_daemon(), Browser::start());

    let (proxy, search) = (Proxy::before(scenario.port), format!("?collection={}%20", scenario.namespace("orders")));
    browser.open(&format!("http://127.0.0.1:{}/archive{search}", proxy.port));
    browser.fill("token", "a wrong guess");
    browser.click("form button");
    browser.wait_for_text("That is not the token");
    assert!(browser.errors().iter().all(|error| error.contains("401")));
    check_layout(&browser, "sign-in");
    browser.fill("token", TOKEN);
    browser.click("form button");
    browser.wait_for_text("The newest version of each archived document");
    browser.wait_for_text("Documents 1 to 50");
    assert_eq!(browser.evaluate("location.search + location.hash + document.cookie"), search);

    browser.fill("collection", &scenario.namespace("orders"));
    browser.fill("where", &json!({ "customer": 1, "note": MARKUP }).to_string());
    browser.click("form button");
    wait_until("the filter is applied", || browser.evaluate("location.search.includes('where=')") == true);
    browser.wait_for_text("Documents 1 to 50");
    let mut shown = browser.texts("pre");
    browser.follow("Next page");
    browser.wait_for_text("Documents 51 to 60");
    check_layout(&browser, "archive");
    shown.extend(browser.texts("pre"));
    let expected = scenario.matching("orders", doc! { "customer": 1 });
    assert_same_documents(&parse_json_lines(&shown.concat()), &expected);

    browser.follow("Download BSON");
    assert_same_documents(&split_documents(&browser.downloaded("archive.bson")), &expected);
    browser.follow("Download JSON lines");
    let lines = String::from_utf8(browser.downloaded("archive.jsonl")).unwrap();
    assert_same_documents(&parse_json_lines(&lines), &expected);
    browser.click("#sign-out");
    browser.wait_for_text("This page needs the daemon's token");
    daemon.terminate().expect_nowhere(TOKEN).expect_nowhere("a wrong guess");
}
