//! Bounds the number of series: the worst collections keep their own, and the rest share one set.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    families::GAUGES,
    figures::{FigureRow, Totals},
};
use crate::model::Namespace;

/// Both labels of the shared series. No database can have a space in its name.
const THE_REST: &str = "(the rest)";

#[derive(Default)]
pub struct LabelCap {
    accounts: BTreeMap<Namespace, LabelAccount>,
    /// What collections counted while they were folded. It stays when they leave, so that it never falls.
    rest: Option<Totals>,
}

#[derive(Default)]
struct LabelAccount {
    is_named: bool,
    /// The collection's real totals at the last rendering.
    seen: Totals,
    /// The part of them that it counted while it had series of its own.
    own: Totals,
}

impl LabelCap {
    /// Replaces the rows beyond `limit` with one for them all, and returns how many they were.
    pub fn apply(&mut self, rows: &mut BTreeMap<Namespace, FigureRow>, limit: usize) -> usize {
        let mut before = std::mem::take(&mut self.accounts);
        let with_account = |(namespace, row)| (before.remove(&namespace).unwrap_or_default(), namespace, row);
        let mut ranked: Vec<(LabelAccount, Namespace, FigureRow)> =
            std::mem::take(rows).into_iter().map(with_account).collect();
        let folded = ranked.len().saturating_sub(limit);
        if folded > 0 {
            // Among equals the holder keeps its place, since each swap leaves more series in Prometheus.
            ranked.sort_by_key(|(account, _, row)| Reverse((row.trouble, account.is_named, row.lateness_seconds)));
        }
        let mut rest = FigureRow::default();
        for (place, (mut account, namespace, mut row)) in ranked.into_iter().enumerate() {
            account.is_named = place < limit;
            match row.totals {
                Some(now) if account.is_named => credit(&mut account.own, &mut account.seen, now),
                Some(now) => credit(self.rest.get_or_insert_default(), &mut account.seen, now),
                None => (account.seen, account.own) = Default::default(),
            }
            if account.is_named {
                row.totals = row.totals.and(Some(account.own));
                rows.insert(namespace.clone(), row);
            } else {
                fold(&mut rest, row);
            }
            self.accounts.insert(namespace, account);
        }
        if folded > 0 || self.rest.is_some() {
            rows.insert(Namespace::new(THE_REST, THE_REST), FigureRow { totals: self.rest, ..rest });
        }
        folded
    }
}

/// Adds what is new since the last rendering to one series, so that nothing is counted twice.
fn credit(series: &mut Totals, seen: &mut Totals, now: Totals) {
    for ((series, seen), now) in series.iter_mut().zip(*seen).zip(now) {
        // A total that fell belongs to a new collection of the same name.
        *series += now.checked_sub(seen).unwrap_or(now);
    }
    *seen = now;
}

fn fold(rest: &mut FigureRow, row: FigureRow) {
    for ((all, one), gauge) in rest.gauges.iter_mut().zip(row.gauges).zip(&GAUGES) {
        *all = all.iter().copied().chain(one).reduce(gauge.fold);
    }
    for (kind, count) in row.findings {
        *rest.findings.entry(kind).or_default() += count;
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::audit::Severity;

    fn apply(cap: &mut LabelCap, rows: &[(&str, FigureRow)], limit: usize) -> BTreeMap<String, FigureRow> {
        let mut rows = rows.iter().map(|(name, row)| (Namespace::new("db", name), row.clone())).collect();
        cap.apply(&mut rows, limit);
        rows.into_iter().map(|(namespace, row)| (namespace.collection, row)).collect()
    }

    #[test]
    fn a_place_is_given_up_only_to_worse_trouble() {
        let row = |trouble, lateness_seconds| FigureRow { trouble, lateness_seconds, ..FigureRow::default() };
        let mut cap = LabelCap::default();
        let mut named = |a, b| apply(&mut cap, &[("a", a), ("b", b)], 1).into_keys().next_back().unwrap();
        assert_eq!(named(row(None, 1), row(None, 2)), "b");
        assert_eq!(named(row(None, 3), row(None, 2)), "b");
        assert_eq!(named(row(Some(Severity::Warning), 0), row(None, 2)), "a");
        assert_eq!(named(row(Some(Severity::Error), 9), row(Some(Severity::Critical), 0)), "b");
    }

    #[test]
    fn the_rest_show_the_sum_or_the_worst_of_each_gauge() {
        let row = |value| FigureRow { gauges: [value; GAUGES.len()], ..FigureRow::default() };
        let rows = [("a", row(Some(100.0))), ("b", row(Some(2.0))), ("c", row(None)), ("d", row(Some(5.0)))];
        let rest = &apply(&mut LabelCap::default(), &rows, 1)[THE_REST];
        let value = |name| rest.gauges[GAUGES.iter().position(|gauge| gauge.name == name).unwrap()];
        for (name, expected) in [
            ("damaged_batches", 7.0),
            ("oldest_overdue_age_seconds", 5.0),
            ("last_verification_failure_timestamp_seconds", 5.0),
            ("work_failing", 5.0),
            ("export_margin_seconds", 2.0),
            ("last_success_timestamp_seconds", 2.0),
        ] {
            assert_eq!(value(name), Some(expected), "{name}");
        }
    }

    #[test]
    fn counters_never_fall_and_count_everything_once_however_places_change() {
        let (mut random, mut cap) = (StdRng::seed_from_u64(1), LabelCap::default());
        let mut rows = ["a", "b", "c", "d", "e"].map(|name| (name, FigureRow::default()));
        let (mut shown, mut counted) = (BTreeMap::<String, u64>::new(), 0);
        for _ in 0..500 {
            for (_, row) in &mut rows {
                let more = random.random_range(0..10);
                row.totals.get_or_insert_default()[0] += more;
                row.trouble = Severity::ALL.get(random.random_range(0..8)).copied();
                counted += more;
            }
            let limit = random.random_range(1..7);
            let capped = apply(&mut cap, &rows, limit);
            assert!(capped.len() <= limit + 1);
            for (name, row) in capped {
                let total = row.totals.unwrap()[0];
                assert!(shown.insert(name, total) <= Some(total));
            }
            assert_eq!(shown.values().sum::<u64>(), counted);
        }
        let after_drops = apply(&mut cap, &[], 1);
        assert_eq!(after_drops[THE_REST].totals.unwrap()[0], shown[THE_REST]);
        assert!(cap.accounts.is_empty());
    }
}
