//! Whatever a collection is called, its name stays text: in paths, labels, pages, logs, policy files and fixes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::Value;

use crate::support::*;

const DATABASE: &str = "ü'<i>%2F*[x]";
/// Follows a line end in some names, so it starts a line wherever one of them is printed as it is.
const FORGED: &str = "FORGED";
const TOKEN: &str = "correct-horse-battery-staple";

fn names() -> Vec<String> {
    let short = [
        "a.b",
        "a/b",
        "a%2Fb",
        "a/../../../../out",
        "/x/..",
        "a..",
        "_owner",
        "Events",
        "events",
        "*",
        "[a-z]?{b}",
        "\"); db.dropDatabase(); ('`\\",
        "<i>&amp;#?=+",
        "a\nFORGED\r\u{1b}[2J\u{85}\u{2028}\n",
        " \ta ",
        "заказы 注文 طلبات 🗄",
        "é",
        "e\u{301}",
    ];
    // The last two differ only past the point at which a folder's name is cut.
    let long = ["x".repeat(200), "ü".repeat(100) + "a", "ü".repeat(100) + "b"];
    short.into_iter().map(String::from).chain(long).collect()
}

#[track_caller]
fn assert_plain(text: &str) {
    for line in text.split('\n') {
        assert!(!line.starts_with(FORGED) && !line.contains(char::is_control), "a name steers the terminal: {line:?}");
    }
}

#[track_caller]
fn expect_plain(output: Output) -> Output {
    assert_plain(&output.stdout);
    assert_plain(&output.stderr);
    output
}

fn column(rows: &Value, key: &str) -> BTreeSet<String> {
    rows.as_array().unwrap().iter().filter_map(|row| row[key].as_str()).map(String::from).collect()
}

fn namespaces(scenario: &Scenario) -> BTreeSet<String> {
    names().iter().map(|name| scenario.namespace(name)).collect()
}

#[test]
fn odd_names_go_through_a_whole_cycle() {
    // `init` describes a whole server.
    let server = ServerBuilder::replica_set().start();
    let mut scenario = Scenario::on(&server);
    scenario.database = scenario.client.database(DATABASE);
    scenario.set_daemon("token", TOKEN);
    scenario.manage("*", "delete = true\narchive_retain = '365d'");
    for name in names() {
        scenario.insert(&name, [doc! { "at": days_ago(40), "home": &name }]);
    }
    let seeded: Vec<_> = names().iter().map(|name| scenario.documents(name)).collect();

    refusals_and_fixes_name_each_collection(&scenario);
    for name in names() {
        let indexes = [
            doc! { "key": { "at": 1 }, "name": "at" },
            doc! { "key": { "t": 1 }, "name": "t", "expireAfterSeconds": DAY },
        ];
        scenario.execute(doc! { "createIndexes": name, "indexes": &indexes[..] });
    }
    init_writes_a_policy_for_each(&scenario);
    the_daemon_deletes_and_shows_each(&scenario);
    each_has_a_folder_of_its_own(&scenario);

    for (name, documents) in names().iter().zip(&seeded) {
        assert_eq!(scenario.count(name), 0, "{name:?}");
        assert_same_documents(&scenario.find_archived(name, &[]), documents);
        expect_plain(scenario.run_on(name, &["archive", "restore", "--into", &format!("back.{name}")]))
            .expect_success();
        let restored = scenario.client.database("back").collection::<Document>(name).find_one(doc! {}).run().unwrap();
        assert_same_documents(&[raw(&restored.unwrap())], documents);
    }
    for command in ["list", "verify", "prune", "evidence"] {
        expect_plain(scenario.run(&["archive", command])).expect_success();
    }
    assert_eq!(column(&scenario.report(&["archive", "list"]).json()["batches"], "namespace"), namespaces(&scenario));
}

/// No collection has its index yet.
fn refusals_and_fixes_name_each_collection(scenario: &Scenario) {
    expect_plain(scenario.run_once()).expect_code(3).expect_stderr(FORGED);
    for command in ["audit", "status", "plan"] {
        expect_plain(scenario.run(&[command])).expect_stdout(FORGED);
    }
    assert!(!scenario.run(&["audit", "--format", "html"]).expect_stdout("&lt;i&gt;").stdout.contains("<i>"));
    let audit = scenario.report(&["audit"]).expect_code(1).json();
    let mut mended = BTreeSet::new();
    for finding in audit["findings"].as_array().unwrap().iter().filter(|one| one["code"] == "time-index-missing") {
        let (_advice, command) = finding["fix"].as_str().unwrap().split_once('\n').unwrap();
        let (database, rest) = string_after("db.getSiblingDB(", command);
        let (collection, rest) = string_after(").getCollection(", rest);
        assert_eq!(rest, ").createIndex({\"at\": 1});");
        mended.insert(format!("{database}.{collection}"));
    }
    assert_eq!(mended, namespaces(scenario));
}

