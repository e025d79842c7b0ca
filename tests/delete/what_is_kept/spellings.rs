//! References that do not hold the key as the parent writes it.

use bson::{Binary, Uuid, UuidRepresentation, bson, oid::ObjectId, spec::BinarySubtype};

use super::*;

fn object_id(number: u8) -> ObjectId {
    ObjectId::from_bytes([0xab, 0xcd, 0xef, 1, 2, 3, 4, 5, 6, 7, 8, number])
}

fn uuid(number: u8) -> Uuid {
    Uuid::from_bytes([0xab, 0xcd, 0xef, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, number])
}

fn legacy(number: u8, driver: UuidRepresentation) -> Binary {
    Binary::from_uuid_with_representation(uuid(number), driver)
}

/// Customers 0, 1, 2… with these keys in `code`, and an order for each of `references`.
fn refer(scenario: &Scenario, keys: impl IntoIterator<Item = Bson>, references: &Bson) {
    scenario.seed("customers", (0..).zip(keys).map(|(id, key)| doc! { "_id": id, "at": days_ago(40), "code": key }));
    scenario.create_index("orders", doc! { "customer": 1 }, doc! {});
    scenario.insert("orders", references.as_array().unwrap().iter().map(|value| doc! { "customer": value }));
    keep_for_orders(scenario, "field = 'customer', key = 'code'");
}

/// The references point to customers 0, 1, 2… in turn, and one more customer has none.
#[track_caller]
fn expect_all_kept(key: impl Fn(u8) -> Bson, references: Bson) {
    let (scenario, count) = (Scenario::new(), references.as_array().unwrap().len());
    refer(&scenario, (0..=count as u8).map(key), &references);
    let output = scenario.run_once();
    assert_eq!(ids(&scenario), (0..count as i32).collect::<Vec<_>>());
    output.expect_success();
}

#[test]
fn an_object_id_is_found_as_text_and_in_a_subdocument() {
    let hex = |number| object_id(number).to_hex();
    let references = bson!([
        object_id(0), hex(1), hex(2).to_uppercase(), { "$ref": "customers", "$id": object_id(3) },
        { "$ref": "customers", "$id": hex(4), "$db": "shop" }, { "name": "Ada", "_id": object_id(5) }, [{ "id": hex(6) }],
        [{ "_id": ObjectId::new(), "buyer": object_id(7) }], ["", hex(8), null],
    ]);
    expect_all_kept(|number| object_id(number).into(), references.clone());
    expect_all_kept(|number| hex(number).into(), references);
}

#[test]
fn a_number_is_found_as_text_and_the_reverse() {
    let references = bson!([0, "1", "2.0", 3.0, { "_id": "4" }, 5_i64]);
    expect_all_kept(|number| i32::from(number).into(), references.clone());
    expect_all_kept(|number| f64::from(number).into(), references);
    expect_all_kept(|number| number.to_string().into(), bson!(["0", 1, 2.0, { "id": 3 }]));
}

#[test]
fn a_uuid_is_found_in_each_drivers_form() {
    let text = |number| uuid(number).to_string();
    let references = bson!([
        uuid(0),
        text(1),
        text(2).to_uppercase(),
        text(3).replace('-', ""),
        legacy(4, UuidRepresentation::PythonLegacy),
        legacy(5, UuidRepresentation::JavaLegacy),
        legacy(6, UuidRepresentation::CSharpLegacy),
    ]);
    expect_all_kept(|number| uuid(number).into(), references.clone());
    expect_all_kept(|number| text(number).into(), references.clone());
    expect_all_kept(|number| legacy(number, UuidRepresentation::CSharpLegacy).into(), references);
}

#[test]
fn a_compound_key_is_found_in_any_order() {
    let references = bson!([{ "a": "x", "b": 0 }, { "b": 1, "a": "x" }, { "a": "x", "b": "2" }]);
    expect_all_kept(|number| bson!({ "a": "x", "b": i32::from(number) }), references);
}

