//! The shipped scrape example, alert rules and dashboard, against promtool and a real Prometheus.

use std::fs::{self, File};

use serde_json::Value;

use crate::support::*;

fn read(path: &str) -> String {
    fs::read_to_string(project_file(path)).unwrap()
}

#[test]
fn the_rules_pass_their_promtool_tests() {
    Process::run(&mut promtool(&["check", "config", "prometheus.yml"])).expect_success();
    Process::run(&mut promtool(&["test", "rules", "prometheus-rules.test.yml"])).expect_success();
}

#[test]
fn each_alert_has_a_firing_case_a_quiet_case_and_a_section_in_the_manual() {
    let (rules, cases) = (read("config/prometheus-rules.yml"), read("config/prometheus-rules.test.yml"));
    let manual = read("docs/monitoring.md");
    let alerts: Vec<_> = rules.split("- alert: ").skip(1).map(|rule| rule.split_once('\n').unwrap()).collect();
    assert_eq!(alerts.len(), manual.matches("\n### Retentiond").count());
    for (name, rule) in alerts {
        let link =
            format!("runbook_url: file:///usr/share/doc/retentiond/docs/monitoring.md#{}\n", name.to_lowercase());
        assert!(rule.contains(&link), "{name} does not link to its section");
        let severity = if rule.contains("severity: page") { "Page" } else { "Ticket" };
        assert!(manual.contains(&format!("\n### {name}\n\n{severity}")), "{name} has no section as a {severity}");
        assert!(cases.contains(&format!("- alertname: {name}\n")), "{name} has no firing case");
        let is_quiet_case = |line: &str| line.contains(&format!(" {name},")) && line.contains("exp_alerts: []");
        assert!(cases.lines().any(is_quiet_case), "{name} has no quiet case");
    }
}

/// One collection that is archived and deleted, one whose backlog drains, and one whose TTL threatens a hold.
fn eventful() -> Scenario {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..20, 40));
    scenario.create_ttl_index("sessions", 30 * DAY);
    scenario.insert("sessions", aged_documents(0..5, 1));
    scenario.seed("backlog", aged_documents(0..500, 40));
    let slow = scenario.managed_policy("backlog", "delete = true\nmax_rate = 1");
    scenario.write_policies(
        &(scenario.managed_policy("events", "delete = true")
            + &scenario.ttl_policy("sessions", "brake = false")
            + &slow),
    );
    scenario.hold("case", "sessions", "{}");
    scenario
}

#[test]
fn the_metrics_pass_promtool_and_are_all_in_the_manual() {
    let scenario = eventful();
    let daemon = scenario.start_daemon();
    let metrics = wait_for("the audit and the margin are in", || {
        let has = |metrics: &Metrics, name| metrics.value(name, &[]).is_some();
        Some(daemon.metrics())
            .filter(|it| has(it, "retentiond_export_margin_seconds") && has(it, "retentiond_findings"))
    });
    let scrape = scenario.folder().join("scrape");
    fs::write(&scrape, &metrics.text).unwrap();
    let checked = promtool(&["check", "metrics"]).stdin(File::open(scrape).unwrap()).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));

    let manual = read("docs/monitoring.md");
    for rest in metrics.text.split("# TYPE retentiond_").skip(1) {
        let (name, _) = rest.split_once(' ').unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[test]
fn prometheus_pages_once_for_two_daemons_and_answers_every_query_of_the_dashboard() {
    let scenario = eventful();
    let daemons = [scenario.start_daemon(), scenario.start_another_daemon()];
    let prometheus = Prometheus::scraping(&daemons.each_ref().map(|daemon| daemon.port));

    prometheus.wait_for_data(r#"count(retentiond_findings{code="hold-exposed"}) == 2"#);
    prometheus.wait_for_data(r#"ALERTS{alertname="RetentiondHoldExposed", alertstate="firing"}"#);
    let alerts = prometheus.api("alerts", &[]);
    // The audit also sees the TTL collections of other tests.
    let is_ours = |alert: &Value| alert["labels"]["database"].as_str().is_none_or(|it| it == scenario.database.name());
    let firing: Vec<_> =
        alerts["alerts"].as_array().unwrap().iter().filter(|it| it["state"] == "firing" && is_ours(it)).collect();
    assert_eq!(firing.len(), 1, "{alerts}");
    assert_eq!(firing[0]["labels"]["alertname"], "RetentiondHoldExposed");
    assert_eq!(firing[0]["labels"]["severity"], "page");
    assert!(firing[0]["annotations"]["summary"].as_str().unwrap().contains(&scenario.namespace("sessions")));

    // The alert that is pending from the start ends with the first success.
    prometheus.wait_for_data("job:retentiond_last_success_timestamp_seconds:min > 0");
    prometheus.wait_for_data(r#"absent(ALERTS{alertname="RetentiondNoSuccessfulCycle"})"#);
    for rule in prometheus.api("rules", &[])["groups"][0]["rules"].as_array().unwrap() {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
    assert_dashboard_has_data(&prometheus, &scenario);
}

fn dashboard() -> Value {
    serde_json::from_str(&read("config/grafana-dashboard.json")).unwrap()
}

fn panels(dashboard: &Value) -> impl Iterator<Item = &Value> {
    dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row")
}

fn assert_dashboard_has_data(prometheus: &Prometheus, scenario: &Scenario) {
    let (dashboard, database) = (dashboard(), scenario.database.name());
    // With "All" chosen, and with single values.
    for (databases, collections) in [(".*", ".*"), (database, "sessions")] {
        let fill = |query: &Value| {
            let query = query.as_str().unwrap().replace("$job", "retentiond").replace("$__rate_interval", "1m");
            let is_of_backlog = query.contains("_backlog_") || query.contains("_drain_");
            let collections = if is_of_backlog { &collections.replace("sessions", "backlog") } else { collections };
            let query = query.replace("$database", databases).replace("$collection", collections);
            assert!(!query.contains('$'), "{query}");
            query
        };
        let variables = dashboard["templating"]["list"].as_array().unwrap();
        assert_eq!(variables.len(), 4);
        for (variable, expected) in variables[1..].iter().zip(["retentiond", database, "sessions"]) {
            let query = fill(&variable["query"]);
            let arguments = query.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
            let (selector, label) = arguments.rsplit_once(", ").unwrap();
            let values = prometheus.api(&format!("label/{label}/values"), &[("match[]", selector)]);
            assert!(values.as_array().unwrap().contains(&expected.into()), "{query}: {values}");
        }
        for target in panels(&dashboard).flat_map(|panel| panel["targets"].as_array().unwrap()) {
            prometheus.wait_for_data(&fill(&target["expr"]));
        }
    }
}

#[test]
fn each_panel_has_a_description_a_unit_and_the_chosen_data_source() {
    let dashboard = dashboard();
    let source = &dashboard["templating"]["list"][0];
    assert_eq!((&source["name"], &source["type"]), (&"datasource".into(), &"datasource".into()));
    assert!(panels(&dashboard).count() > 0);
    for panel in panels(&dashboard) {
        assert!(panel["description"].is_string() && panel["fieldConfig"]["defaults"]["unit"].is_string(), "{panel}");
        assert_eq!(panel["datasource"]["uid"], "${datasource}");
        assert!(panel["targets"][0]["expr"].as_str().unwrap().contains(r#"job="$job""#), "{panel}");
    }
}
