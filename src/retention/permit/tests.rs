use super::*;
use crate::{
    model::Namespace,
    mongo::{connect::Topology, control::Signature},
    policy::{assign, test_config},
};

const NOW: Moment = Moment::from_millis(1_800_000_000_000);
const DELETING: &str = "delete = true";

/// Decides on facts that allow deletion, after `keys` are added to the policy and `change` is made to them.
fn decided(
    keys: &str,
    server: impl FnOnce(&mut Server),
    change: impl FnOnce(&mut PermitFacts<'_>),
) -> Result<Permit, String> {
    let config = test_config(&format!("expiry = 'managed'\nretain = '1d'\narchive = 'none'\n{keys}"));
    let mut seen = Server { topology: Topology::ReplicaSet, version: Version(8, 0), now: NOW, skew: Duration::ZERO };
    server(&mut seen);
    let mut facts = PermitFacts {
        groups: None,
        policy: &config.policies[0],
        assignment: &assign(&config, &Namespace::new("a", "b")),
        settings: &config.daemon,
        server: &seen,
        now: Moment::MAX,
        is_time_series: false,
        faults: Vec::new(),
        unknown: Vec::new(),
        approval: ApprovalCheck::default(),
        referrers: Vec::new(),
        holds_and_pauses: HoldsAndPauses::default(),
        replication_lag: Duration::ZERO,
    };
    change(&mut facts);
    decide(&facts).map_err(|blockers| blockers.iter().map(|blocker| format!("{blocker}\n")).collect())
}

#[test]
fn a_permit_ends_at_the_cutoff_and_leaves_out_what_is_held_or_spared() {
    let permit = decided(
        DELETING,
        |_| (),
        |facts| {
            facts.holds_and_pauses.held.push(doc! { "owner": 1 });
            facts.approval.spared.push(doc! { "state": 2 });
        },
    );
    let permit = permit.unwrap();
    assert_eq!(permit.cutoff(), NOW - Duration::from_secs(86_400));
    assert_eq!(*permit.query(), doc! { "$nor": [{ "owner": 1 }, { "state": 2 }] });
}

#[test]
fn each_fact_blocks_alone() {
    let pause = Pause { namespace: None, signature: Signature { reason: "why".into(), by: "who".into(), at: NOW } };
    let hour = Duration::from_secs(3600);
    let neighbour = "[[policy]]\nname = 'q'\ncollections = ['a.*']\nexpiry = 'never'";
    let cases = [
        ("delete = true", decided("", |_| (), |_| ())),
        ("clash", decided(&format!("{DELETING}\n{neighbour}"), |_| (), |_| ())),
        (
            "delete_windows",
            decided("delete = true\ndelete_windows = ['01:00-02:00']\ntime_zone = 'UTC'", |_| (), |_| ()),
        ),
        ("clock", decided(DELETING, |server| server.skew = hour, |_| ())),
        ("tested", decided(DELETING, |server| server.version = Version(9, 0), |facts| facts.is_time_series = true)),
        ("GridFS", decided(DELETING, |_| (), |facts| facts.faults.push(Refusal::GridFs))),
        ("unread", decided(DELETING, |_| (), |facts| facts.unknown.push("unread".into()))),
        ("approve", decided(DELETING, |_| (), |facts| facts.approval.changes.push("more".into()))),
        ("paused by who", decided(DELETING, |_| (), |facts| facts.holds_and_pauses.pauses.push(pause))),
        ("lacks holds", decided(DELETING, |_| (), |facts| facts.holds_and_pauses.lost_holds.push("case".into()))),
        ("lag", decided(DELETING, |_| (), |facts| facts.replication_lag = hour)),
    ];
    for (word, outcome) in cases {
        let blockers = outcome.unwrap_err();
        assert!(blockers.contains(word) && blockers.lines().count() == 1, "{word}: {blockers}");
    }
}

#[test]
fn buckets_go_on_an_untested_server_only_if_the_policy_allows_it() {
    let on =
        |version, keys| decided(keys, |server| server.version = version, |facts| facts.is_time_series = true).is_ok();
    assert!(on(Version(8, 3), DELETING) && !on(Version(8, 4), DELETING));
    assert!(on(Version(9, 0), "delete = true\nallow_untested_server = true"));
}
