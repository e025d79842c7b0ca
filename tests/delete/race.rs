//! Writers race the deleter, and no acknowledged write is lost.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

use bson::bson;

use crate::support::*;

const KILLS: usize = 4;
const RESTOCK: u64 = 60;

on_each_topology!(concurrent_writers_and_kills_lose_no_acknowledged_write);

/// Inserts backdated documents and edits them. It alone writes its documents, so it knows the last version of each.
struct Writer<'a> {
    name: &'a str,
    scenario: &'a Scenario,
    inserted: &'a AtomicU64,
    acknowledged: BTreeMap<String, Document>,
    /// Old documents that have not been seen to go.
    editable: Vec<String>,
    edits: usize,
}

impl Writer<'_> {
    fn run(mut self, keep_going: &Receiver<()>) -> Vec<Document> {
        while keep_going.try_recv() == Err(TryRecvError::Empty) {
            if self.editable.is_empty() || rand::random_ratio(1, 25) {
                self.insert();
            } else {
                self.edit();
            }
        }
        assert!(self.edits >= 20, "only {} edits met a document", self.edits);
        self.acknowledged.into_values().collect()
    }

    fn insert(&mut self) {
        let documents: Vec<_> = (0..RESTOCK)
            .map(|_| {
                let id = format!("{}-{}", self.name, self.acknowledged.len());
                let at = seconds_ago(rand::random_range(40 * 86_400..41 * 86_400));
                let document = doc! { "_id": &id, "at": at, "payload": noise(100) };
                self.acknowledged.insert(id.clone(), document.clone());
                self.editable.push(id);
                document
            })
            .collect();
        self.scenario.insert("events", documents);
        self.inserted.fetch_add(RESTOCK, Ordering::Relaxed);
    }

    /// Mostly changes the content. Now and then it makes the document young, after which it must stay.
    fn edit(&mut self) {
        let index = rand::random_range(self.editable.len().saturating_sub(600)..self.editable.len());
        let id = self.editable[index].clone();
        let rejuvenate = rand::random_ratio(1, 30);
        let fields = if rejuvenate {
            doc! { "at": days_ago(1) }
        } else {
            doc! { "payload": noise(100) }
        };
        let events = self.scenario.collection("events");
        let update = events.update_one(doc! { "_id": &id }, doc! { "$set": &fields });
        let found = update.run().unwrap().matched_count == 1;
        if found {
            self.acknowledged.get_mut(&id).unwrap().extend(fields);
            self.edits += 1;
        }
        if rejuvenate || !found {
            self.editable.remove(index);
        }
    }
}

/// Starts the daemon, lets it get well into deleting, and kills it.
fn kill_while_deleting(scenario: &Scenario, inserted: &AtomicU64) {
    let removed = || inserted.load(Ordering::Relaxed).saturating_sub(scenario.count("events"));
    let goal = removed() + rand::random_range(200..400);
    let mut daemon = scenario.start_daemon();
    wait_until("documents are being deleted", || removed() >= goal);
    daemon.signal(Signal::SIGKILL);
}

