//! A real store behind a proxy that makes it fail.

use std::collections::HashSet;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::*;

struct Setup {
    scenario: Scenario,
    service: Service,
    proxy: Proxy,
    seeded: Vec<RawDocumentBuf>,
}

impl Setup {
    fn new(service: Service, options: &str) -> Self {
        let (scenario, proxy) = (Scenario::new(), Proxy::before(service.port()));
        let seeded = scenario.seed("events", aged_documents(0..20, 40));
        let mut setup = Self { scenario, service, proxy, seeded };
        setup.configure(&(service.credentials() + options));
        setup
    }

    fn configure(&mut self, options: &str) {
        self.scenario.use_store(self.service, self.proxy.port, options);
        self.scenario.manage("events", "delete = true");
    }

    #[track_caller]
    fn expect_delay(&self, cause: &str) -> Output {
        let output = self.scenario.run_once().expect_code(3).expect_stderr(cause).expect_nowhere(STORE_SECRET);
        assert_eq!(self.scenario.count("events"), 20);
        output
    }

    /// Each document is gone from MongoDB, and in the store once.
    #[track_caller]
    fn expect_moved(&self) {
        assert_eq!(self.scenario.count("events"), 0);
        assert_same_documents(&self.scenario.stored(Some(self.service)).download().documents(), &self.seeded);
    }

    #[track_caller]
    fn expect_recovery(&mut self) {
        self.proxy.heal();
        self.configure(&self.service.credentials());
        self.scenario.run_once().expect_success();
        self.expect_moved();
        self.scenario.run(&["archive", "verify"]).expect_success();
    }
}

#[test]
fn a_store_that_is_down_delays_deletion() {
    let mut setup = Setup::new(Service::Minio, "");
    setup.scenario.use_store(Service::Minio, free_port(), &Service::Minio.credentials());
    setup.scenario.manage("events", "delete = true");
    setup.expect_delay("refused");
    setup.expect_recovery();
}

#[test]
fn a_full_or_read_only_store_delays_deletion() {
    for service in [Service::Minio, Service::Azurite] {
        let mut setup = Setup::new(service, "");
        for (suffix, status, code) in [("", 403, "AccessDenied"), (".zst", 507, "Full"), (".json", 403, "Quota")] {
            setup.proxy.set(move |request| request.writes(suffix).then(|| Fault::Answer(error_reply(status, code))));
            setup.expect_delay(code);
        }
        setup.expect_recovery();
    }
}

#[test]
fn a_store_that_stalls_delays_deletion() {
    let mut setup = Setup::new(Service::Minio, "timeout = '2s'");
    setup.proxy.set(|request| request.writes(".zst").then_some(Fault::Hang));
    setup.expect_delay("did not answer in time");
    // The stalled upload arrives after all, and must not pass for a batch that lost its manifest.
    let root = format!("/{BUCKET}/{}/", setup.scenario.database.name());
    for late in setup.proxy.requests().into_iter().filter(|request| request.writes(".zst")) {
        setup.scenario.stored(Some(Service::Minio)).put(late.path().strip_prefix(&root).unwrap(), late.body);
    }
    setup.expect_recovery();
}

#[test]
fn a_store_that_drops_what_it_accepts_delays_deletion() {
    let mut setup = Setup::new(Service::Minio, "");
    setup.proxy.set(|request| request.writes(".zst").then(|| Fault::Answer(reply(200, ""))));
    setup.expect_delay("read back");
    setup.expect_recovery();
}

#[test]
fn a_store_that_ignores_create_only_writes_is_refused() {
    let setup = Setup::new(Service::Minio, "");
    setup.proxy.set(|request| request.writes("").then(|| Fault::LoseReply(Some(reply(200, "")))));
    setup.expect_delay("ignores create-only writes");
    assert_eq!(setup.scenario.stored(Some(Service::Minio)).paths(), ["_probe"]);
}

