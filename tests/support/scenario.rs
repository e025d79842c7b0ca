//! One test's own database, control database, archive folder and policy file.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use bson::{Bson, Document, RawDocumentBuf, doc};
use mongodb::sync::{Client, Collection, Database};
use tempfile::TempDir;

use super::{
    Archive, Daemon, Deployment, Output, Process, free_port, replica_set, retentiond, split_documents, temp_folder,
};

pub struct Scenario {
    pub client: Client,
    pub database: Database,
    pub control: Database,
    /// Where the daemon listens.
    pub port: u16,
    /// The body of `[mongodb]` in the next policy file.
    pub mongodb_settings: String,
    /// The body of `[daemon]` in the next policy file.
    pub daemon_settings: toml::Table,
    /// The body of `[archives.cold]` in the next policy file.
    pub archive_settings: String,
    folder: TempDir,
}

impl Scenario {
    /// On the shared replica set.
    pub fn new() -> Self {
        Self::on(replica_set())
    }

    pub fn on(server: &impl Deployment) -> Self {
        let client = server.client();
        let name = format!("t{:08x}", rand::random::<u32>());
        let (control, port) = (format!("control_{name}"), free_port());
        let listen = format!("127.0.0.1:{port}");
        let folder = temp_folder();
        fs::create_dir(folder.path().join("archive")).unwrap();
        Self {
            database: client.database(&name),
            control: client.database(&control),
            client,
            port,
            mongodb_settings: format!("uri = {:?}", server.uri()),
            daemon_settings: toml::toml! {
                listen = listen
                control_database = control
                interval = "1s"
            },
            archive_settings: format!("url = {:?}", folder.path().join("archive")),
            folder,
        }
    }

    /// Sets a key of `[daemon]` for the next policy file.
    pub fn set_daemon(&mut self, key: &str, value: impl Into<toml::Value>) {
        self.daemon_settings.insert(key.to_owned(), value.into());
    }

    pub fn namespace(&self, collection: &str) -> String {
        format!("{}.{collection}", self.database.name())
    }

