//! The daemon's pages and its archive browser, over HTTP.

use crate::support::*;

const TOKEN: &str = "correct-horse-battery-staple";
const MARKUP: &str = "<img src=x onerror=alert(1)>";

struct Reply {
    status: u16,
    headers: ureq::http::HeaderMap,
    body: Vec<u8>,
}

impl Reply {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

fn get(scenario: &Scenario, path: &str, query: &[(&str, &str)], header: (&str, &str)) -> Reply {
    let request =
        http_client().get(format!("http://127.0.0.1:{}{path}", scenario.port)).query_pairs(query.iter().copied());
    let (parts, mut body) = request.header(header.0, header.1).call().unwrap().into_parts();
    Reply {
        status: parts.status.as_u16(),
        headers: parts.headers,
        body: body.with_config().limit(1 << 26).read_to_vec().unwrap(),
    }
}

fn with_browser(documents: Vec<bson::Document>) -> (Scenario, Daemon) {
    let mut scenario = Scenario::new();
    scenario.seed("events", documents);
    std::fs::write(scenario.folder().join("token"), format!("{TOKEN}\n")).unwrap();
    scenario.set_daemon("token_file", "token");
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let daemon = scenario.start_daemon();
    (scenario, daemon)
}

#[test]
fn pages_put_the_worst_first_and_keep_names_as_text() {
    let scenario = Scenario::new();
    scenario.seed("a_fine", aged_documents(0..1, 1));
    scenario.seed(MARKUP, [doc! { "at": "yesterday" }]);
    scenario.manage("*", "");
    let daemon = scenario.start_daemon();
    wait_until("the first audit is in", || daemon.get("/readyz").status == 200);
    let file = scenario.run(&["audit", "--format", "html"]).expect_code(1).stdout;
    assert!(file.contains("Data by age") && !file.contains("/assets/"));
    let own_page =
        get(&scenario, "/collection", &[("name", &scenario.namespace(MARKUP))], ("accept", "text/html")).text();
    assert!(own_page.contains("time-wrong-type") && !own_page.contains(MARKUP));
    for page in [daemon.get("/").body, file] {
        let place = |name: &str| page.find(&scenario.namespace(name)).unwrap();
        assert!(place("&lt;img") < place("a_fine") && !page.contains(MARKUP));
    }
}

#[test]
fn a_finding_about_a_collection_without_a_page_is_on_the_overview() {
    let scenario = Scenario::new();
    scenario.manage("misspelt", "");
    let page = scenario.run(&["audit", "--format", "html"]).stdout;
    assert!(page.contains("policy-unmatched") && page.contains(&scenario.namespace("misspelt")), "{page}");
}

#[test]
fn the_browser_is_off_without_a_token_and_another_host_name_gets_no_page() {
    let scenario = Scenario::new();
    scenario.manage("events", "");
    let daemon = scenario.start_daemon();
    assert_eq!(["/", "/archive", "/archive/download"].map(|path| daemon.get(path).status), [200, 403, 403]);
    assert_eq!(get(&scenario, "/", &[], ("host", "rebound.example")).status, 403);
}

#[test]
fn only_the_token_opens_the_browser_and_never_from_a_url() {
    let (scenario, daemon) = with_browser(aged_documents(0..1, 40));
    assert_eq!(daemon.get(&format!("/archive?token={TOKEN}")).status, 401);
    assert_eq!(get(&scenario, "/archive/download", &[], ("authorization", "Bearer wrong")).status, 401);
    let sign_in = |token| {
        http_client().post(format!("http://127.0.0.1:{}/login", scenario.port)).send_form([("token", token)]).unwrap()
    };
    assert_eq!(sign_in("wrong").status(), 401);
    let accepted = sign_in(TOKEN);
    let cookie = accepted.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    assert!(!cookie.contains(TOKEN));
    assert_eq!(get(&scenario, "/archive", &[], ("cookie", cookie)).status, 200);
    http_client()
        .post(format!("http://127.0.0.1:{}/logout", scenario.port))
        .header("cookie", cookie)
        .send_empty()
        .unwrap();
    assert_eq!(get(&scenario, "/archive", &[], ("cookie", cookie)).status, 401);
    daemon.terminate().expect_nowhere(TOKEN);
}

#[test]
fn the_browser_says_when_its_filter_reads_a_field_that_was_not_archived() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..1, 40));
    scenario.set_daemon("token", TOKEN);
    scenario.manage("events", "fields = ['other']");
    scenario.run_once().expect_success();
    let _daemon = scenario.start_daemon();
    let (collection, bearer) = (scenario.namespace("events"), format!("Bearer {TOKEN}"));
    let query = [("collection", collection.as_str()), ("where", r#"{"payload": "x"}"#)];
    let ask = |path| get(&scenario, path, &query, ("authorization", &bearer));
    assert!(ask("/archive").text().contains("sees only what is stored"));
    assert_eq!(ask("/archive/download").headers["retentiond-complete"], "false");
    assert!(get(&scenario, "/archive", &query[..1], ("authorization", &bearer)).text().contains("are partial"));
}

#[test]
fn the_browser_names_mistakes_and_text_that_is_not_utf8() {
    let mut scenario = Scenario::new();
    crate::operator::mistakes::insert_latin1(&scenario);
    scenario.set_daemon("token", TOKEN);
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let _daemon = scenario.start_daemon();
    let ask = |path, collection, more: &[(&str, &str)]| {
        let collection = scenario.namespace(collection);
        let query = [&[("collection", collection.as_str())], more].concat();
        get(&scenario, path, &query, ("authorization", &format!("Bearer {TOKEN}")))
    };
    for (collection, more, status, text) in [
        ("events", &[("where", "{_id: '1'}")][..], 400, "without quotes"),
        ("events", &[("where", "{id: 1}")], 400, "did you mean"),
        ("events", &[("from", "ISODate('2021-01-01')"), ("to", "2020-01-01")], 400, "swap"),
        ("evnts", &[], 400, "did you mean"),
        ("events", &[("where", "{_id: NumberInt(1)}")], 200, "not UTF-8"),
        ("events", &[("where", "{_id: 2}")], 200, ""),
    ] {
        let reply = ask("/archive", collection, more);
        assert!(reply.status == status && reply.text().contains(text), "{more:?}: {}", reply.text());
    }
    let is_complete =
        |bson| ask("/archive/download", "events", &[("bson", bson)]).headers["retentiond-complete"] == "true";
    assert_eq!(["true", "false"].map(is_complete), [true, false]);
}

#[test]
fn it_pages_filters_and_downloads_and_logs_no_content() {
    let documents = (0..120)
        .map(|id| doc! { "_id": id, "at": seconds_ago(4_000_000 - i64::from(id)), "note": MARKUP, "odd": id % 2 });
    let (scenario, daemon) = with_browser(documents.collect());
    let (collection, bearer) = (scenario.namespace("events"), format!("Bearer {TOKEN}"));
    let ask = |path, more: (&str, &str)| {
        get(
            &scenario,
            path,
            &[("collection", &collection), ("where", r#"{"odd": 1}"#), more],
            ("authorization", &bearer),
        )
    };
    let (first, last) = (ask("/archive", ("skip", "0")).text(), ask("/archive", ("skip", "50")).text());
    assert!(first.contains("Documents 1 to 50") && first.contains("skip=50") && !first.contains(MARKUP));
    assert!(last.contains("Documents 51 to 60") && !last.contains("Next page"));
    let expected = scenario.matching("events", doc! { "odd": 1 });
    assert_same_documents(&split_documents(&ask("/archive/download", ("bson", "true")).body), &expected);
    let lines = ask("/archive/download", ("bson", "false"));
    assert_same_documents(&parse_json_lines(&lines.text()), &expected);
    assert_eq!(lines.headers["retentiond-complete"], "true");
    assert_eq!(ask("/archive", ("from", "last week")).status, 400);
    daemon.terminate().expect_stderr("the archive was read").expect_nowhere("odd").expect_nowhere("onerror");
}

#[test]
fn a_download_that_is_cut_off_says_so() {
    let (scenario, _daemon) =
        with_browser((0..5).map(|id| doc! { "_id": id, "at": days_ago(40), "text": "x".repeat(9 << 20) }).collect());
    let query = [("collection", &*scenario.namespace("events")), ("bson", "true")];
    let reply = get(&scenario, "/archive/download", &query, ("authorization", &format!("Bearer {TOKEN}")));
    assert_eq!(
        (split_documents(&reply.body).len(), reply.headers["retentiond-complete"].to_str().unwrap()),
        (3, "false")
    );
    assert!(reply.headers["content-disposition"].to_str().unwrap().contains("INCOMPLETE"));
    let asked = [query[0], query[1], ("ask", "true")];
    let page = get(&scenario, "/archive/download", &asked, ("authorization", &format!("Bearer {TOKEN}"))).text();
    assert!(page.contains("Only the first 3 documents fit") && !page.contains("ask=true"), "{page}");
}

#[test]
fn searches_on_a_store_that_hangs_are_cut_off_and_a_third_is_turned_away() {
    let (mut scenario, proxy) = (Scenario::new(), Proxy::before(Service::Minio.port()));
    scenario.use_store(Service::Minio, proxy.port, &Service::Minio.credentials());
    scenario.set_daemon("token", TOKEN);
    scenario.manage("absent", "");
    let _daemon = scenario.start_daemon();
    proxy.set(|_| Some(Fault::Hang));
    let (collection, bearer) = (scenario.namespace("events"), format!("Bearer {TOKEN}"));
    let search = || get(&scenario, "/archive", &[("collection", &collection)], ("authorization", &bearer));
    let mut replies = std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(search)).map(|one| one.join().unwrap()));
    replies.sort_by_key(|reply| reply.status);
    assert_eq!(replies.each_ref().map(|reply| reply.status), [200, 200, 429]);
    assert!(replies[..2].iter().all(|reply| reply.text().contains("Cut off after 15 seconds")));
    proxy.heal();
    assert!(search().text().contains("no archive holds"));
}

#[test]
fn equal_severities_go_by_size_and_a_wrong_address_gets_a_page() {
    let scenario = Scenario::new();
    scenario.seed("few", [doc! { "at": "text" }]);
    scenario.seed("many", vec![doc! { "at": "text" }; 9]);
    scenario.manage("*", "");
    let daemon = scenario.start_daemon();
    wait_until("the first audit is in", || daemon.get("/readyz").status == 200);
    for page in [daemon.get("/").body, scenario.run(&["audit"]).stdout] {
        assert!(page.find(&scenario.namespace("many")).unwrap() < page.find(&scenario.namespace("few")).unwrap());
    }
    for reply in ["/collection", "/nothing"].map(|path| daemon.get(path)) {
        assert!(reply.status == 404 && reply.body.contains("Go to the overview"));
    }
}

#[test]
fn a_sign_in_leads_to_no_other_site_and_each_daemon_has_its_own_cookie() {
    let (scenario, daemon) = with_browser(aged_documents(0..1, 40));
    let daemons = [daemon, scenario.start_another_daemon()];
    let names = daemons.each_ref().map(|daemon| {
        let form = [("token", TOKEN), ("next", "//elsewhere.example/x")];
        let reply = http_client().post(format!("http://127.0.0.1:{}/login", daemon.port)).send_form(form).unwrap();
        assert_eq!(reply.headers()["location"], "/archive");
        reply.headers()["set-cookie"].to_str().unwrap().split_once('=').unwrap().0.to_owned()
    });
    assert_ne!(names[0], names[1]);
}

#[test]
fn an_outage_is_named_and_leaves_no_error_once_it_is_over() {
    let server = ServerBuilder::standalone().start();
    let mut scenario = Scenario::on(&server);
    scenario.mongodb_settings = format!("uri = '{}?serverSelectionTimeoutMS=1000'", server.uri());
    scenario.seed("events", aged_documents(0..1, 1));
    scenario.manage("events", "");
    let daemon = scenario.start_daemon();
    let shows = |text: &str| daemon.get("/").body.contains(text);
    wait_until("all is well", || shows("badge fine"));
    server.stop();
    wait_until("the outage shows", || shows("All work has stopped"));
    assert!(shows("figures here are old") && !shows("badge fine"));
    server.restart();
    wait_until("all is well again", || shows("badge fine") && !shows("reach MongoDB") && !shows("are old"));
}
