//! What must hold in every kind of store.

use crate::support::*;

macro_rules! in_each_store {
    ($($module:ident: $service:expr),+) => {$(
        mod $module {
            use super::*;

            #[test]
            fn documents_go_in_and_come_back() {
                round_trip($service);
            }

            #[test]
            fn a_damaged_copy_is_reported_and_exported_again() {
                damage($service);
            }

            #[test]
            fn abandoned_uploads_go_only_when_old() {
                abandoned_uploads($service);
            }

            #[test]
            fn a_missing_root_is_no_empty_archive() {
                missing_root($service);
            }
        }
    )+};
}

in_each_store!(folder: None, minio: Some(Service::Minio), azurite: Some(Service::Azurite), gcs_mock: Some(Service::GcsMock));

fn scenario_in(service: Option<Service>) -> Scenario {
    let mut scenario = Scenario::new();
    if let Some(service) = service {
        scenario.use_store(service, service.port(), &service.credentials());
    }
    scenario
}

fn first_data_file(stored: &Stored) -> String {
    stored.paths().into_iter().find(|path| path.ends_with(".bson.zst")).unwrap()
}

fn round_trip(service: Option<Service>) {
    // A name that is escaped on its way into a path, and again on its way into a request.
    let (scenario, name) = (scenario_in(service), "év/ents %2F+&");
    let seeded = scenario.seed(name, [aged_documents(0..200, 40), aged_documents(200..210, 80)].concat());
    scenario.manage(name, "delete = true\nbatch_size = '8KiB'");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count(name), 0);
    let stored = scenario.stored(service);
    assert_same_documents(&stored.download().documents(), &seeded);
    assert!(stored.paths().iter().all(|path| !path.contains("_pending")));

    assert_same_documents(&scenario.find_archived(name, &[]), &seeded);
    assert_eq!(scenario.report(&["archive", "verify"]).expect_success().json()["documents"], 210);
    let (from, into) = (scenario.namespace(name), scenario.namespace("back"));
    scenario.run(&["archive", "restore", "--collection", &from, "--into", &into]).expect_success();
    assert_same_documents(&scenario.documents("back"), &seeded);
}

fn damage(service: Option<Service>) {
    let scenario = scenario_in(service);
    let seeded = scenario.seed("events", aged_documents(0..20, 40));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let stored = scenario.stored(service);
    let path = first_data_file(&stored);
    stored.put(&path, stored.get(&path).into_iter().rev().collect());
    scenario.run(&["archive", "verify"]).expect_code(1);

    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &seeded);
}

fn abandoned_uploads(service: Option<Service>) {
    let scenario = scenario_in(service);
    let seeded = scenario.seed("events", aged_documents(0..20, 40));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let stored = scenario.stored(service);
    let published = first_data_file(&stored);
    let (folder, file) = published.rsplit_once('/').unwrap();
    let abandon = |hours: i64| {
        let after_epoch = file.strip_suffix(".bson.zst").unwrap().split_once('-').unwrap().1;
        let stem = format!("{}-{after_epoch}", seconds_ago(hours * 3600).timestamp_millis());
        stored.put(&format!("{folder}/{stem}.bson.zst"), stored.get(&published));
        stored.put(&format!("{}/events/_pending/{stem}", scenario.database.name()), Vec::new());
    };
    abandon(23);
    let expected = stored.paths();
    abandon(25);

    scenario.run_once().expect_success();
    assert_eq!(stored.paths(), expected);
    scenario.run(&["archive", "verify"]).expect_success();
    assert_same_documents(&scenario.find_archived("events", &[]), &seeded);
}

fn missing_root(service: Option<Service>) {
    let mut scenario = scenario_in(service);
    scenario.archive_settings = scenario.archive_settings.replace(&format!("://{BUCKET}/"), "://absent/");
    scenario.take_store_down();
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.manage("events", "delete = true");
    let find = ["archive", "find", "--collection", &scenario.namespace("events")];
    for command in [&["run", "--once"][..], &["archive", "list"], &["archive", "verify"], &find] {
        scenario.run(command).expect_code(3).expect_stderr("does not exist");
    }
    assert_eq!(scenario.count("events"), 5);
}
