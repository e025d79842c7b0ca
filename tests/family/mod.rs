//! Parents with their children and GridFS files, from the policy file to the archive and back.

mod archive;
mod deletion;
mod gridfs;
mod links;
mod operator;
mod policies;
mod races;
mod requests;

use std::io::{Read, Write};
use std::ops::Range;

use mongodb::options::GridFsBucketOptions;
use mongodb::sync::{Database, gridfs::GridFsBucket};
use serde_json::Value;

use crate::support::*;

const MEMBERS: [&str; 5] = ["orders", "items", "notes", "invoices.files", "invoices.chunks"];

/// The collections of each member, in the order of [`MEMBERS`].
type Contents = [Vec<RawDocumentBuf>; 5];

fn bucket(database: &Database, name: &str) -> GridFsBucket {
    database.gridfs_bucket(GridFsBucketOptions::builder().bucket_name(name.to_owned()).build())
}

fn upload(scenario: &Scenario, bucket_name: &str, id: impl Into<Bson>, content: &[u8], chunk_size: u32) {
    let bucket = bucket(&scenario.database, bucket_name);
    let mut stream = bucket.open_upload_stream("file").id(id.into()).chunk_size_bytes(chunk_size).run().unwrap();
    stream.write_all(content).unwrap();
    stream.close().unwrap();
}

fn download(database: &Database, bucket_name: &str, id: impl Into<Bson>) -> Vec<u8> {
    let mut content = Vec::new();
    bucket(database, bucket_name).open_download_stream(id.into()).run().unwrap().read_to_end(&mut content).unwrap();
    content
}

fn invoice(order: i32) -> Vec<u8> {
    format!("invoice {order} ").repeat(40).into_bytes()
}

/// Order N has the items 10N and 10N + 1, of which the first has the note N, and the invoice N in several chunks.
fn seed_orders(scenario: &Scenario, ids: Range<i32>, days: i64) {
    for (collection, field) in [("orders", "at"), ("orders", "invoice"), ("items", "order"), ("notes", "item")] {
        scenario.create_index(collection, doc! { field: 1 }, doc! {});
    }
    ids.clone().for_each(|id| upload(scenario, "invoices", id, &invoice(id), 200));
    scenario.insert("notes", ids.clone().map(|id| doc! { "_id": id, "item": 10 * id }));
    scenario.insert("items", ids.clone().flat_map(|id| [0, 1].map(|n| doc! { "_id": 10 * id + n, "order": id })));
    let with_invoice = |mut order: Document| {
        order.insert("invoice", order.get_i32("_id").unwrap());
        order
    };
    scenario.insert("orders", aged_documents(ids, days).into_iter().map(with_invoice));
}

/// `children` for the collections of [`seed_orders`].
fn children(scenario: &Scenario) -> String {
    let [items, notes, invoices] = ["items", "notes", "invoices"].map(|name| scenario.namespace(name));
    format!(
        "children = [{{ collection = '{items}', field = 'order', children = [{{ collection = '{notes}', field = 'item' }}] }}, \
         {{ gridfs = '{invoices}', key = 'invoice' }}]\n"
    )
}

fn manage_orders(scenario: &Scenario, keys: &str) {
    scenario.manage("orders", &format!("delete = true\n{}{keys}", children(scenario)));
}

/// A policy on `orders` with `items` as its only child, tied by these keys.
fn manage_items(scenario: &Scenario, tie: &str) {
    let items = scenario.namespace("items");
    scenario.manage("orders", &format!("delete = true\nchildren = [{{ collection = '{items}', {tie} }}]"));
}

fn live(scenario: &Scenario) -> Contents {
    MEMBERS.map(|name| scenario.documents(name))
}

fn archived(scenario: &Scenario) -> Contents {
    MEMBERS.map(|name| scenario.find_archived(name, &[]))
}

/// What MongoDB has of these orders' families.
fn families(scenario: &Scenario, orders: &[i32]) -> Contents {
    let ties = ["_id", "order", "_id", "_id", "files_id"];
    std::array::from_fn(|at| scenario.matching(MEMBERS[at], doc! { ties[at]: { "$in": orders } }))
}

#[track_caller]
fn assert_same_families(actual: &Contents, expected: &Contents) {
    actual.iter().zip(expected).for_each(|(actual, expected)| assert_same_documents(actual, expected));
}

fn counts(contents: &Contents) -> [usize; 5] {
    contents.each_ref().map(Vec::len)
}

fn ids(scenario: &Scenario, collection: &str) -> Vec<i32> {
    let mut ids: Vec<i32> = scenario.documents(collection).iter().map(|one| one.get_i32("_id").unwrap()).collect();
    ids.sort_unstable();
    ids
}

/// Into the database of a second scenario, which is dropped with it.
#[track_caller]
fn restore(scenario: &Scenario, into: &Scenario, collection: &str, arguments: &[&str]) -> Output {
    let restore = ["archive", "restore", "--into-database", into.database.name(), "--format", "json"];
    scenario.run_on(collection, &[&restore, arguments].concat())
}

#[track_caller]
fn assert_sound(scenario: &Scenario) {
    scenario.run(&["archive", "verify"]).expect_success();
    scenario.run(&["archive", "evidence"]).expect_success();
}
