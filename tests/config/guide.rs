//! The guide's commands work as printed, and the manual stays short and whole.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use bson::oid::ObjectId;
use bson::{Document, doc};
use mongodb::IndexModel;
use mongodb::options::IndexOptions;
use mongodb::sync::{Collection, Database};

use crate::support::*;

/// Follows the guide on a server of its own, since the guide names its databases.
struct Reader {
    server: Server,
    folder: tempfile::TempDir,
    /// The `export` lines so far, since each command gets a new shell.
    exports: String,
    sections: std::vec::IntoIter<String>,
}

impl Reader {
    fn new() -> Self {
        let server = ServerBuilder::replica_set().ttl_monitor().start();
        let guide = read(&project_file("docs/guide.md")).replace("127.0.0.1:27017", &server.address());
        let sections: Vec<_> = guide.split("\n##").map(str::to_owned).collect();
        Self { server, folder: temp_folder(), exports: String::new(), sections: sections.into_iter() }
    }

    /// Runs the sections that are left, up to and including the one with this heading. Returns what that one printed.
    fn follow_through(&mut self, heading: &str) -> String {
        loop {
            let section = self.sections.next().unwrap_or_else(|| panic!("the guide has no further {heading:?}"));
            let printed = self.follow(&section);
            if section.lines().next().unwrap().trim_start_matches(['#', ' ']) == heading {
                return printed;
            }
        }
    }

    /// A `toml` block is saved under the name in its first line, and an `sh` block is run. `console` blocks are not.
    fn follow(&mut self, section: &str) -> String {
        let mut printed = String::new();
        for block in section.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("toml", text) => {
                    let name = text.lines().next().unwrap().strip_prefix("# ").expect("a file name");
                    fs::write(self.folder.path().join(name), text).unwrap();
                }
                ("sh", text) => printed.extend(text.replace("\\\n", "").lines().map(|line| self.run(line))),
                (language, _) => assert!(["console", "ini", "yaml"].contains(&language), "a block of {language:?}"),
            }
        }
        printed
    }

    fn run(&mut self, line: &str) -> String {
        let programs = [env!("CARGO_BIN_EXE_retentiond").into(), mongo_tool("bsondump"), installed("keys", "age")];
        let path: String = programs.iter().map(|program| format!("{}:", program.parent().unwrap().display())).collect();
        let mut shell = Command::new("bash");
        shell.env_clear().env("PATH", path + "/usr/bin:/bin").current_dir(self.folder.path());
        let output = Process::run(shell.args(["--norc", "-o", "pipefail", "-c", &format!("{}{line}", self.exports)]));
        let expected = line.split_once("# exits with ").map_or(0, |(_, rest)| rest[..1].parse().unwrap());
        assert_eq!(output.status.code(), Some(expected), "{line}\n{output}");
        if line.starts_with("export ") {
            self.exports += &format!("{line}\n");
        }
        output.stdout
    }
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap()
}

fn collection_with_ttl(shop: &Database, name: &str, field: &str) -> Collection<Document> {
    let ttl = IndexOptions::builder().expire_after(std::time::Duration::from_hours(30 * 24)).build();
    let collection = shop.collection(name);
    collection.create_index(IndexModel::builder().keys(doc! { field: 1 }).options(ttl).build()).run().unwrap();
    collection
}

fn seed(shop: &Database) {
    let session = doc! { "_id": ObjectId::parse_str("665f1c2ab1e8a3d4c5f60718").unwrap(), "lastSeen": days_ago(1) };
    collection_with_ttl(shop, "sessions", "lastSeen").insert_one(session).run().unwrap();
    collection_with_ttl(shop, "clicks", "at").insert_many(aged_documents(0..5, 2)).run().unwrap();
    let orders = [
        (1000, 7, "closed"),
        (400, 7, "closed"),
        (200, 42, "closed"),
        (200, 4711, "closed"),
        (200, 7, "open"),
        (70, 7, "closed"),
        (10, 42, "closed"),
    ];
    let orders =
        orders.map(|(age, id, status)| doc! { "createdAt": days_ago(age), "customerId": id, "status": status });
    shop.collection("orders").insert_many(orders).run().unwrap();
    shop.collection("ledger").insert_one(doc! { "bookedAt": "2001-01-01" }).run().unwrap();
    shop.collection("tenants").insert_one(doc! { "_id": 7, "plan": "free" }).run().unwrap();
    let messages = (0..103).map(|id| doc! { "_id": id, "tenantId": 7, "room": 1, "at": days_ago(40 + id) });
    shop.collection("messages").insert_many(messages).run().unwrap();
    let mut file = shop.gridfs_bucket(None).open_upload_stream("photo").run().unwrap();
    file.write_all(b"pixels").and_then(|()| file.close()).unwrap();
    let ticket = doc! { "_id": 1, "closedAt": days_ago(400), "attachments": [file.id()] };
    shop.collection("tickets").insert_one(ticket).run().unwrap();
    shop.collection("replies").insert_one(doc! { "ticketId": 1 }).run().unwrap();
}

