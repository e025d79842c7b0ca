//! What `plan`, `explain` and the audit show of a family.

use super::*;

fn volumes(family: &Value) -> Vec<(String, u64, u64)> {
    let part = |part: &Value| {
        let name = part["namespace"].as_str().unwrap().split_once('.').unwrap().1.to_owned();
        (name, part["documents"].as_u64().unwrap(), part["bytes"].as_u64().unwrap())
    };
    let mut parts: Vec<_> = family.as_array().unwrap().iter().map(part).collect();
    parts.sort_by_key(|(name, ..)| MEMBERS.iter().position(|member| member == name));
    parts
}

fn measured(contents: &Contents) -> Vec<(String, u64, u64)> {
    let size = |documents: &[RawDocumentBuf]| documents.iter().map(|one| one.as_bytes().len() as u64).sum();
    MEMBERS.iter().zip(contents).map(|(name, all)| (name.to_string(), all.len() as u64, size(all))).collect()
}

#[test]
fn plan_and_explain_give_the_family_with_its_counts_and_bytes() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..4, 40);
    seed_orders(&scenario, 4..6, 1);
    manage_orders(&scenario, "");
    scenario.hold("case", "notes", "{_id: 3}").expect_success();
    let work = scenario.report(&["plan"]).expect_success().json()["managed"][0].take();
    assert_eq!(work["past_retention"]["count"], 3);
    assert_eq!(volumes(&work["family"]), measured(&families(&scenario, &[0, 1, 2])));
    assert!(work["description"].as_str().unwrap().contains("6 documents"), "{work}");

    let explain = |collection, id| scenario.run_on(collection, &["explain", "--id", id, "--format", "json"]).json();
    let order = explain("orders", "4");
    assert_eq!(volumes(&order["family"])[..4], measured(&families(&scenario, &[4]))[..4]);
    assert_eq!(volumes(&order["family"])[4], (MEMBERS[4].to_owned(), 2, invoice(4).len() as u64));
    for (collection, id) in [("notes", "4"), ("invoices.files", "4")] {
        assert_eq!(explain(collection, id)["expires_at"], order["expires_at"]);
    }
    assert!(order["expires_at"].is_string() && explain("items", "31")["expires_at"].is_null());
    scenario.insert("items", [doc! { "_id": 99, "order": 9 }]);
    assert!(explain("items", "99")["reasons"].to_string().contains("has none in"));
}

#[test]
fn a_healthy_family_has_no_findings() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..2, 1);
    manage_orders(&scenario, "");
    assert_eq!(MEMBERS.map(|name| scenario.findings(name)).concat(), [] as [String; 0]);
    scenario.run(&["check"]).expect_success().expect_stdout("with children in");
}