#[test]
fn one_value_that_cannot_be_compared_stops_deletion() {
    let (id, hex) = (|number| Bson::from(object_id(number)), object_id(1).to_hex());
    let encrypted = Binary { subtype: BinarySubtype::Encrypted, bytes: vec![1; 16] };
    let cases = [
        (id(0), id(1), bson!(format!("ObjectId(\"{hex}\")")), "text"),
        (id(0), id(1), bson!([id(0), hex.replacen('a', "A", 1)]), "text"),
        (id(0), id(1), bson!(format!("{hex}\n")), "text"),
        (id(0), id(1), bson!(1), "number"),
        (id(0), id(1), bson!([id(0), [id(1)]]), "array"),
        (id(0), id(1), bson!([{ "_id": id(0) }, { "buyer": id(1) }]), "subdocument"),
        (id(0), id(1), bson!({ "_id": id(0), "buyer": { "_id": id(1) } }), "subdocument"),
        (id(0), id(1), bson!({ "$ref": "customers", "$id": format!("customers/{hex}") }), "text"),
        (bson!(0), bson!(1), bson!("001"), "text"),
        (bson!("ada"), bson!("bob"), id(1), "objectId"),
        (uuid(0).into(), uuid(1).into(), encrypted.into(), "binary"),
        (bson!({ "a": 0 }), bson!({ "a": 1 }), bson!({ "a": 1, "name": "Bob" }), "subdocument"),
    ];
    let wrong = cases.into_iter().filter(|(good, other, stray, cause)| {
        let scenario = Scenario::new();
        let references = [vec![good.clone(); 200], vec![stray.clone()]].concat();
        refer(&scenario, [good.clone(), other.clone()], &references.into());
        let output = scenario.run_once();
        if ids(&scenario) != [0, 1] {
            return true;
        }
        output.expect_code(3).expect_stderr(cause);
        false
    });
    assert_eq!(wrong.map(|(_, _, stray, _)| stray).collect::<Vec<_>>(), []);
}

/// The partial indexes that the message for a slow search of `field` asks for.
fn index_other_names(scenario: &Scenario, field: &str) {
    let (parent, last) = field.split_once('.').unwrap();
    let names = if last == "$id" { &["_id", "id", "$oid"][..] } else { &["$id", "$oid"] };
    for path in names.iter().map(|name| format!("{parent}.{name}")) {
        let options = doc! { "name": format!("has_{path}"), "partialFilterExpression": { path: { "$exists": true } } };
        scenario.create_index("orders", doc! { parent: 1 }, options);
    }
}

#[test]
fn a_reference_that_the_path_passes_by_stops_deletion() {
    let pointer = |id: i32| bson!({ "$ref": "customers", "$id": id });
    for (field, good, stray) in [
        ("customer.$id", pointer(0), bson!(1)),
        ("customer.$id", pointer(0), bson!([pointer(0), 1])),
        ("customer.$id", pointer(0), bson!({ "_id": 1 })),
        ("customer.buyer", bson!([{ "buyer": 0 }]), bson!([[{ "buyer": 1 }]])),
        ("customer.buyer", bson!({ "buyer": 0 }), pointer(1)),
        ("customer.buyer", bson!({ "buyer": 0 }), bson!({ "$oid": "1" })),
        ("customer.id", bson!({ "id": 0 }), bson!({ "$id": 1 })),
        ("customer.id", bson!({ "id": 0 }), bson!([{ "id": 0 }, { "name": "Bob", "$id": 1 }])),
        ("customer.$id", pointer(0), bson!({ "$ref2": "customers", "id": 1 })),
    ] {
        let scenario = Scenario::new();
        refer(&scenario, [bson!(0), bson!(1)], &bson!([good, null, &stray]));
        scenario.create_index("orders", doc! { field: -1, "other": 1 }, doc! {});
        keep_for_orders(&scenario, &format!("field = '{field}'"));
        let output = scenario.run_once();
        assert_eq!(ids(&scenario), [0, 1], "{stray}");
        output.expect_code(3).expect_stderr("`customer`");
        index_other_names(&scenario, field);
        scenario.run_once().expect_code(3).expect_stderr("`customer`");
        scenario.collection("orders").drop_index("customer_1").run().unwrap();
        scenario.run_once().expect_code(3).expect_stderr("`customer`");
    }
}