fn concurrent_writers_and_kills_lose_no_acknowledged_write(mut scenario: Scenario) {
    scenario.create_index("events", doc! { "at": 1 }, doc! {});
    scenario.set_daemon("lease", "2s");
    scenario.manage("events", "delete = true\nbatch_size = '16KiB'");
    let inserted = AtomicU64::new(0);
    let acknowledged: Vec<Document> = thread::scope(|threads| {
        // Dropping a sender stops its writer, also when this thread panics.
        let (senders, writers): (Vec<_>, Vec<_>) = ["a", "b"]
            .into_iter()
            .map(|name| {
                let (sender, keep_going) = mpsc::channel();
                let writer = Writer {
                    name,
                    scenario: &scenario,
                    inserted: &inserted,
                    acknowledged: BTreeMap::new(),
                    editable: Vec::new(),
                    edits: 0,
                };
                (sender, threads.spawn(move || writer.run(&keep_going)))
            })
            .unzip();
        for _ in 0..KILLS {
            kill_while_deleting(&scenario, &inserted);
        }
        drop(senders);
        // This also frees a writer that waits for the open transaction of the last daemon.
        scenario.run_once().expect_success();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    scenario.run_once().expect_success();

    let (young, old): (Vec<_>, Vec<_>) =
        acknowledged.iter().map(raw).partition(|document| document.get_datetime("at").unwrap() > days_ago(30));
    let archived = scenario.archive().documents();
    let archived: HashSet<&[u8]> = archived.iter().map(|document| document.as_bytes()).collect();
    let lost = old.iter().filter(|document| !archived.contains(document.as_bytes())).count();
    assert_eq!(lost, 0, "last versions missing from the archive, of {}", old.len());
    assert_same_documents(&scenario.documents("events"), &young);

    let young_ids: HashSet<_> = young.iter().map(|document| document.get_str("_id").unwrap()).collect();
    let mut newest = scenario.find_archived("events", &[]);
    newest.retain(|document| !young_ids.contains(document.get_str("_id").unwrap()));
    assert_same_documents(&newest, &old);
}

/// The narrowest window, forced open: the server holds the delete command while the documents change.
fn writes_just_before_the_delete_command_survive(server: ServerBuilder) {
    let server = server.test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.seed("events", aged_documents(0..20, 40));
    scenario.manage("events", "delete = true");
    let namespace = scenario.namespace("events");
    let held = FailPoint::delay(&server, &namespace, &["delete"], Duration::from_secs(5));
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();

    scenario.edit("events", 3, doc! { "payload": "edited" });
    scenario.edit("events", 4, doc! { "at": days_ago(1) });
    scenario.insert("events", aged_documents(20..21, 41));
    let young = scenario.matching("events", doc! { "_id": 4 });
    let old = scenario.matching("events", doc! { "_id": { "$ne": 4 } });
    held.release();
    run.wait().expect_success();

    assert_same_documents(&scenario.documents("events"), &young);
    let mut newest = scenario.find_archived("events", &[]);
    newest.retain(|document| document.get_i32("_id").unwrap() != 4);
    assert_same_documents(&newest, &old);
    assert_eq!(scenario.deleted_by_receipts("events"), 20);
}

#[test]
fn writes_just_before_the_delete_command_survive_on_a_replica_set() {
    writes_just_before_the_delete_command_survive(ServerBuilder::replica_set());
}

#[test]
fn writes_just_before_the_delete_command_survive_on_a_standalone() {
    writes_just_before_the_delete_command_survive(ServerBuilder::standalone());
}

fn decimal(text: &str) -> Bson {
    Bson::Decimal128(text.parse().unwrap())
}

/// Pairs that the server compares as equal.
fn equal_values() -> Vec<(Bson, Bson)> {
    let ones = [Bson::Int32(1), Bson::Int64(1), Bson::Double(1.0), decimal("1"), decimal("1.0"), decimal("1.00")];
    let zeros = [Bson::Int32(0), Bson::Double(0.0), Bson::Double(-0.0), decimal("0"), decimal("-0"), decimal("0E+3")];
    let nans = [Bson::Double(f64::NAN), decimal("NaN")];
    let texts = [bson!("a"), Bson::Symbol("a".into())];
    let groups = [&ones[..], &zeros, &nans, &texts];
    let pairs = groups.into_iter().flat_map(|group| {
        let positions = (0..group.len()).flat_map(|a| (0..group.len()).map(move |b| (a, b)));
        positions.filter(|(a, b)| a != b).map(|(a, b)| (group[a].clone(), group[b].clone()))
    });
    pairs.collect()
}

fn nested(value: Bson, levels: usize) -> Bson {
    (0..levels)
        .fold(value, |inner, level| if level % 2 == 0 { bson!([7, inner]) } else { bson!({ "a.b": inner, "": [] }) })
}

/// Makes `edit` while the server holds the delete command, and checks that what it wrote is what the archive has.
fn edit_survives(server: &Server, scenario: &Scenario, stored_in: &str, edit: impl FnOnce()) {
    scenario.manage("events", "delete = true");
    let held = FailPoint::delay(server, &scenario.namespace(stored_in), &["delete"], Duration::from_secs(5));
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();
    edit();
    let edited = scenario.documents("events");
    assert!(!edited.is_empty(), "the edit came too late");
    held.release();
    run.wait().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_none_lost(&scenario.find_archived("events", &[]), &edited);
}

#[test]
fn an_edit_that_changes_only_a_type_survives_on_a_standalone() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    let mut edits = Vec::new();
    for (old, new) in equal_values() {
        edits
            .extend([0, 1, 2, 24, 25, 26, 40].map(|levels| (nested(old.clone(), levels), nested(new.clone(), levels))));
    }
    edits.push((bson!({ "a": { "b": 1_i64 } }), bson!({ "a": { "b": 1.0 } })));
    // This edit leaves no array where the guard expects one.
    edits.push((bson!([1]), bson!("text")));
    // Neither the size nor the number of each type changes.
    edits.push((bson!([1, 1.0]), bson!([1.0, 1])));
    edits.push((bson!(["a"]), bson!([Bson::Symbol("a".into())])));
    edits.push((bson!("a"), Bson::Symbol("a".into())));
    edits.push((Bson::Symbol("a".into()), bson!("a")));
    edits.extend([(Bson::Null, Bson::Undefined), (Bson::Undefined, Bson::Null)]);
    // The first documents of a delete are checked by path, and the rest by outline.
    edits.rotate_right(8);
    assert!(edits.len() <= 500, "one delete takes them all");
    let at = days_ago(40);
    scenario.seed("events", (0..).zip(&edits).map(|(id, (old, _))| doc! { "_id": id, "at": at, "n": old }));
    let replace = |(id, (_, new)): (i32, &(Bson, Bson))| doc! { "q": { "_id": id }, "u": { "at": at, "n": new } };
    let update = raw(&doc! { "update": "events", "updates": (0..).zip(&edits).map(replace).collect::<Vec<_>>() });
    edit_survives(&server, &scenario, "events", || {
        let reply = scenario.database.run_raw_command(update).run().unwrap();
        assert_eq!(reply.get_i32("nModified").unwrap() as usize, edits.len());
    });
}

#[test]
fn an_edit_of_a_type_or_a_value_among_documents_of_one_shape_survives_on_a_standalone() {
    let server = ServerBuilder::standalone().test_commands().start();
    let (scenario, at) = (Scenario::on(&server), days_ago(40));
    let shape = doc! { "at": at, "i": 1, "l": [2_i64, 1_i64], "a": [{ "d": 1.0, "s": ["x", "y"] }], "o": { "s": "x", "m": [[1]] } };
    let (symbol, mut edits) = (|text: &str| Bson::Symbol(text.into()), vec![doc! { "i": 2 }, doc! { "o.m.0.0": 1.0 }]);
    edits.extend([
        doc! { "i": 1_i64 },
        doc! { "i": 1.0 },
        doc! { "i": decimal("1") },
        doc! { "l.1": 1 },
        doc! { "a.0.d": 1 },
    ]);
    edits.extend([doc! { "a.0.d": decimal("1.0") }, doc! { "a.0.s.1": symbol("y") }, doc! { "o.s": symbol("x") }]);
    let with_id = |id: i32| doc! { "_id": id * 37 % 200 }.into_iter().chain(shape.clone()).collect();
    scenario.seed("events", (0..200).map(with_id));
    edit_survives(&server, &scenario, "events", || {
        (0..).zip(edits).for_each(|(number, edit)| scenario.edit("events", number * 20, edit));
    });
    assert_eq!(scenario.archive().documents().len(), 210);
}

#[test]
fn an_edit_that_changes_only_a_type_in_a_bucket_survives_on_a_standalone() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.execute(doc! { "create": "events", "timeseries": { "timeField": "at", "metaField": "source" } });
    scenario.insert("events", [doc! { "at": days_ago(40), "source": { "sensor": 1 } }]);
    let stored_in = if mongodb_at_least(8, 3) { "events" } else { "system.buckets.events" };
    edit_survives(&server, &scenario, stored_in, || {
        // 5.0 cannot update a time series, only its buckets.
        let (buckets, retype) = (scenario.collection("system.buckets.events"), doc! { "$set": { "meta.sensor": 1.0 } });
        assert_eq!(buckets.update_many(doc! {}, retype).run().unwrap().modified_count, 1);
    });
}

