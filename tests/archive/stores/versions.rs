//! Buckets that keep what is deleted: versioning, Object Lock and soft delete.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::{Engine, prelude::BASE64_STANDARD};
use md5::{Digest, Md5};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequestBody;
use serde_json::json;

use crate::support::*;

/// A name that is escaped on its way into a path, and again on its way into a request.
const NAME: &str = "év ents+&";

/// A bucket of one scenario's own in MinIO, which retentiond reaches through a proxy.
struct Bucket {
    scenario: Scenario,
    proxy: Proxy,
}

impl Bucket {
    fn new(headers: &[(&str, &str)]) -> Self {
        let (mut scenario, proxy) = (Scenario::new(), Proxy::before(Service::Minio.port()));
        scenario.use_store(Service::Minio, proxy.port, &Service::Minio.credentials());
        let own = format!("://{}/", scenario.database.name());
        scenario.archive_settings = scenario.archive_settings.replace(&format!("://{BUCKET}/"), &own);
        let bucket = Self { scenario, proxy };
        bucket.request("PUT", "", "", headers);
        bucket
    }

    fn versioned() -> Self {
        let bucket = Self::new(&[]);
        bucket.set_versioning("Enabled");
        bucket
    }

    fn locked() -> Self {
        let bucket = Self::new(&[("x-amz-bucket-object-lock-enabled", "true")]);
        let rule = "<Rule><DefaultRetention><Mode>GOVERNANCE</Mode><Days>1</Days></DefaultRetention></Rule>";
        let lock = format!(
            "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled>{rule}</ObjectLockConfiguration>"
        );
        bucket.request("PUT", "?object-lock=", &lock, &[]);
        bucket
    }

    fn set_versioning(&self, status: &str) {
        let setting = format!("<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>");
        self.request("PUT", "?versioning=", &setting, &[]);
    }

    #[track_caller]
    fn request(&self, method: &str, target: &str, body: &str, headers: &[(&str, &str)]) -> Vec<u8> {
        let url = format!("http://127.0.0.1:{}/{}{target}", Service::Minio.port(), self.scenario.database.name());
        let start = ureq::http::Request::builder().method(method).uri(url);
        let md5 = BASE64_STANDARD.encode(Md5::digest(body));
        let start = if body.is_empty() { start } else { start.header("content-md5", md5) };
        let request = headers.iter().fold(start, |request, (name, value)| request.header(*name, *value));
        let mut request = request.body(HttpRequestBody::from(body.to_owned())).unwrap();
        let credential = AwsCredential { key_id: STORE_USER.into(), secret_key: STORE_SECRET.into(), token: None };
        AwsAuthorizer::new(&credential, "s3", "us-east-1").try_authorize(&mut request, None).unwrap();
        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
        let reply = match method {
            "PUT" => agent.run(request.map(|_| body.as_bytes().to_vec())),
            _ => agent.run(request.map(|_| ())),
        };
        reply.unwrap().body_mut().read_to_vec().unwrap()
    }

    /// The path and query of each version of a file whose name ends so, and whether it is the current one.
    fn versions(&self, suffix: &str) -> Vec<(String, bool)> {
        let listing = String::from_utf8(self.request("GET", "?versions=", "", &[])).unwrap();
        let each = listing.split("<Version>").skip(1).filter_map(|entry| {
            let value = |name: &str| entry.split_once(&format!("<{name}>")).unwrap().1.split('<').next().unwrap();
            let key = value("Key").replace("&amp;", "&");
            let path = url::form_urlencoded::byte_serialize(key.as_bytes()).collect::<String>().replace("%2F", "/");
            let target = format!("/{}?versionId={}", path.replace('+', "%20"), value("VersionId"));
            key.ends_with(suffix).then(|| (target, value("IsLatest") == "true"))
        });
        each.collect()
    }

    /// The `_id`s in every version of every data file.
    fn readable(&self) -> Vec<i32> {
        let files = self.versions(".zst").into_iter().map(|(target, _)| self.request("GET", &target, "", &[]));
        let documents = files.flat_map(|file| split_documents(&zstd::decode_all(&file[..]).unwrap()));
        let mut ids: Vec<i32> = documents.map(|document| document.get_i32("_id").unwrap()).collect();
        ids.sort_unstable();
        ids
    }

    /// Deletes the current file whose name ends so, as a mistaken command would.
    fn lose(&self, suffix: &str) {
        let (target, _) = self.versions(suffix).into_iter().find(|(_, is_current)| *is_current).unwrap();
        self.request("DELETE", target.split('?').next().unwrap(), "", &[]);
    }

