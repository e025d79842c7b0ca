//! Filters, and what is proved about them. The matcher is the oracle here; an integration test holds it against a server.

use bson::{Bson, Document, RawDocumentBuf, bson, doc, rawdoc};
use proptest::{prelude::*, sample::select};

use crate::model::{
    Filter, Matcher,
    generate::{for_all, for_damaged},
};

#[test]
fn any_filter_that_is_accepted_can_be_stored_shown_and_evaluated() {
    let samples = [
        r#"{"a.0.b": {"$in": [1, 2.5e3, "x", null]}, "$or": [{"n": {"$exists": false}}, {"n": {"$gte": {"c": []}}}]}"#,
        r#"{"n": {"$lt": {"$numberDecimal": "1.5E+3"}}, "a": {"$date": "2026-01-31T00:00:00Z"}}"#,
        r#"{"a": {"$date": {"$numberLong": "-1"}}, "n": {"$gt": {"$numberDouble": "-Infinity"}}}"#,
        r#"{"_id": {"$oid": "0123456789abcdef01234567"}, "a": {"$binary": {"base64": "AA==", "subType": "00"}}}"#,
        r#"{"$nor": [{"a": {"$elemMatch": {"$not": {"$regex": "^a", "$options": "i"}}}}], "n": {"$mod": [2, 1]}}"#,
    ];
    let document = rawdoc! { "a": [{ "b": [1, "x"] }, [null]], "n": 1500_i64 };
    for_damaged(5000, &samples, |text| {
        let Ok(filter) = Filter::parse(text) else { return false };
        assert_eq!(Filter::parse(&filter.canonical()).unwrap().canonical(), filter.canonical());
        assert!(Filter::parse(&filter.to_string()).is_ok());
        // Otherwise an unchanged policy would wait for approval.
        assert!(Filter::implies(filter.query(), filter.query()));
        if let Ok(matcher) = Matcher::parse(text) {
            assert_eq!(matcher.matches(&document), Matcher::parse(&filter.canonical()).unwrap().matches(&document));
        }
        true
    });
}