#[test]
fn text_is_compared_under_the_collation_of_either_side() {
    let caseless = doc! { "locale": "en", "strength": 2 };
    let cases = [("customers", "orders"), ("customers", "open"), ("orders", "open"), ("index", "orders")];
    let wrong = cases.into_iter().filter(|(collated, referrer)| {
        let scenario = Scenario::new();
        match *collated {
            "index" => scenario.create_index("customers", doc! { "code": 1 }, doc! { "collation": &caseless }),
            name => drop(scenario.execute(doc! { "create": name, "collation": &caseless })),
        }
        let keys = ["ada", "bob", "cy", "di", "ed"].map(Bson::from);
        refer(&scenario, keys, &bson!(["ada", "BOB", ["x", "Cy"], { "_id": "DI" }]));
        scenario.execute(doc! { "create": "open", "viewOn": "orders", "pipeline": [{ "$match": { "shut": null } }] });
        let reference = format!("collection = '{}', field = 'customer', key = 'code'", scenario.namespace(referrer));
        scenario.manage("customers", &format!("delete = true\nkeep_if_referenced = [{{ {reference} }}]"));
        scenario.run_once().expect_success();
        ids(&scenario) != [0, 1, 2, 3]
    });
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn too_many_references_that_no_index_finds_stop_deletion() {
    let scenario = Scenario::new();
    let caseless = doc! { "locale": "en", "strength": 2 };
    scenario.execute(doc! { "create": "customers", "collation": &caseless });
    refer(&scenario, [bson!("ada"), bson!("bob")], &vec!["ADA"; 20_001].into());
    scenario.run_once().expect_code(3).expect_stderr("createIndex");
    scenario.create_index("orders", doc! { "customer": 1 }, doc! { "name": "caseless", "collation": caseless });
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario), [0]);
    scenario.insert("orders", vec![doc! { "customer": { "_id": "ada" } }; 20_001]);
    scenario.run_once().expect_code(3).expect_stderr("subdocuments");
}

#[test]
fn sound_references_are_checked_through_their_index() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    let references = [vec![bson!([object_id(200), object_id(201)]); 2_000], vec![object_id(0).to_hex().into()]];
    refer(&scenario, (0..3).map(|number| object_id(number).into()), &references.concat().into());
    expect_cheap_run(&scenario);
    assert_eq!(ids(&scenario), [0]);
}

/// No query of the run reads more than a few orders.
fn expect_cheap_run(scenario: &Scenario) {
    scenario.execute(doc! { "profile": 2 });
    scenario.run_once().expect_success();
    scenario.execute(doc! { "profile": 0 });
    let costly = ["docsExamined", "keysExamined"].map(|count| doc! { count: { "$gt": 20 } });
    let costly = doc! { "ns": scenario.namespace("orders"), "$or": &costly[..] };
    assert_eq!(scenario.collection("system.profile").find_one(costly).run().unwrap(), None);
}

#[test]
fn a_stray_shape_behind_many_subdocument_keys_stops_deletion() {
    let scenario = Scenario::new();
    refer(&scenario, (0..3).map(|a| bson!({ "a": a })), &vec![bson!({ "a": 0 }); 20_001].into());
    scenario.insert("orders", [doc! { "_id": "odd", "customer": { "a": 1, "name": "Bob" } }]);
    scenario.run_once().expect_code(3).expect_stderr("subdocument");
    assert_eq!(ids(&scenario), [0, 1, 2]);
    scenario.collection("orders").delete_one(doc! { "_id": "odd" }).run().unwrap();
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario), [0]);
}