    /// The labels of this collection's metrics.
    pub fn labels<'a>(&'a self, collection: &'a str) -> [(&'a str, &'a str); 2] {
        [("database", self.database.name()), ("collection", collection)]
    }

    pub fn collection(&self, name: &str) -> Collection<Document> {
        self.database.collection(name)
    }

    /// Runs a command on this scenario's database.
    #[track_caller]
    pub fn execute(&self, command: Document) -> Document {
        self.database.run_command(command).run().unwrap()
    }

    /// `options` go to the server as they are, such as `expireAfterSeconds` of any type.
    #[track_caller]
    pub fn create_index(&self, collection: &str, key: Document, options: Document) {
        let parts: Vec<String> = key.iter().map(|(field, kind)| format!("{field}_{kind}")).collect();
        let mut index = doc! { "key": key, "name": parts.join("_").replace('"', "") };
        index.extend(options);
        self.execute(doc! { "createIndexes": collection, "indexes": [index] });
    }

    /// Returns once a majority read sees the documents.
    #[track_caller]
    pub fn insert(&self, collection: &str, documents: impl IntoIterator<Item = Document>) {
        self.collection(collection).insert_many(documents).run().unwrap();
    }

    /// Indexes `at` and inserts. Returns all that the collection then holds.
    #[track_caller]
    pub fn seed(&self, collection: &str, documents: impl IntoIterator<Item = Document>) -> Vec<RawDocumentBuf> {
        self.create_index(collection, doc! { "at": 1 }, doc! {});
        self.insert(collection, documents);
        self.documents(collection)
    }

    pub fn rename(&self, collection: &str, to: &str) {
        let command = doc! { "renameCollection": self.namespace(collection), "to": self.namespace(to) };
        self.client.database("admin").run_command(command).run().unwrap();
    }

    pub fn count(&self, collection: &str) -> u64 {
        self.collection(collection).count_documents(doc! {}).run().unwrap()
    }

    /// Sets fields of one document, which must exist.
    #[track_caller]
    pub fn edit(&self, collection: &str, id: impl Into<Bson>, fields: Document) {
        let collection = self.collection(collection);
        let update = collection.update_one(doc! { "_id": id.into() }, doc! { "$set": fields });
        assert_eq!(update.run().unwrap().matched_count, 1);
    }

    /// The collection's documents, byte for byte.
    pub fn documents(&self, collection: &str) -> Vec<RawDocumentBuf> {
        self.matching(collection, doc! {})
    }

    pub fn matching(&self, collection: &str, filter: Document) -> Vec<RawDocumentBuf> {
        let mut cursor = self.collection(collection).find(filter).run().unwrap();
        let mut documents = Vec::new();
        while cursor.advance().unwrap() {
            documents.push(cursor.current().to_owned());
        }
        documents
    }

    /// How many documents of the collection the receipts say were deleted.
    pub fn deleted_by_receipts(&self, collection: &str) -> i64 {
        let receipts = self.control.collection::<Document>("receipts");
        let cursor = receipts.find(doc! { "namespace": self.namespace(collection) }).run().unwrap();
        cursor
            .map(|receipt| {
                let deleted = &receipt.unwrap()["deleted"];
                deleted.as_i64().or(deleted.as_i32().map(i64::from)).unwrap()
            })
            .sum()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The archive that policy files call `cold`.
    pub fn archive(&self) -> Archive {
        Archive::at(self.folder().join("archive"))
    }

    /// One collection's part of it, for names that need no escaping.
    pub fn archive_of(&self, collection: &str) -> Archive {
        Archive::at(self.archive().root().join(self.database.name()).join(collection))
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder().join("retentiond.toml")
    }

    /// A `[[policy]]` named after a collection (or glob) of this database, with these TOML `keys`.
    pub fn policy(&self, collection: &str, keys: &str) -> String {
        policy_table(self.policy_keys(collection), keys)
    }

    /// Like `policy`, where `keys` add to or replace: managed, by `at`, for 30 days, into `cold`, with no batch delay.
    pub fn managed_policy(&self, collection: &str, keys: &str) -> String {
        let mut table = self.policy_keys(collection);
        table.extend(toml::toml! {
            expiry = "managed"
            time_field = "at"
            retain = "30d"
            archive = "cold"
            batch_age = "0s"
        });
        policy_table(table, keys)
    }

    /// Like `policy`, where `keys` add to or replace: TTL, by `at`, for 30 days, into `cold`.
    pub fn ttl_policy(&self, collection: &str, keys: &str) -> String {
        let mut table = self.policy_keys(collection);
        table.extend(toml::toml! {
            expiry = "ttl"
            time_field = "at"
            retain = "30d"
            archive = "cold"
        });
        policy_table(table, keys)
    }

    fn policy_keys(&self, collection: &str) -> toml::Table {
        let namespace = self.namespace(collection);
        let name = collection.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "x");
        toml::toml! {
            name = name
            collections = [namespace]
        }
    }

    /// Writes the policy file: `[mongodb]`, `[daemon]`, `[archives.cold]`, then `policies`.
    pub fn write_policies(&self, policies: &str) {
        let text = format!(
            "[mongodb]\n{}\n\n[daemon]\n{}\n[archives.cold]\n{}\n\n{policies}",
            self.mongodb_settings, self.daemon_settings, self.archive_settings,
        );
        fs::write(self.config_path(), text).unwrap();
    }

    /// Writes a policy file with one `managed_policy`.
    pub fn manage(&self, collection: &str, keys: &str) {
        self.write_policies(&self.managed_policy(collection, keys));
    }

    /// `retentiond ARGUMENTS --config FILE`, not yet started.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = retentiond(arguments);
        command.arg("--config").arg(self.config_path());
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        Process::run(&mut self.command(arguments))
    }

    /// With `--format json`.
    #[track_caller]
    pub fn report(&self, arguments: &[&str]) -> Output {
        Process::run(self.command(arguments).args(["--format", "json"]))
    }

    #[track_caller]
    pub fn run_once(&self) -> Output {
        self.run(&["run", "--once"])
    }

    /// What `archive find --output bson` gives for the collection, with these further arguments.
    #[track_caller]
    pub fn find_archived(&self, collection: &str, arguments: &[&str]) -> Vec<RawDocumentBuf> {
        let namespace = self.namespace(collection);
        let find = ["archive", "find", "--collection", &namespace, "--output", "bson"];
        split_documents(&self.run(&[&find, arguments].concat()).expect_success().stdout_bytes)
    }

    pub fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn start_daemon(&self) -> Daemon {
        Daemon::start(&mut self.command(&["run"]), self.port)
    }

    /// A further daemon on a copy of the policy file, which differs only in where it listens.
    #[track_caller]
    pub fn start_another_daemon(&self) -> Daemon {
        let port = free_port();
        let listen = |port| format!("127.0.0.1:{port}");
        let (text, copy) =
            (fs::read_to_string(self.config_path()).unwrap(), self.folder().join(format!("{port}.toml")));
        fs::write(&copy, text.replace(&listen(self.port), &listen(port))).unwrap();
        Daemon::start(retentiond(&["run", "--config"]).arg(copy), port)
    }

    /// Moves the archive's folder away, as if it were unmounted.
    pub fn take_store_down(&self) {
        fs::rename(self.archive().root(), self.folder().join("unmounted")).unwrap();
    }

    pub fn bring_store_back(&self) {
        fs::rename(self.folder().join("unmounted"), self.archive().root()).unwrap();
    }
}

fn policy_table(mut table: toml::Table, keys: &str) -> String {
    table.extend(keys.parse::<toml::Table>().unwrap());
    let lines: String = table.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    format!("[[policy]]\n{lines}\n")
}

impl Drop for Scenario {
    /// Keeps the shared servers small. In the background, since a private server may be gone by now.
    fn drop(&mut self) {
        let databases = [self.database.clone(), self.control.clone()];
        thread::spawn(move || {
            for database in databases {
                let _ = database.drop().run();
            }
        });
    }
}