#[test]
fn a_filter_at_a_limit_loads_again_from_the_form_in_which_it_is_stored() {
    let nested = |depth: usize| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    let listed = |count: usize| format!(r#"{{"a": {{"$in": {:?}}}}}"#, vec![1; count]);
    for (largest, too_large) in [(nested(31), nested(32)), (listed(9998), listed(9999))] {
        Filter::parse(&Filter::parse(&largest).unwrap().canonical()).unwrap();
        assert!(Filter::parse(&too_large).is_err());
    }
}

fn single_values() -> Vec<Bson> {
    let decimal = Bson::Decimal128("2.0".parse().unwrap());
    let values = bson!([null, 1, 1.0, 2_i64, 2.5, f64::NAN, decimal, "a", "b", { "x": 1, "y": 2 }, { "y": 2, "x": 1 }]);
    values.as_array().unwrap().clone()
}

fn query(depth: u32) -> BoxedStrategy<Document> {
    let value = || select(single_values());
    let condition = prop_oneof![
        1 => value(),
        1 => (select(&["$in", "$nin"]), value(), value()).prop_map(|(name, a, b)| bson!({ name: [a, b] })),
        1 => any::<bool>().prop_map(|exists| bson!({ "$exists": exists })),
        2 => (select(&["$gt", "$gte", "$lt", "$lte", "$eq", "$ne"]), value()).prop_map(|(name, a)| bson!({ name: a })),
    ];
    let simple = (select(&["a", "a", "a", "b"]), condition).prop_map(|(path, condition)| doc! { path: condition });
    let Some(inner) = depth.checked_sub(1).map(query) else { return simple.boxed() };
    let joined =
        (select(&["$and", "$or", "$nor"]), inner.clone(), inner).prop_map(|(name, a, b)| doc! { name: [a, b] });
    prop_oneof![5 => simple, 2 => joined].boxed()
}

/// Whether each document matches. The matcher has no negation, so that is added here, by MongoDB's definition.
fn answers(query: &Document, documents: &[RawDocumentBuf]) -> Vec<bool> {
    let negated = |positive: Document| answers(&positive, documents).into_iter().map(|is| !is).collect::<Vec<_>>();
    let (name, value) = query.iter().next().unwrap();
    let operand = |operator: &str| value.as_document().and_then(|condition| condition.get(operator)).cloned();
    let branch = |index: usize| answers(value.as_array().unwrap()[index].as_document().unwrap(), documents);
    match (name.as_str(), operand("$ne"), operand("$nin")) {
        ("$and", ..) => branch(0).into_iter().zip(branch(1)).map(|(a, b)| a && b).collect(),
        ("$or", ..) => branch(0).into_iter().zip(branch(1)).map(|(a, b)| a || b).collect(),
        ("$nor", ..) => negated(doc! { "$or": value.clone() }),
        (path, Some(one), _) => negated(doc! { path: { "$eq": one } }),
        (path, _, Some(list)) => negated(doc! { path: { "$in": list } }),
        _ => {
            let matcher = Matcher::parse(&Bson::from(query).into_canonical_extjson().to_string()).unwrap();
            documents.iter().map(|document| matcher.matches(document)).collect()
        }
    }
}

/// Every pair of these values, or of their absence.
fn documents(values: &[Bson]) -> Vec<RawDocumentBuf> {
    let fields =
        |name: &str| values.iter().map(|value| doc! { name: value.clone() }).chain([doc! {}]).collect::<Vec<_>>();
    let joined = |a: &Document, b: Document| a.clone().into_iter().chain(b).collect::<Document>();
    let pairs = fields("a").into_iter().flat_map(|a| fields("b").into_iter().map(move |b| joined(&a, b)));
    pairs.map(|document| RawDocumentBuf::try_from(&document).unwrap()).collect()
}

#[test]
fn no_document_with_single_values_matches_two_disjoint_filters() {
    let (documents, mut proved) = (documents(&single_values()), 0);
    for_all(4000, [query(2), query(2)], |[a, b]| {
        if Filter::are_disjoint(&a, &b) {
            let shared = answers(&a, &documents).into_iter().zip(answers(&b, &documents)).position(|(a, b)| a && b);
            assert_eq!(shared.map(|index| &documents[index]), None, "{a} and {b}");
            proved += 1;
        }
    });
    assert!(proved > 100, "only {proved} were disjoint");
}

#[test]
fn every_document_that_matches_a_narrower_filter_matches_the_wider() {
    let arrays = [bson!([]), bson!([1, 2.5]), bson!(["a", null]), bson!([[1]])];
    let (documents, mut proved) = (documents(&[&single_values()[..], &arrays[..]].concat()), 0);
    for_all(6000, [query(2), query(2)], |[narrow, wide]| {
        if Filter::implies(&narrow, &wide) {
            let extra =
                answers(&narrow, &documents).into_iter().zip(answers(&wide, &documents)).position(|(a, b)| a && !b);
            assert_eq!(extra.map(|index| &documents[index]), None, "{narrow} within {wide}");
            proved += 1;
        }
    });
    assert!(proved > 100, "only {proved} were narrower");
}

#[test]
fn what_only_some_versions_take_for_null_may_match_but_is_not_sure_to() {
    let answers = |filter: &str, a: &Bson| {
        let (matcher, document) =
            (Matcher::parse(filter).unwrap(), RawDocumentBuf::try_from(&doc! { "a": a }).unwrap());
        (matcher.matches(&document), matcher.may_match(&document), matcher.depends_on_version(&document))
    };
    let (sure, disputed, never) = ((true, true, false), (false, true, true), (false, false, false));
    for filter in [r#"{"a.b": null}"#, r#"{"a.b": {"$in": [7, null]}}"#, r#"{"$or": [{"a.b": {"$gte": null}}]}"#] {
        for a in [bson!([]), bson!([1]), bson!([[{ "b": 1 }]]), bson!([1, { "b": 2 }]), bson!({ "b": Bson::Undefined })]
        {
            assert_eq!(answers(filter, &a), disputed, "{filter} on {a}");
        }
        for a in [bson!(1), bson!({}), bson!([{}]), bson!([1, { "b": null }])] {
            assert_eq!(answers(filter, &a), sure, "{filter} on {a}");
        }
        for a in [bson!({ "b": 1 }), bson!([{ "b": 1 }]), bson!({ "b": [] })] {
            assert_eq!(answers(filter, &a), never, "{filter} on {a}");
        }
    }
    assert_eq!(answers(r#"{"a.b.c": null}"#, &bson!([{ "b": [] }])), disputed);
    assert_eq!(answers(r#"{"a.1": null}"#, &bson!([1])), disputed);
    assert_eq!(answers(r#"{"a.0": null}"#, &bson!([1])), never);
    assert_eq!(answers(r#"{"a.b": 1}"#, &bson!([1])), never);
    assert_eq!(answers(r#"{"a.b": {"$exists": false}}"#, &bson!([1])), sure);
    assert_eq!(answers(r#"{"a.b": {"$exists": true}}"#, &bson!([])), never);
}
