//! What can be proved about two queries from their text. Every "cannot tell" is a no.

use std::{cmp::Ordering, fmt::Debug};

use bson::{Bson, Document};

use super::filter::{Filter, branches, operators};

impl Filter {
    /// True only if it is certain that no document with single values matches both.
    pub fn are_disjoint(a: &Document, b: &Document) -> bool {
        disjoint(&clauses(a), &clauses(b))
    }

    /// True only if it is certain that every match of `narrow` is a match of `wide`.
    pub fn implies(narrow: &Document, wide: &Document) -> bool {
        all_implied(&clauses(narrow), &clauses(wide))
    }
}

/// One of the conditions that a query joins with "and".
#[derive(Debug, PartialEq)]
enum Clause<'a> {
    Field { path: &'a str, test: Test<'a> },
    AnyOf(Vec<Vec<Clause<'a>>>),
    NoneOf(Vec<Vec<Clause<'a>>>),
}

#[derive(Debug, PartialEq)]
enum Test<'a> {
    In(&'a [Bson]),
    NotIn(&'a [Bson]),
    /// Values that lie to one side of a limit, and whether the limit itself passes.
    Beyond(&'a Bson, Ordering, bool),
    Exists(bool),
    /// Known only by its text. It holds the whole condition, because `$options` changes what `$regex` means.
    Opaque(&'a str, &'a Bson),
}

fn clauses(query: &Document) -> Vec<Clause<'_>> {
    let mut all = Vec::new();
    for (path, condition) in query {
        let inner = || branches(condition).map(clauses);
        let field = |test| Clause::Field { path, test };
        match (path.as_str(), operators(condition)) {
            ("$and", _) => all.extend(inner().flatten()),
            ("$or", _) => all.push(Clause::AnyOf(inner().collect())),
            ("$nor", _) => all.push(Clause::NoneOf(inner().collect())),
            (_, Some(tests)) => all.extend(tests.iter().map(|(name, value)| field(test(name, value, condition)))),
            (_, None) => all.push(field(test("", condition, condition))),
        }
    }
    all
}

fn test<'a>(operator: &'a str, value: &'a Bson, condition: &'a Bson) -> Test<'a> {
    let beyond = |side, inclusive| Test::Beyond(value, side, inclusive);
    match (operator, value) {
        (_, Bson::RegularExpression(_)) => Test::Opaque(operator, condition),
        ("" | "$eq", _) => Test::In(std::slice::from_ref(value)),
        ("$ne", _) => Test::NotIn(std::slice::from_ref(value)),
        ("$in", Bson::Array(values)) => Test::In(values),
        ("$nin", Bson::Array(values)) => Test::NotIn(values),
        ("$gt", _) => beyond(Ordering::Greater, false),
        ("$gte", _) => beyond(Ordering::Greater, true),
        ("$lt", _) => beyond(Ordering::Less, false),
        ("$lte", _) => beyond(Ordering::Less, true),
        ("$exists", _) => Test::Exists(!matches!(value, Bson::Boolean(false) | Bson::Int32(0))),
        _ => Test::Opaque(operator, condition),
    }
}

fn exact_number(value: &Bson) -> Option<f64> {
    match *value {
        Bson::Int32(number) => Some(number.into()),
        Bson::Int64(number) if number.unsigned_abs() < 1 << 53 => Some(number as f64),
        Bson::Double(number) => Some(number),
        _ => None,
    }
}

fn order(a: &Bson, b: &Bson) -> Option<Ordering> {
    match (a, b) {
        (Bson::String(a), Bson::String(b)) => Some(a.cmp(b)),
        (Bson::Boolean(a), Bson::Boolean(b)) => Some(a.cmp(b)),
        (Bson::DateTime(a), Bson::DateTime(b)) => Some(a.cmp(b)),
        (Bson::ObjectId(a), Bson::ObjectId(b)) => Some(a.cmp(b)),
        (Bson::Int64(a), Bson::Int64(b)) => Some(a.cmp(b)),
        _ => exact_number(a)?.partial_cmp(&exact_number(b)?),
    }
}