/// The string literal that follows `start`, and what follows that.
fn string_after<'a>(start: &str, code: &'a str) -> (String, &'a str) {
    let code = code.strip_prefix(start).unwrap();
    let mut literals = serde_json::Deserializer::from_str(code).into_iter::<String>();
    (literals.next().unwrap().unwrap(), &code[literals.byte_offset()..])
}

fn init_writes_a_policy_for_each(scenario: &Scenario) {
    let folder = temp_folder();
    let config = folder.path().join("init.toml");
    let mut written = scenario.run(&["init"]).expect_success().stdout;
    written += &format!("[daemon]\n{}", scenario.daemon_settings);
    fs::write(&config, &written).unwrap();
    let audit = Process::run(retentiond(&["audit", "--fail-on", "never", "--format", "json", "--config"]).arg(config))
        .expect_success()
        .json();
    assert_eq!(column(&audit["collections"], "namespace"), namespaces(scenario));
    for collection in audit["collections"].as_array().unwrap() {
        assert_eq!(collection["policies"].as_array().unwrap().len(), 1, "{collection}\n{written}");
    }
}

fn the_daemon_deletes_and_shows_each(scenario: &Scenario) {
    let daemon = scenario.start_daemon();
    for name in names() {
        daemon.wait_for_metric("retentiond_deleted_documents_total", &scenario.labels(&name), 1.0);
    }
    wait_until("the first audit is in", || daemon.get("/readyz").status == 200);
    let scrape = temp_folder();
    let scrape = scrape.path().join("metrics");
    fs::write(&scrape, daemon.metrics().text).unwrap();
    let checked = promtool(&["check", "metrics"]).stdin(File::open(&scrape).unwrap()).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));

    let overview = daemon.get("/").body;
    assert!(!overview.contains("<i>"));
    let mut linked = BTreeSet::new();
    for rest in overview.split("href=\"/collection?").skip(1) {
        let (query, _) = rest.split_once('"').unwrap();
        let page = daemon.get(&format!("/collection?{query}"));
        assert!(page.status == 200 && !page.body.contains("<i>"), "{query}");
        let download =
            format!("http://127.0.0.1:{}/archive/download?{}", daemon.port, query.replacen("name", "collection", 1));
        let request = ureq::get(download).header("authorization", format!("Bearer {TOKEN}"));
        let line = request.config().proxy(None).build().call().unwrap().body_mut().read_to_string().unwrap();
        linked.insert(scenario.namespace(serde_json::from_str::<Value>(&line).unwrap()["home"].as_str().unwrap()));
    }
    assert_eq!(linked, namespaces(scenario));
    expect_plain(daemon.terminate()).expect_success().expect_stderr(FORGED);
}

fn each_has_a_folder_of_its_own(scenario: &Scenario) {
    let inside = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    assert_eq!(inside(scenario.folder()).len(), 2, "only the archive and the policy file");
    let mut folders = inside(scenario.archive().root());
    folders.retain(|folder| !folder.ends_with("_batch.index"));
    let [database] = &folders[..] else { panic!("{folders:?}") };
    let home = |folder: &Path| match &Archive::at(folder).documents()[..] {
        [only] => only.get_str("home").unwrap().to_owned(),
        others => panic!("{} documents in {folder:?}", others.len()),
    };
    let homes: BTreeSet<String> = inside(database).iter().map(|folder| home(folder)).collect();
    assert_eq!(homes, names().into_iter().collect());
}

#[test]
fn where_a_file_system_ignores_case_the_second_name_touches_nothing() {
    let scenario = Scenario::new();
    let first = scenario.seed("Events", aged_documents(0..3, 400));
    scenario.manage("Events", "delete = true");
    scenario.run_once().expect_success();
    // Two names for one folder, as such a file system has.
    symlink("Events", scenario.archive_of("events").root()).unwrap();
    let files = scenario.archive_of("Events").files();

    scenario.seed("events", aged_documents(3..5, 400));
    scenario.manage("events", "delete = true\narchive_retain = '365d'");
    let prune = scenario.run_on("events", &["archive", "prune", "--yes"]);
    assert_same_documents(&scenario.archive_of("Events").documents(), &first);
    let erase = scenario.run_on("events", &["archive", "erase", "--where", r#"{"_id": 0}"#, "--yes"]);
    for output in [prune, erase] {
        output.expect_code(3).expect_stderr("belongs to another collection");
    }
    scenario.run_once().expect_code(3).expect_stderr("ignores case");
    assert!(scenario.run_on("events", &["archive", "find"]).expect_code(3).stdout.is_empty());
    assert_eq!(scenario.count("events"), 2);
    assert_eq!(scenario.archive_of("Events").files(), files);
}