#[test]
fn the_daemon_stops_while_a_store_hangs() {
    let setup = Setup::new(Service::Minio, "timeout = '3s'");
    setup.proxy.set(|_| Some(Fault::Hang));
    let daemon = setup.scenario.start_daemon();
    wait_until("a request hangs", || !setup.proxy.requests().is_empty());
    daemon.terminate().expect_success();
    assert_eq!(setup.scenario.count("events"), 20);
}

#[test]
fn an_upload_whose_reply_was_lost_is_recognised() {
    // A closed connection is retried, and meets its own file. A garbled reply is not retried.
    for (service, instead) in [(Service::Minio, ""), (Service::Minio, "garbled\r\n\r\n"), (Service::Azurite, "")] {
        let setup = Setup::new(service, "");
        setup.proxy.set(move |request| {
            let is_batch = request.writes(".zst") || request.writes(".json");
            is_batch.then(|| Fault::LoseReply(Some(instead.into())))
        });
        setup.scenario.run_once().expect_success();
        setup.expect_moved();
    }
}

#[test]
fn a_write_that_meets_another_in_progress_or_a_reset_is_tried_again() {
    for refusal in [error_reply(409, "ConditionalRequestConflict"), RESET.to_vec()] {
        let (setup, refused) = (Setup::new(Service::Minio, ""), Mutex::new(HashSet::new()));
        setup.proxy.set(move |request| {
            let is_first = request.header("if-none-match").is_some() && refused.lock().unwrap().insert(request.path());
            is_first.then(|| Fault::Answer(refusal.clone()))
        });
        setup.scenario.run_once().expect_success();
        setup.expect_moved();
    }
}

#[test]
fn an_export_that_fails_among_its_first_batches_leaves_a_sound_archive_and_skips_nothing() {
    for suffix in [".zst", ".json"] {
        let (setup, writes) = (Setup::new(Service::Minio, ""), AtomicUsize::new(0));
        setup.scenario.insert(
            "events",
            (1..6).flat_map(|month| aged_documents(month * 20..month * 20 + 2, (40 + month * 32).into())),
        );
        setup.scenario.manage("events", "");
        setup.proxy.set(move |request| {
            let is_fourth = request.writes(suffix) && writes.fetch_add(1, Ordering::Relaxed) == 3;
            is_fourth.then(|| Fault::Answer(error_reply(403, "Quota")))
        });
        setup.scenario.run_once().expect_code(3);
        setup.scenario.run(&["archive", "verify"]).expect_success();
        // Without the sweep, only the checkpoint decides what is read.
        setup.scenario.manage("events", "sweep_documents = 1");
        setup.scenario.run_once().expect_success();
        assert_same_documents(&setup.scenario.find_archived("events", &[]), &setup.scenario.documents("events"));
    }
}

/// Two batches, of which the second holds an edit of document 3. One read of the data file at `place` is answered so.
fn with_one_bad_read(place: usize, read: usize, answer: Vec<u8>) -> Setup {
    let (setup, reads) = (Setup::new(Service::Minio, ""), AtomicUsize::new(0));
    setup.scenario.manage("events", "");
    setup.scenario.run_once().expect_success();
    setup.scenario.edit("events", 3, doc! { "edited": true });
    setup.scenario.run_once().expect_success();
    let paths = setup.scenario.stored(Some(Service::Minio)).paths();
    let file = paths.into_iter().filter(|path| path.ends_with(".zst")).nth(place).unwrap();
    setup.proxy.set(move |request| {
        let is_bad = request.path().ends_with(&file) && reads.fetch_add(1, Ordering::Relaxed) == read;
        is_bad.then(|| Fault::Answer(answer.clone()))
    });
    setup
}

#[test]
fn a_search_that_was_once_refused_a_newer_batch_does_not_pass_for_complete() {
    // It is read for its documents, and for what it replaces.
    for read in 0..2 {
        let setup = with_one_bad_read(1, read, error_reply(403, "AccessDenied"));
        setup.scenario.run_on("events", &["archive", "find"]).expect_code(3);
    }
}