#[test]
fn the_commands_of_the_guide_do_what_it_says() {
    let mut reader = Reader::new();
    let client = reader.server.client();
    let shop = client.database("shop");
    seed(&shop);
    let live = |name: &str| shop.collection::<Document>(name).count_documents(doc! {}).run().unwrap();
    let archives = reader.folder.path().join("archive/shop");
    let (orders, clicks) = (Archive::at(archives.join("orders")), Archive::at(archives.join("clicks")));

    assert!(reader.follow_through("Audit TTL").contains("ttl-too-long"));
    reader.follow_through("Archive and delete");
    assert_eq!((live("orders"), orders.documents().len()), (3, 4));
    reader.follow_through("Take children and files along");
    let restored = |name| client.database("shop_restored").collection::<Document>(name).count_documents(doc! {}).run();
    for name in ["tickets", "replies", "fs.files", "fs.chunks"] {
        assert_eq!((live(name), restored(name).unwrap()), (0, 1), "{name}");
    }
    assert!(reader.follow_through("Rules beyond a number of days").contains("keep_last"));
    assert_eq!((live("ledger"), live("messages")), (0, 100));
    reader.follow_through("Export ahead of TTL");
    assert_eq!((live("clicks"), clicks.documents().len()), (5, 5));
    reader.follow_through("Approve a change");
    assert_eq!((live("orders"), orders.documents().len()), (2, 5));
    assert!(reader.follow_through("Pause deletion").contains("hold-release"));
    reader.follow_through("Get data back");
    assert_eq!((live("orders_restored"), live("orders_loaded")), (5, 5));
    assert_eq!(live("orders"), 3);
    reader.follow_through("Remove old copies");
    assert_eq!(orders.documents().len(), 4);
    reader.follow_through("Erase a person's data");
    assert_eq!((orders.documents().len(), live("orders_restored")), (3, 4));
    assert!(reader.follow_through("Encrypt, sign and mirror the archive").contains("signatures checked"));

    reader.follow_through("Recover");
    fs::remove_file(orders.data_files().iter().min().unwrap()).unwrap();
    reader.follow_through("A damaged or missing batch");

    reader.run("retentiond hold add case-8 --collection shop.orders --reason Claim");
    client.database("retentiond").drop().run().unwrap();
    reader.follow_through("A lost control database");
    assert!(reader.run("retentiond trail").contains("hold-restore"));
    reader.follow_through("A gap");
    assert_eq!(reader.sections.len(), 0, "the guide has sections that were not followed");
}

fn manual() -> Vec<PathBuf> {
    let files = fs::read_dir(project_file("docs")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md")).collect()
}

#[test]
fn the_guide_and_the_reference_stay_short() {
    let words = |page: &PathBuf| read(page).split_whitespace().count();
    let guide = words(&project_file("docs/guide.md"));
    let for_developers = words(&project_file("docs/architecture.md"));
    let reference = manual().iter().map(words).sum::<usize>() - guide - for_developers;
    assert!(guide <= 5_000, "the guide has {guide} words");
    assert!(reference <= 15_000, "the reference has {reference} words");
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_resolves() {
    let others = ["README.md", "CHANGELOG.md", "tests/README.md", "benches/README.md"].map(project_file);
    for page in manual().into_iter().chain(others) {
        let text = prose(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let resolves = target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor));
            assert!(resolves, "{}: {link}", page.display());
        }
    }
}
