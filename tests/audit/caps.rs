//! A cap removes documents, whatever the policy says.

use super::*;

#[test]
fn a_cap_is_reported_by_how_near_it_is_to_dropping_what_the_policy_keeps() {
    let scenario = Scenario::new();
    let external = "expiry = 'external'\ntime_field = 'at'\nretain = '30d'";
    let (never, managed) = ("expiry = 'never'", "");
    let cases = [
        ("never_full", Some(never), 150, 400, Some("critical")),
        ("never_roomy", Some(never), 1, 400, Some("error")),
        ("ttl_full", Some(TTL_POLICY), 150, 1, Some("critical")),
        ("managed_full", Some(managed), 150, 1, Some("critical")),
        ("unarchived", Some(managed), 150, 40, Some("critical")),
        ("external_full", Some(external), 150, 1, Some("critical")),
        ("filling", Some(external), 60, 1, Some("error")),
        ("new", Some(external), 1, 0, Some("warning")),
        ("long_enough", Some(external), 150, 90, None),
        ("roomy", Some(external), 5, 29, None),
        ("no_policy", None, 150, 1, None),
    ];
    let mut policies = String::new();
    for (name, keys, documents, days, _) in cases {
        scenario.execute(doc! { "create": name, "capped": true, "size": 1 << 20, "max": 100 });
        scenario.seed(name, aged_documents(0..documents, days));
        policies += &match keys {
            Some("") => scenario.managed_policy(name, ""),
            Some(keys) => scenario.policy(name, keys),
            None => String::new(),
        };
    }
    scenario.execute(doc! { "create": "by_size", "capped": true, "size": 4096 });
    scenario.seed("by_size", aged_documents(0..150, 1));
    let audit = Audit::with(&scenario, &(policies + &scenario.policy("by_size", external)));
    for (name, .., severity) in cases {
        let findings = audit.findings(name);
        assert_eq!(findings.iter().find_map(|label| label.strip_suffix(" cap-removes")), severity, "{name}");
    }
    assert_eq!(audit.finding("by_size", "cap-removes")["severity"], "critical");
}