#[test]
fn a_bare_key_among_many_documents_without_the_field_stops_deletion() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.seed("customers", aged_documents(0..3, 40));
    scenario.create_index("orders", doc! { "sale.buyer": 1 }, doc! {});
    scenario.insert("orders", vec![doc! { "sale": { "till": 1 } }; 20_001]);
    scenario.insert("orders", [doc! { "sale": { "buyer": 0 } }, doc! { "_id": "odd", "sale": 1 }]);
    keep_for_orders(&scenario, "field = 'sale.buyer'");
    scenario.run_once().expect_code(3).expect_stderr(r#"bare key (see _id "odd")"#);
    scenario.collection("orders").delete_one(doc! { "_id": "odd" }).run().unwrap();

    FailPoint::time_out(&server, &scenario.namespace("orders"), "find");
    scenario
        .run_once()
        .expect_code(3)
        .expect_stderr(r#"createIndex({"sale": 1}, {sparse: true})"#)
        .expect_stderr(r#"{name: "has_sale.$id", partialFilterExpression: {"sale.$id": {$exists: true}}})"#);
    server.admin(doc! { "configureFailPoint": "failCommand", "mode": "off" });
    assert_eq!(ids(&scenario), [0, 1, 2]);

    scenario.create_index("orders", doc! { "sale": 1 }, doc! { "sparse": true });
    index_other_names(&scenario, "sale.buyer");
    expect_cheap_run(&scenario);
    assert_eq!(ids(&scenario), [0]);
}

#[test]
fn a_text_key_does_not_excuse_text_that_stands_for_another_key() {
    for keys in [[bson!("ada"), object_id(1).into()], [object_id(1).into(), bson!("ada")]] {
        let scenario = Scenario::new();
        refer(&scenario, keys, &bson!(["ada", object_id(2).to_hex()]));
        scenario.insert("orders", [doc! { "_id": "odd", "customer": format!("customers/{}", object_id(1)) }]);
        let output = scenario.run_once();
        assert_eq!(ids(&scenario), [0, 1]);
        output.expect_code(3).expect_stderr(r#"(see _id "odd")"#);
        scenario.collection("orders").delete_one(doc! { "_id": "odd" }).run().unwrap();
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("customers"), 1);
    }
}

#[test]
fn a_value_that_cannot_be_compared_stops_the_turn_in_which_it_is_written() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    refer(&scenario, [bson!(0), bson!(1)], &bson!([0]));
    let held = FailPoint::delay(&server, &scenario.namespace("orders"), &["distinct"], Duration::from_secs(3));
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();
    scenario.insert("orders", [doc! { "customer": "customers/1" }]);
    held.release();
    let output = run.wait();
    assert_eq!(ids(&scenario), [0, 1]);
    output.expect_code(3).expect_stderr("text in an unknown form");
}

#[test]
fn text_keys_under_a_partial_index_are_read_only_where_they_are_due() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    let young = (10..3_000).map(|id| doc! { "_id": id, "at": days_ago(1), "code": format!("u{id}") });
    scenario.seed("customers", young);
    let partial = doc! { "unique": true, "partialFilterExpression": { "code": { "$type": "string" } } };
    scenario.create_index("customers", doc! { "code": 1 }, partial);
    refer(&scenario, [bson!("ada"), bson!("bob")], &bson!(["ada", format!("customers/{}", object_id(1))]));
    scenario.execute(doc! { "profile": 2 });
    scenario.run_once().expect_success();
    scenario.execute(doc! { "profile": 0 });
    let scans = doc! { "docsExamined": { "$gt": 2_000 }, "$or": [
        { "command.filter.code": { "$exists": true } }, { "command.pipeline.$match.code": { "$exists": true } },
    ] };
    assert_eq!(scenario.collection("system.profile").count_documents(scans).run().unwrap(), 0);
    assert_eq!(ids(&scenario)[..2], [0, 10]);

    scenario.insert("customers", [doc! { "_id": 2, "at": days_ago(35), "code": object_id(1) }]);
    scenario.run_once().expect_code(3).expect_stderr("neither a key");
    assert_eq!(ids(&scenario)[..2], [0, 2]);
}