/// `==` ignores the order of a document's fields, and MongoDB does not.
fn is_identical<T: PartialEq + Debug>(a: &T, b: &T) -> bool {
    a == b && format!("{a:?}") == format!("{b:?}")
}

fn same(a: &Bson, b: &Bson) -> bool {
    is_identical(a, b) || order(a, b) == Some(Ordering::Equal)
}

fn differ(a: &Bson, b: &Bson) -> bool {
    let is_plain = |value: &Bson| matches!(value, Bson::Null | Bson::Binary(_)) || order(value, value).is_some();
    let both_numbers = [a, b].iter().all(|value| matches!(value, Bson::Int32(_) | Bson::Int64(_) | Bson::Double(_)));
    order(a, b).map_or(is_plain(a) && is_plain(b) && !both_numbers && a != b, Ordering::is_ne)
}

fn lies_beyond(value: &Bson, limit: &Bson, side: Ordering, if_equal: bool) -> Option<bool> {
    order(value, limit).map(|order| order == side || (order.is_eq() && if_equal))
}

impl Test<'_> {
    /// Whether a field with this one value passes, where that is known.
    fn passes(&self, value: &Bson) -> Option<bool> {
        match self {
            Self::In(list) | Self::NotIn(list) => {
                let is_listed = list.iter().any(|listed| same(value, listed));
                let is_known = is_listed || list.iter().all(|listed| differ(value, listed));
                is_known.then_some(is_listed == matches!(self, Self::In(_)))
            }
            Self::Beyond(limit, side, inclusive) => lies_beyond(value, limit, *side, *inclusive),
            // Null also matches a missing field.
            Self::Exists(exists) => (*value != Bson::Null).then_some(*exists),
            Self::Opaque(..) => None,
        }
    }

    fn rules_out(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::In(values), _) => values.iter().all(|value| other.passes(value) == Some(false)),
            (Self::Beyond(limit, side, inclusive), Self::Beyond(facing, other_side, also)) => {
                side != other_side && lies_beyond(limit, facing, *side, !(*inclusive && *also)) == Some(true)
            }
            (Self::Beyond(limit, ..), Self::Exists(false)) => order(limit, limit).is_some(),
            (Self::Exists(a), Self::Exists(b)) => a != b,
            _ => false,
        }
    }

    fn implies(&self, wide: &Self) -> bool {
        match (self, wide) {
            (Self::NotIn(narrow), Self::NotIn(wide)) => wide.iter().all(|a| narrow.iter().any(|b| same(a, b))),
            // An array can hold both a wanted and an unwanted value.
            (Self::In(_), Self::NotIn(_)) => false,
            (Self::In(values), _) => values.iter().all(|value| wide.passes(value) == Some(true)),
            (Self::Beyond(limit, side, inclusive), Self::Beyond(outer, outer_side, also)) => {
                side == outer_side && lies_beyond(limit, outer, *side, *also || !inclusive) == Some(true)
            }
            _ => false,
        }
    }
}

fn one_rules_out(clause: &Clause<'_>, others: &[Clause<'_>]) -> bool {
    match clause {
        Clause::AnyOf(branches) => branches.iter().all(|branch| disjoint(branch, others)),
        Clause::NoneOf(branches) => branches.iter().any(|branch| all_implied(others, branch)),
        Clause::Field { path, test } => others
            .iter()
            .any(|other| matches!(other, Clause::Field { path: other_path, test: other } if path == other_path && test.rules_out(other))),
    }
}

fn disjoint(a: &[Clause<'_>], b: &[Clause<'_>]) -> bool {
    a.iter().any(|clause| one_rules_out(clause, b))
        || b.iter().any(|clause| !matches!(clause, Clause::AnyOf(_) if has_choice(a)) && one_rules_out(clause, a))
        || b.iter().any(|clause| matches!(clause, Clause::AnyOf(branches) if branches.iter().all(|branch| !has_choice(branch) && disjoint(a, branch))))
}

