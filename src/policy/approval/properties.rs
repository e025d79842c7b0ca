//! Random sequences of edits, against a model that knows only which documents could go.

use std::{collections::BTreeMap, fs};

use proptest::{
    bool::weighted,
    collection::vec,
    prelude::*,
    sample::{Index, select},
};

use super::*;
use crate::{
    model::{Namespace, generate::for_all},
    policy::{assign::assign, config::Config, load::load},
};

const COLLECTIONS: [&str; 3] = ["a", "b1", "b2"];
const PATTERNS: [&str; 5] = ["a", "b1", "b2", "b*", "*"];
const STATES: [&[u8]; 5] = [&[1, 2, 3], &[1], &[2], &[3], &[1, 2]];

#[derive(Clone, Debug)]
struct Written {
    name: &'static str,
    pattern: &'static str,
    states: &'static [u8],
    /// `None` under `never`.
    days: Option<u32>,
    keeps_copies: bool,
    delete: bool,
}

impl Written {
    fn text(&self) -> String {
        let Self { name, pattern, states, delete, .. } = self;
        let archive = if self.keeps_copies { "cold" } else { "none" };
        let filter =
            if states.len() < 3 { format!(r#"filter = '{{"s": {{"$in": {states:?}}}}}'"#) } else { String::new() };
        let expiry = self.days.map_or("expiry = 'never'".to_owned(), |days| {
            format!(
                "expiry = 'managed'\ntime_field = 'at'\nretain = '{days}d'\narchive = '{archive}'\ndelete = {delete}"
            )
        });
        format!("[[policy]]\nname = '{name}'\ncollections = ['db.{pattern}']\n{filter}\n{expiry}\n")
    }
}

/// Which kind of edit, to which policy, with which unused name, and a policy that supplies any new value.
type Edit = (u8, Index, Index, Written);

fn any_edit() -> impl Strategy<Value = Edit> {
    let days = select(&[None, Some(10), Some(30), Some(30), Some(90)]);
    let written = (select(&PATTERNS), select(&STATES), days, weighted(0.85), weighted(0.85)).prop_map(
        |(pattern, states, days, keeps_copies, delete)| Written {
            name: "",
            pattern,
            states,
            days,
            keeps_copies,
            delete,
        },
    );
    (0..9_u8, any::<Index>(), any::<Index>(), written)
}

fn edit((kind, at, name, other): Edit, file: &mut Vec<Written>, removed: &mut Vec<Written>) {
    let unused: Vec<_> =
        ["p", "q", "r", "s"].into_iter().filter(|name| file.iter().all(|one| one.name != *name)).collect();
    let (name, at) = (*name.get(&unused), at.index(file.len().max(1)));
    let other = Written { name, ..other };
    match kind {
        _ if file.is_empty() => file.push(other),
        0 if file.len() < 3 => file.push(other),
        0 | 1 => removed.push(file.remove(at)),
        2 if file.len() < 3 => file.extend(removed.pop().filter(|old| unused.contains(&old.name))),
        2 | 3 => file[at].name = name,
        4 => file[at].pattern = other.pattern,
        5 => file[at].states = other.states,
        6 => file[at].days = other.days,
        7 => file[at].keeps_copies ^= true,
        _ => file[at].delete ^= true,
    }
}

/// What a run stores, and which policies then delete from the collection.
fn run(config: &Config, namespace: &Namespace, records: &mut ApprovalRecords, is_approved: bool) -> Vec<String> {
    let assignment = assign(config, namespace);
    let new: Vec<_> =
        Shield::all(namespace, &assignment).into_iter().filter(|one| !records.shields.contains(one)).collect();
    records.shields.extend(new);
    let store = |records: &mut ApprovalRecords, approval: Approved| {
        records.approvals.retain(|old| old.namespace != *namespace);
        records.approvals.push(approval);
    };
    let deleting = assignment.policies.iter().filter(|policy| policy.deletes() && assignment.clash.is_none());
    let deleting: Vec<_> = deleting.map(AsRef::as_ref).collect();
    if is_approved && !deleting.is_empty() {
        let (approval, ended) = Approving::new(config, namespace, records, &[]).approve(&deleting, true);
        store(records, approval);
        records.shields.retain(|shield| !ended.contains(shield));
    }
    let approving = Approving::new(config, namespace, records, &[]);
    let allowed = deleting.iter().filter(|policy| approving.check(policy).changes.is_empty());
    let allowed: Vec<String> = allowed.map(|policy| policy.name.clone()).collect();
    assert!(!is_approved || allowed.len() == deleting.len(), "an approval was not enough");
    if let Some(approval) = approving.renewed() {
        store(records, approval);
    }
    allowed
}

#[derive(Default)]
struct Model {
    /// For each state, the days and the copies under which it was last deleted.
    allowed: BTreeMap<u8, (u32, bool)>,
    shielded: Vec<u8>,
}

#[test]
fn no_sequence_of_edits_deletes_more_than_was_last_allowed_or_shielded() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("retentiond.toml");
    let (mut deletions, mut waits) = (0, 0);
    for_all(400, vec((vec(any_edit(), 1..=2), weighted(0.15)), 14), |reloads| {
        let (mut file, mut removed, mut records) = (Vec::new(), Vec::new(), ApprovalRecords::default());
        let mut models: BTreeMap<&str, Model> = BTreeMap::new();
        let mut has_deleted: Vec<(&str, &str)> = Vec::new();
        for (edits, is_approved) in reloads {
            edits.into_iter().for_each(|one| edit(one, &mut file, &mut removed));
            let policies: String = file.iter().map(Written::text).collect();
            fs::write(&path, format!("[mongodb]\nuri = 'mongodb://127.0.0.1'\n[archives.cold]\nurl = '.'\n{policies}"))
                .unwrap();
            let config = load(&path).unwrap();
            let had_deleted = has_deleted.clone();
            records.reaches = Reach::update(&config, &records.reaches, &records.approvals);
            for collection in COLLECTIONS {
                let namespace = Namespace::new("db", collection);
                let is_matched = |pattern: &str| collection.starts_with(pattern.trim_end_matches('*'));
                let (assignment, model) = (assign(&config, &namespace), models.entry(collection).or_default());
                let here =
                    || file.iter().filter(|one| assignment.policies.iter().any(|policy| policy.name == one.name));
                model.shielded.extend(here().filter(|one| one.days.is_none()).flat_map(|one| one.states));
                let (allowed, is_first) =
                    (run(&config, &namespace, &mut records, is_approved), model.allowed.is_empty());
                for one in here().filter(|one| one.delete && assignment.clash.is_none()) {
                    let Some(days) = one.days else { continue };
                    if !allowed.iter().any(|name| name == one.name) {
                        waits += 1;
                        continue;
                    }
                    for state in one.states {
                        let is_within = match model.allowed.get(state) {
                            Some((last, had_copies)) => days >= *last && (one.keeps_copies || !had_copies),
                            // Under a pattern that has been allowed, a collection follows the others.
                            None if had_deleted.iter().any(|(_, pattern)| is_matched(pattern)) => is_first,
                            None => {
                                is_first && one.keeps_copies && had_deleted.iter().all(|(name, _)| *name != one.name)
                            }
                        };
                        let may_go = is_approved || is_within && !model.shielded.contains(state);
                        assert!(may_go, "{collection}, state {state}, under {file:?}");
                        model.shielded.retain(|shielded| shielded != state);
                        model.allowed.insert(*state, (days, one.keeps_copies));
                    }
                    has_deleted.push((one.name, one.pattern));
                    deletions += 1;
                }
            }
        }
    });
    assert!(deletions > 1000 && waits > 1000, "{deletions} deletions and {waits} waits show little");
}
