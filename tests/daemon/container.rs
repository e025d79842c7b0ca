//! The Kubernetes manifest's policy file and probes, and `watch`.

use std::{fs, os::unix::fs::symlink, path::Path};

use itertools::Itertools;

use crate::support::*;

const TOKEN: &str = "correct-horse-battery-staple";

/// As the kubelet does it: a new folder, and one link that is swapped.
fn project(mount: &Path, version: &str, files: &[(&str, &str)]) {
    fs::create_dir_all(mount.join(version).join("secrets")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(mount.join(version).join(name), text).unwrap());
    symlink(version, mount.join("..data_tmp")).unwrap();
    fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    for name in ["retentiond.toml", "secrets"].into_iter().filter(|name| !mount.join(name).exists()) {
        symlink(format!("..data/{name}"), mount.join(name)).unwrap();
    }
}

#[test]
fn the_manifests_policy_runs_and_follows_its_config_map_and_secret() {
    let (scenario, manifest) = (Scenario::new(), fs::read_to_string(project_file("config/kubernetes.yml")).unwrap());
    let block = manifest.split_once("retentiond.toml: |\n").unwrap().1.split_once("---").unwrap().0;
    let text = block.lines().map(str::trim).join("\n").replace("0.0.0.0:9478", &format!("127.0.0.1:{}", scenario.port));
    let store = format!("endpoint = 'http://127.0.0.1:{}'\nallow_http = 'true'\nregion", Service::Minio.port());
    let text = text.replace("region", &store).replace("shop.events", &scenario.namespace("events"));
    let text = text.replace("company-archive/mongodb", &format!("{BUCKET}/{}", scenario.database.name()));
    let text = text.replace("watch", &format!("control_database = '{}'\nwatch", scenario.control.name()));
    let keys: toml::Table = Service::Minio.credentials().parse().unwrap();
    let (mount, uri) = (scenario.folder().join("mount"), replica_set().uri());
    let publish = |version: &str, policy: &str, token: &str| {
        let [id, secret] = ["access_key_id", "secret_access_key"].map(|key| keys[key].as_str().unwrap());
        let secrets = [("secrets/mongodb-uri", &*uri), ("secrets/s3-key-id", id), ("secrets/s3-secret", secret)];
        project(&mount, version, &[&[("retentiond.toml", policy), ("secrets/token", token)], &secrets[..]].concat());
    };
    scenario.create_index("events", doc! { "createdAt": 1 }, doc! {});
    scenario.insert("events", [doc! { "createdAt": days_ago(100) }]);
    publish("..1", &text, TOKEN);
    let config = mount.join("retentiond.toml");
    let daemon = Daemon::start(&mut retentiond(&["run", "--config", config.to_str().unwrap()]), scenario.port);
    for probe in manifest.split("httpGet: {path: ").skip(1).map(|rest| rest.split_once(',').unwrap().0) {
        wait_until("the probe succeeds", || daemon.get(probe).status == 200);
    }
    daemon.wait_for_metric("retentiond_archived_documents_total", &scenario.labels("events"), 1.0);

    const RELOADED: &str = "retentiond_config_last_reload_successful";
    publish("..2", &text.replace("90d", "ninety"), TOKEN);
    daemon.wait_for_metric(RELOADED, &[], 0.0);
    let page = daemon.get("/").body;
    assert!(page.contains("The last reload failed") && page.contains("retentiond.toml:"), "{page}");
    publish("..3", &text, TOKEN);
    daemon.wait_for_metric(RELOADED, &[], 1.0);
    publish("..4", &text.replace("delete = false", "delete = true"), TOKEN);
    wait_until("the edit is in force", || scenario.count("events") == 0);
    publish("..5", &text.replace("delete = false", "delete = true"), &TOKEN.repeat(2));
    wait_until("the new secret is read", || daemon.log().matches("\"reloaded\"").count() == 3);
    assert_eq!(daemon.log().matches("was not reloaded").count(), 1);
}

#[test]
fn without_watch_status_says_that_the_daemon_has_other_policies() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..1, 1));
    scenario.manage("events", "");
    let mut daemon = scenario.start_daemon();
    let differs = || scenario.report(&["status"]).json()["daemons"][0]["policy_differs"].as_bool();
    wait_until("it is on record", || differs() == Some(false));
    scenario.manage("events", "# only a comment");
    assert_eq!(differs(), Some(false));
    scenario.manage("events", "delete = 'perhaps'");
    scenario.run(&["status"]).expect_code(2).expect_stderr("keeps the last policy file");
    scenario.manage("events", "delete = true");
    scenario.run(&["status"]).expect_stdout("has other policies than this file");
    daemon.signal(Signal::SIGHUP);
    wait_until("it has the new ones", || differs() == Some(false));
    daemon.terminate().expect_success();
    assert_eq!(differs(), None);
}