/// Expanding nested choices on both sides at once would take exponential time.
fn has_choice(clauses: &[Clause<'_>]) -> bool {
    clauses.iter().any(|clause| matches!(clause, Clause::AnyOf(_)))
}

fn is_implied(narrow: &[Clause<'_>], wide: &Clause<'_>) -> bool {
    let by_one = |clause: &Clause<'_>| match (clause, wide) {
        _ if is_identical(clause, wide) => true,
        (Clause::Field { path, test }, Clause::Field { path: wide_path, test: wide }) => {
            path == wide_path && test.implies(wide)
        }
        (Clause::AnyOf(branches), _) => branches.iter().all(|branch| !has_choice(branch) && is_implied(branch, wide)),
        _ => false,
    };
    narrow.iter().any(by_one)
        || matches!(wide, Clause::AnyOf(branches) if branches.iter().any(|branch| all_implied(narrow, branch)))
}

fn all_implied(narrow: &[Clause<'_>], wide: &[Clause<'_>]) -> bool {
    wide.iter().all(|clause| is_implied(narrow, clause))
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    #[test]
    fn only_provably_separate_filters_are_disjoint() {
        for (a, b, expected) in [
            (doc! { "s": "open" }, doc! { "s": "closed" }, true),
            (doc! { "s": "open" }, doc! { "s": { "$ne": "open" } }, true),
            (doc! { "s": { "$in": [1, 2] } }, doc! { "s": { "$gt": 2 } }, true),
            (doc! { "n": { "$lt": 5 } }, doc! { "n": { "$gte": 5.0 } }, true),
            (doc! { "s": "a" }, doc! { "s": { "$exists": false } }, true),
            (doc! { "$or": [{ "s": 1 }, { "s": 2 }] }, doc! { "s": 3, "t": 1 }, true),
            (doc! { "$nor": [{ "s": 1 }] }, doc! { "s": 1 }, true),
            (doc! { "n": { "$lte": 5 } }, doc! { "n": { "$gte": 5 } }, false),
            (doc! { "n": 1 }, doc! { "n": 1.0 }, false),
            (doc! { "s": null }, doc! { "s": { "$exists": false } }, false),
            (doc! { "s": "a" }, doc! { "t": "b" }, false),
            (doc! { "s": "a" }, doc! { "s": { "$regex": "b" } }, false),
            (doc! { "$or": [{ "s": 1 }, { "t": 2 }] }, doc! { "s": 3 }, false),
        ] {
            assert_eq!(Filter::are_disjoint(&a, &b), expected, "{a} {b}");
            assert_eq!(Filter::are_disjoint(&b, &a), expected, "{b} {a}");
        }
    }

    #[test]
    fn narrowing_is_told_from_widening() {
        for (narrow, wide) in [
            (doc! { "s": 1 }, doc! {}),
            (doc! { "s": 1, "t": 2 }, doc! { "s": 1 }),
            (doc! { "s": 1 }, doc! { "s": { "$in": [1, 2] } }),
            (doc! { "n": { "$gt": 5 } }, doc! { "n": { "$gte": 5 } }),
            (doc! { "s": { "$nin": [1, 2] } }, doc! { "s": { "$ne": 1 } }),
            (doc! { "s": 1 }, doc! { "$or": [{ "s": 1 }, { "t": 2 }] }),
            (doc! { "s": { "$regex": "a" }, "t": 1 }, doc! { "s": { "$regex": "a" } }),
        ] {
            assert!(Filter::implies(&narrow, &wide), "{narrow} {wide}");
            assert!(!Filter::implies(&wide, &narrow), "{wide} {narrow}");
        }
        assert!(!Filter::implies(&doc! { "s": { "$regex": "a", "$options": "i" } }, &doc! { "s": { "$regex": "a" } }));
    }
}