    fn deny(&self, parameter: &'static str) {
        let denial = || Fault::Answer(error_reply(403, "AccessDenied"));
        self.proxy.set(move |request| request.target.contains(parameter).then(denial));
    }
}

/// Documents 0 and 1 are past `archive_retain`, and 2 to 4 are not.
fn fill(scenario: &Scenario) {
    scenario.seed(NAME, [aged_documents(0..2, 500), aged_documents(2..5, 40)].concat());
    scenario.manage(NAME, "delete = true");
    scenario.run_once().expect_success();
    scenario.manage(NAME, "delete = true\narchive_retain = '365d'");
}

fn erase(scenario: &Scenario, id: i32) -> Output {
    scenario.run_on(NAME, &["archive", "erase", "--where", &format!(r#"{{"_id": {id}}}"#), "--yes"])
}

fn is_finished(scenario: &Scenario) -> bool {
    let report = scenario.report(&["archive", "evidence"]).json();
    report["removals"].as_array().unwrap().iter().all(|removal| removal["finished"] == true)
}

#[test]
fn erase_and_prune_leave_no_old_version() {
    let bucket = Bucket::versioned();
    fill(&bucket.scenario);
    erase(&bucket.scenario, 2).expect_success();
    assert_eq!(bucket.readable(), [0, 1, 3, 4]);
    for (target, _) in bucket.versions("").into_iter().filter(|(target, _)| target.contains("_removals")) {
        assert!(!String::from_utf8(bucket.request("GET", &target, "", &[])).unwrap().contains("filter_digest"));
    }
    bucket.scenario.run(&["archive", "prune", "--yes"]).expect_success();
    assert_eq!(bucket.readable(), [3, 4]);
    bucket.scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn nor_does_the_daemon_when_it_prunes() {
    let bucket = Bucket::versioned();
    fill(&bucket.scenario);
    bucket.scenario.approve();
    bucket.scenario.run_once().expect_success();
    assert_eq!(bucket.readable(), [2, 3, 4]);
}

#[test]
fn what_could_not_be_deleted_is_named_and_goes_with_a_later_erase() {
    let (bucket, prune) = (Bucket::versioned(), ["archive", "prune", "--yes"]);
    let scenario = &bucket.scenario;
    fill(scenario);
    bucket.deny("versionId=");
    scenario.run(&prune).expect_code(3).expect_stdout("s3:DeleteObjectVersion");
    erase(scenario, 2).expect_code(3).expect_stdout("2 old versions").expect_stdout("AccessDenied");
    assert!(!is_finished(scenario));
    bucket.proxy.heal();

    scenario.hold("case", NAME, r#"{"_id": 4}"#).expect_success();
    erase(scenario, 2).expect_code(3).expect_stdout("a hold may cover them");
    assert_eq!(bucket.readable(), [0, 1, 3, 4]);
    scenario.release_hold("case").expect_success();
    erase(scenario, 2).expect_success();
    assert_eq!(bucket.readable(), [3, 4]);
    assert!(is_finished(scenario));
}

#[test]
fn an_abandoned_upload_goes_too() {
    let bucket = Bucket::versioned();
    bucket.scenario.seed(NAME, aged_documents(9..10, 40));
    bucket.scenario.manage(NAME, "delete = true");
    bucket.proxy.set(|request| request.writes(".json").then(|| Fault::Answer(error_reply(403, "Quota"))));
    bucket.scenario.run_once().expect_code(3);
    bucket.proxy.heal();
    bucket.scenario.run_once().expect_success();
    assert_eq!(bucket.readable(), [9, 9]);
    erase(&bucket.scenario, 9).expect_success();
    assert_eq!(bucket.readable(), [0; 0]);
}

#[test]
fn a_lost_batch_that_only_the_index_remembers_and_a_lost_receipt_keep_their_old_versions() {
    let bucket = Bucket::versioned();
    fill(&bucket.scenario);
    erase(&bucket.scenario, 2).expect_success();
    let receipts =
        || bucket.versions("").into_iter().filter(|(target, _)| target.contains("_removals")).map(|(target, _)| target);
    let receipt = receipts().next().unwrap();
    bucket.request("DELETE", receipt.split('?').next().unwrap(), "", &[]);
    bucket.lose(".zst");
    bucket.request("DELETE", &bucket.versions(".json")[0].0, "", &[]);

    erase(&bucket.scenario, 3).expect_code(3).expect_stdout("may be the only copy");
    assert_eq!(bucket.readable(), [0, 1, 4]);
    assert!(receipts().any(|target| target == receipt));
}

#[test]
fn the_only_copy_of_a_lost_batch_is_named_and_stays() {
    let bucket = Bucket::versioned();
    fill(&bucket.scenario);
    for suffix in [".zst", ".json"] {
        bucket.lose(suffix);
        erase(&bucket.scenario, 0).expect_code(3).expect_stdout("may be the only copy");
        assert_eq!(bucket.readable(), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn without_the_right_to_list_versions_only_a_bucket_that_never_had_them_is_clean() {
    let bucket = Bucket::new(&[]);
    fill(&bucket.scenario);
    bucket.deny("versions=");
    erase(&bucket.scenario, 0).expect_success();
    for (id, status) in [(2, "Enabled"), (3, "Suspended")] {
        bucket.set_versioning(status);
        erase(&bucket.scenario, id).expect_code(3).expect_stdout("s3:ListBucketVersions");
    }
    bucket.proxy.heal();
    erase(&bucket.scenario, 3).expect_success();
    assert_eq!(bucket.readable(), [1, 4]);
}

#[test]
fn under_object_lock_everything_is_written_and_locked_copies_are_named() {
    let bucket = Bucket::locked();
    // MinIO does not enforce this.
    bucket.proxy.set(|request| {
        let is_unsummed = request.writes("") && request.header("x-amz-checksum-sha256").is_none();
        is_unsummed.then(|| Fault::Answer(error_reply(400, "InvalidRequest")))
    });
    let scenario = &bucket.scenario;
    fill(scenario);
    assert_eq!((scenario.count(NAME), scenario.find_archived(NAME, &[]).len()), (0, 5));
    erase(scenario, 9).expect_success();
    erase(scenario, 2).expect_code(3).expect_stdout("lift the lock");
    scenario.run(&["archive", "verify"]).expect_success();
    assert!(!is_finished(scenario));
    for (target, _) in bucket.versions(".zst").into_iter().filter(|(_, is_current)| !is_current) {
        bucket.request("DELETE", &target, "", &[("x-amz-bypass-governance-retention", "true")]);
    }
    erase(scenario, 2).expect_success();
    assert!(is_finished(scenario));
}

#[test]
fn a_store_that_refuses_checksums_is_written_to_without() {
    let bucket = Bucket::new(&[]);
    let is_summed = |request: &Request| request.header("x-amz-checksum-sha256").is_some();
    bucket.proxy.set(move |request| is_summed(request).then(|| Fault::Answer(error_reply(400, "InvalidArgument"))));
    fill(&bucket.scenario);
    assert_eq!(bucket.readable(), [0, 1, 2, 3, 4]);
    assert_eq!(bucket.proxy.requests().into_iter().filter(is_summed).count(), 1);
}

/// Neither emulator has versions. The proxy lists an old one of the erased file, which a delete only soft-deletes.
#[test]
fn azure_and_google_delete_an_old_version_and_name_a_soft_deleted_one() {
    for service in [Service::Azurite, Service::GcsMock] {
        let (mut scenario, proxy) = (Scenario::new(), Proxy::before(service.port()));
        scenario.use_store(service, proxy.port, &service.credentials());
        fill(&scenario);
        let path = scenario.stored(Some(service)).paths().into_iter().find(|path| path.ends_with(".zst")).unwrap();
        let (key, is_deleted) = (format!("{}/{path}", scenario.database.name()), Arc::new(AtomicBool::new(false)));
        proxy.set(move |request| {
            let (has, is_soft) = (|text: &str| request.target.contains(text), is_deleted.load(Ordering::Relaxed));
            let body = if request.method == "DELETE" && (has("?versionid=7") || has("?generation=7")) {
                is_deleted.store(request.path().ends_with(&key), Ordering::Relaxed);
                String::new()
            } else if has("include=") {
                let blob = format!(
                    "<Name>{}</Name><VersionId>7</VersionId><Deleted>{is_soft}</Deleted>",
                    key.replace('&', "&amp;")
                );
                format!("<EnumerationResults><Blobs><Blob>{blob}</Blob></Blobs></EnumerationResults>")
            } else if has("/storage/v1/") {
                let field = if is_soft { "softDeleteTime" } else { "timeDeleted" };
                let item = json!({ "name": key, "generation": "7", field: "2026-01-01T00:00:00Z" });
                json!({ "items": Vec::from_iter((is_soft == has("softDeleted=true")).then_some(item)) }).to_string()
            } else {
                return None;
            };
            Some(Fault::Answer(reply(200, body)))
        });
        erase(&scenario, 0).expect_code(3).expect_stdout("are soft-deleted").expect_nowhere(STORE_SECRET);
        proxy.heal();
        erase(&scenario, 0).expect_success();
        assert!(is_finished(&scenario));
    }
}
