//! Writers race the deleter, and no acknowledged write is lost.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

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