#[test]
fn the_check_of_types_lets_unchanged_documents_go_unless_the_server_cannot_compare_them() {
    let scenario = Scenario::on(standalone());
    let at = days_ago(40);
    let decimals = "-NaN sNaN -Infinity 1E+3 1.0E-10 0.000001 1E-7 0E-6176 0.00000000 -12.50 1E+6111 \
                    1234567890123456789012345678901234E+5 0.1234567890123456789012345678901234";
    let values = [
        decimals.split_whitespace().map(decimal).collect(),
        bson!([f64::NEG_INFINITY, -f64::NAN, f64::MIN_POSITIVE, i64::MIN, Bson::Undefined, null, {}, [], [[]]]),
        bson!({ "k": "v", "v": [{ "v": [1.0] }], "$x": 1, "0": { "1": 2_i64 } }),
        nested(Bson::Double(-0.0), 170),
        vec![Bson::Double(0.5); 600_000].into(),
        vec![bson!({ "a": 1 }); 20_000].into(),
    ];
    let mut documents: Vec<RawDocumentBuf> =
        (0..).zip(values).map(|(id, value)| raw(&doc! { "_id": id, "at": at, "n": value })).collect();
    documents.push(rawdoc! { "_id": 100, "at": at, "n": { "twice": 1, "twice": 2 } });
    let mut latin_1 = rawdoc! { "_id": 101, "at": at, "n": ["caf?", 1.0] }.into_bytes();
    let position = latin_1.windows(4).position(|bytes| bytes == b"caf?").unwrap();
    latin_1[position + 3] = 0xe9;
    documents.push(RawDocumentBuf::from_bytes(latin_1).unwrap());
    scenario.create_index("events", doc! { "at": 1 }, doc! {});
    for document in documents {
        let insert = rawdoc! { "insert": "events", "documents": [document] };
        assert_eq!(scenario.database.run_raw_command(insert).run().unwrap().get_i32("n").unwrap(), 1);
    }
    scenario.manage("events", "delete = true");
    let output = scenario.run_once();
    let left = scenario.collection("events").distinct("_id", doc! {}).run().unwrap();
    assert_eq!(left, [Bson::Int32(100)], "{output}");
    output.expect_success().expect_stderr("two fields of one name");
}