#[test]
fn an_erase_that_once_missed_a_batch_does_not_pass_for_complete() {
    // After the look for a mistyped filter, it is read for matches, for their other versions, and to be rewritten.
    for read in 1..4 {
        let setup = with_one_bad_read(0, read, error_reply(404, "NoSuchKey"));
        let erase = ["archive", "erase", "--where", r#"{"edited": true}"#, "--yes", "--force"];
        setup.scenario.run_on("events", &erase).expect_code(3);
        setup.scenario.run_on("events", &erase).expect_success();
        assert_eq!(setup.scenario.find_archived("events", &["--all-versions"]).len(), 19);
    }
}

#[test]
fn a_hold_waits_for_an_erase_that_outlasts_the_lease() {
    a_hold_waits_for_a_slow_erase(None);
}

#[test]
fn a_hold_waits_for_an_erase_under_the_collections_old_name() {
    a_hold_waits_for_a_slow_erase(Some("renamed"));
}

fn a_hold_waits_for_a_slow_erase(new_name: Option<&str>) {
    let mut setup = Setup::new(Service::Minio, "");
    setup.scenario.set_daemon("lease", "2s");
    setup.configure(&Service::Minio.credentials());
    setup.scenario.run_once().expect_success();
    new_name.inspect(|name| setup.scenario.rename("events", name));
    let (arrived, has_arrived) = mpsc::channel();
    setup.proxy.set(move |request| {
        if request.writes(".zst") && arrived.send(()).is_ok() {
            thread::sleep(Duration::from_secs(5));
        }
        None
    });
    let collection = setup.scenario.namespace("events");
    let mut erase =
        setup.scenario.spawn(&["archive", "erase", "--collection", &collection, "--where", r#"{"_id": 3}"#, "--yes"]);
    has_arrived.recv_timeout(PATIENCE).unwrap();
    setup.scenario.hold("case", new_name.unwrap_or("events"), "{}").expect_success();
    let when_held = setup.scenario.stored(Some(Service::Minio)).download().documents();
    erase.wait();
    assert_same_documents(&setup.scenario.find_archived("events", &[]), &when_held);
}

#[test]
fn googles_one_write_a_second_to_a_name_is_waited_out() {
    let (setup, first) = (Setup::new(Service::GcsMock, ""), OnceLock::new());
    setup.proxy.set(move |request| {
        let is_early = request.writes("_head") && first.get_or_init(Instant::now).elapsed() < Duration::from_secs(1);
        is_early.then(|| Fault::Answer(error_reply(429, "SlowDown")))
    });
    setup.scenario.run_once().expect_success();
    setup.expect_moved();
}

#[test]
fn a_removal_that_got_no_answer_stays_announced() {
    let mut setup = Setup::new(Service::Minio, "");
    setup.scenario.run_once().expect_success();
    setup.configure(&(Service::Minio.credentials() + "timeout = '3s'"));
    setup.proxy.set(|request| (request.method == "DELETE" && request.path().ends_with(".json")).then_some(Fault::Hang));
    let erase = ["archive", "erase", "--where", r#"{"_id": 3}"#, "--yes"];
    setup.scenario.run_on("events", &erase).expect_code(3).expect_stderr("did not answer in time");
    let fences = setup.scenario.control.collection::<Document>("fences");
    assert_eq!(fences.count_documents(doc! { "busy_until": { "$exists": true } }).run().unwrap(), 1);
}

#[test]
fn a_folder_that_cannot_be_looked_at_does_not_pass_for_absent() {
    let scenario = Scenario::new();
    let seeded = scenario.seed("events", aged_documents(0..20, 40));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let file = scenario.archive().data_files().remove(0);
    let (month, disk) = (file.parent().unwrap(), scenario.folder().join("disk"));
    fs::rename(month, &disk).unwrap();
    std::os::unix::fs::symlink(&disk, month).unwrap();
    assert_same_documents(&scenario.find_archived("events", &[]), &seeded);

    fs::rename(&disk, scenario.folder().join("unmounted")).unwrap();
    scenario.run_on("events", &["archive", "find"]).expect_code(3).expect_stderr("month=");
}

#[test]
fn encryption_settings_reach_the_store() {
    let setup =
        Setup::new(Service::Minio, &format!("server_side_encryption = 'aws:kms'\nsse_kms_key_id = '{KMS_KEY}'"));
    setup.scenario.run_once().expect_success();
    setup.expect_moved();
    let writes: Vec<Request> = setup.proxy.requests().into_iter().filter(|request| request.writes("")).collect();
    assert!(!writes.is_empty());
    for write in writes {
        assert_eq!(write.header("x-amz-server-side-encryption"), Some("aws:kms"));
        assert_eq!(write.header("x-amz-server-side-encryption-aws-kms-key-id"), Some(KMS_KEY));
    }
}

#[test]
fn no_secret_reaches_an_error_or_the_control_database() {
    let mut setup = Setup::new(Service::Azurite, "");
    setup.configure("account_name = 'tester'\nsas_token = 'sv=2024-01-01&sig=hunter2%2B'");
    setup.proxy.set(|request| Some(Fault::Answer(reply(403, &request.target))));
    setup.expect_delay("403").expect_nowhere("hunter2");
    assert!(setup.proxy.requests()[0].target.contains("hunter2"));
    assert!(!setup.scenario.status("events").to_string().contains("hunter2"));

    setup.expect_recovery();
    let control = &setup.scenario.control;
    let names = control.list_collection_names().run().unwrap();
    let all = names.iter().flat_map(|name| control.collection::<Document>(name).find(doc! {}).run().unwrap());
    let text: String = all.map(|document| document.unwrap().to_string()).collect();
    let place = format!("az://{BUCKET}/{}/ at http://127.0.0.1:{}/", setup.scenario.database.name(), setup.proxy.port);
    assert!(text.contains(&place) && !text.contains(STORE_SECRET), "{text}");
}

#[test]
fn a_secret_file_is_read_again_and_the_client_is_kept_until_it_changes() {
    let mut setup = Setup::new(Service::Minio, "");
    let file = setup.scenario.folder().join("secret");
    fs::write(&file, "outdated").unwrap();
    setup.configure("access_key_id_env = 'WHO'\nsecret_access_key_file = 'secret'");
    let daemon = Daemon::start(setup.scenario.command(&["run"]).env("WHO", STORE_USER), setup.scenario.port);
    daemon.wait_for_log("SignatureDoesNotMatch");
    fs::write(&file, format!("{STORE_SECRET}\n")).unwrap();
    wait_until("the documents go", || setup.scenario.count("events") == 0);
    setup.scenario.insert("events", aged_documents(20..25, 40));
    wait_until("a later turn writes", || setup.scenario.count("events") == 0);
    assert_eq!(setup.proxy.requests().iter().filter(|request| request.writes("_probe")).count(), 2);
}

#[test]
fn instance_identity_is_asked_for_when_chosen() {
    let metadata = serve(|request| {
        let credentials = serde_json::json!({
            "AccessKeyId": STORE_USER, "SecretAccessKey": STORE_SECRET, "Token": "", "Expiration": "2999-01-01T00:00:00Z",
        });
        Some(reply(200, if request.path().ends_with("/role") { credentials.to_string() } else { "role".into() }))
    });
    let mut setup = Setup::new(Service::Minio, "");
    setup.configure(&format!("instance_identity = true\nmetadata_endpoint = 'http://127.0.0.1:{metadata}'"));
    setup.scenario.run_once().expect_success();
    setup.expect_moved();
}
