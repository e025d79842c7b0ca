//! The connections that go past `mongos` to a shard.

use std::{process::Command, thread};

use mongodb::sync::Client;

use super::*;

struct Router(String);

impl Deployment for Router {
    fn uri(&self) -> String {
        self.0.clone()
    }

    fn client(&self) -> Client {
        Client::with_uri_str(&self.0).unwrap()
    }
}

/// One shard behind `mongos`, with TLS and logins.
struct Secured {
    router: Router,
    port: u16,
    shard: Server,
    config: Server,
    _mongos: Process,
}

fn secured_cluster() -> Secured {
    let [config, shard] = thread::scope(|scope| {
        [("config", "--configsvr"), ("a", "--shardsvr")]
            .map(|(name, role)| ServerBuilder::standalone().member_of(name).auth().tls().argument(role))
            .map(|builder| scope.spawn(|| builder.start()))
            .map(|starting| starting.join().unwrap())
    });
    let port = free_port();
    let mongos = Process::spawn(
        Command::new(server_program("mongos"))
            .args(["--bind_ip=127.0.0.1", "--nounixsocket", "--quiet", &format!("--port={port}")])
            .args([
                format!("--configdb=config/{}", config.address()),
                format!("--keyFile={}", config.key_file().display()),
            ])
            .arg("--setParameter=diagnosticDataCollectionEnabled=false")
            .args(tls_arguments()),
    );
    let router = Router(config.uri().replace(&config.address(), &format!("127.0.0.1:{port}")));
    let admin = router.client().database("admin");
    wait_until("mongos answers", || admin.run_command(doc! { "ping": 1 }).run().is_ok());
    admin.run_command(doc! { "addShard": format!("a/{}", shard.address()) }).run().unwrap();
    Secured { router, port, shard, config, _mongos: mongos }
}

#[test]
fn a_shard_is_reached_with_the_same_tls_and_login() {
    let Secured { router, port, shard, .. } = &secured_cluster();
    let user = doc! { "createUser": CLIENT_SUBJECT, "roles": [{ "role": "root", "db": "admin" }] };
    router.client().database("$external").run_command(user.clone()).run().unwrap();

    let mut scenario = Scenario::on(router);
    scenario.seed("events", aged_documents(0..20, 40));
    scenario.create_index("sessions", doc! { "at": 1 }, doc! { "expireAfterSeconds": 3600 });
    let by_x509 = format!("mongodb://127.0.0.1:{port}/?tlsCAFile={}&{}", certificate("ca.crt"), x509("client.pem"));
    // The shard's monitor is off, which only a login on the shard itself can see.
    let mut sees_monitor = |uri: &str| {
        connect_by(&mut scenario, uri);
        scenario.write_policies(&scenario.policy("sessions", "expiry = 'ttl'\ntime_field = 'at'\nretain = '1h'"));
        scenario.report(&["audit"]).stdout.contains("monitor-disabled")
    };
    assert!(sees_monitor(&router.uri()));
    assert!(!sees_monitor(&by_x509));
    shard.client().database("$external").run_command(user).run().unwrap();
    assert!(sees_monitor(&by_x509));

    connect_by(&mut scenario, &by_x509);
    scenario.run_once().expect_success().expect_nowhere("lag is unknown");
    assert_eq!((scenario.count("events"), scenario.archive().documents().len()), (0, 20));
}

#[test]
fn the_restore_role_sees_each_shards_ttl_and_a_lesser_role_is_told() {
    let Secured { router, port, config, .. } = &secured_cluster();
    let mut scenario = Scenario::on(router);
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.create_index("restored", doc! { "at": 1 }, doc! {});
    connect_by(&mut scenario, &router.uri());
    scenario.run_once().expect_success();
    let (events, restored) = (scenario.namespace("events"), scenario.namespace("restored"));
    let admin = router.client().database("admin");
    let role = scenario.report(&["roles", "--name", "restorer", "--for", "restore", "--into", &restored]).json();
    admin.run_command(bson::serialize_to_document(&role).unwrap()).run().unwrap();
    let lesser = bson::bson!({ "role": "readWrite", "db": scenario.database.name() });

    for (name, role, is_told) in [("full", "restorer".into(), false), ("lesser", lesser, true)] {
        admin.run_command(doc! { "createUser": name, "pwd": "password", "roles": [role] }).run().unwrap();
        let uri = config.uri_as(name, "password").replace(&config.address(), &format!("127.0.0.1:{port}"));
        connect_by(&mut scenario, &uri);
        let output =
            scenario.run(&["archive", "restore", "--collection", &events, "--into", &restored]).expect_success();
        assert_eq!(output.stdout.contains("only one shard"), is_told, "{output}");
        assert_eq!(scenario.count("restored"), 5);
    }
}

#[test]
fn the_daemons_role_serves_a_time_series_and_its_brake_through_mongos() {
    let Secured { router, port, config, .. } = &secured_cluster();
    let admin = router.client().database("admin");
    for version in ["5.0", "8.3"].into_iter().take(if mongodb_at_least(8, 3) { 2 } else { 1 }) {
        let mut scenario = Scenario::on(router);
        for (name, days) in [("old", 40), ("live", 20)] {
            let mut create = doc! { "create": name, "timeseries": { "timeField": "at", "metaField": "source" } };
            create.extend((name == "live").then(|| ("expireAfterSeconds".to_owned(), Bson::from(30 * DAY))));
            scenario.execute(create);
            if mongodb_at_least(6, 0) {
                let shard = doc! { "shardCollection": scenario.namespace(name), "key": { "source": 1 } };
                admin.run_command(shard).run().unwrap();
            }
            scenario.insert(name, aged_documents(0..10, days));
        }
        let rollup = format!("rollup = [{{ into = '{}', unit = 'day' }}]", scenario.namespace("daily"));
        let policies = scenario.managed_policy("old", &format!("delete = true\n{rollup}"))
            + &scenario.ttl_policy("live", "brake = true");
        scenario.write_policies(&policies);
        let name = scenario.database.name().to_owned();
        let role = scenario.report(&["roles", "--name", &name, "--server-version", version]).json();
        admin.run_command(bson::serialize_to_document(&role).unwrap()).run().unwrap();
        admin.run_command(doc! { "createUser": &name, "pwd": "password", "roles": [&name] }).run().unwrap();
        let uri = config.uri_as(&name, "password").replace(&config.address(), &format!("127.0.0.1:{port}"));
        scenario.mongodb_settings = format!("uri = {uri:?}");
        scenario.write_policies(&policies);

        scenario.run_once().expect_success();
        assert_eq!(scenario.count("old"), 0);
        scenario.report(&["audit"]).expect_nowhere("Unauthorized");
        scenario.hold("case", "live", "{}").expect_success();
        let listed = scenario.execute(doc! { "listCollections": 1, "filter": { "name": "live" } });
        assert!(!listed.to_string().contains("expireAfterSeconds"), "{listed}");
    }
}
