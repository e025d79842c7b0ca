//! URIs that must work.

use super::*;

fn audits_archives_and_deletes(scenario: &mut Scenario, uri: &str) {
    let documents = scenario.seed("events", aged_documents(0..20, 40));
    connect_by(scenario, uri);
    scenario.run(&["check"]).expect_success().expect_nowhere("hunter2");
    let audit = scenario.report(&["audit"]).expect_nowhere("hunter2");
    assert!(audit.stdout.contains(&scenario.namespace("events")) && audit.status.code() < Some(2), "{audit}");
    scenario.run_once().expect_success().expect_nowhere("hunter2");
    assert_eq!((scenario.count("events"), scenario.deleted_by_receipts("events")), (0, 20));
    assert_same_documents(&scenario.archive().documents(), &documents);
}

#[test]
fn scram_sha_1_is_negotiated() {
    audits_archives_and_deletes(&mut Scenario::on(secured()), &uri(&login("sha1"), ""));
}

#[test]
fn scram_sha_256_works() {
    audits_archives_and_deletes(&mut Scenario::on(secured()), &uri(&login("sha256"), "authMechanism=SCRAM-SHA-256"));
}

#[test]
fn x509_works() {
    audits_archives_and_deletes(&mut Scenario::on(secured()), &uri("", &x509("client.pem")));
}

#[test]
fn uris_of_other_tools_connect() {
    let mut scenario = Scenario::on(secured());
    let with = |options| uri(&login("sha1"), options);
    for pasted in [
        with("ssl=true&replicaSet=test&authSource=admin&retryWrites=true&w=majority&appName=Cluster0"),
        with("authMechanism=DEFAULT&readPreference=primary&appname=MongoDB%20Compass&directConnection=true"),
        with("directConnection=true&serverSelectionTimeoutMS=20000&appName=mongosh+2.3.0"),
        with("uuidRepresentation=standard&amp;waitQueueTimeoutMS=1&amp;sslInvalidHostNameAllowed=false"),
        with("socketTimeoutMS=1;maxLifeTimeMS=1;SSL=True;AUTHMECHANISM=scram-sha-1"),
        with("timeoutMS=1&maxPoolSize=0&connectTimeoutMS=0&compressors=zstd,zlib&zlibCompressionLevel=6"),
        format!(" \"{}\"\n", with("tls=true&serverSelectionTimeoutMS=0")),
        uri("CN=keeper,O=clients@", &x509("client.pem")),
    ] {
        connect_by(&mut scenario, &pasted);
        scenario.run(&["hold", "list"]).expect_success();
    }
}

#[test]
fn check_takes_an_srv_uri_offline_and_warns_of_what_it_ignores() {
    let mut scenario = Scenario::new();
    connect_by(&mut scenario, "mongodb+srv://u:hunter2@cluster0.example.invalid/?w=1&tlsInsecure=true");
    let output = scenario.run(&["check"]).expect_success().expect_nowhere("hunter2");
    output.expect_stdout("have no effect: w\n").expect_stdout("turns off the check of the server's certificate");
}

#[test]
fn weak_options_weaken_no_read_and_no_write() {
    let mut scenario = Scenario::on(secured());
    let databases = [scenario.database.clone(), scenario.control.clone()];
    for database in &databases {
        database.create_collection("system.profile").capped(true).size(16 << 20).run().unwrap();
        database.run_command(doc! { "profile": 2 }).run().unwrap();
    }
    let weak = "w=0&journal=false&readPreference=secondary&readConcernLevel=available&retryWrites=false&maxPoolSize=1";
    audits_archives_and_deletes(&mut scenario, &uri(&login("sha1"), weak));

    let (mut majority_reads, mut majority_writes) = (0, 0);
    for database in &databases {
        for entry in
            database.collection::<Document>("system.profile").find(doc! { "appName": "retentiond" }).run().unwrap()
        {
            let command = &Bson::from(entry.unwrap()).into_relaxed_extjson()["command"];
            let (level, concern) = (&command["readConcern"]["level"], &command["writeConcern"]);
            assert!(level != "available" && command["$readPreference"]["mode"] != "secondary", "{command}");
            assert!(concern.is_null() || concern["w"] == "majority" && concern["j"] != false, "{command}");
            majority_reads += usize::from(level == "majority");
            majority_writes += usize::from(concern["w"] == "majority");
        }
    }
    assert!(majority_reads > 0 && majority_writes > 0);
}

#[test]
fn an_encrypted_key_works_with_its_password_alone() {
    let with = |password| uri("", &format!("{}&tlsCertificateKeyFilePassword={password}", x509("encrypted.pem")));
    let mut scenario = Scenario::on(secured());
    audits_archives_and_deletes(&mut scenario, &with("hunter2"));
    connect_by(&mut scenario, &with("hunter3"));
    scenario.run(&["status"]).expect_code(2).expect_stderr("does not open the key").expect_nowhere("hunter3");
}

#[test]
fn zstd_compresses_the_traffic() {
    let server = ServerBuilder::standalone().start();
    let mut scenario = Scenario::on(&server);
    let compressed = |scenario: &Scenario| {
        let status = Bson::from(scenario.execute(doc! { "serverStatus": 1 })).into_relaxed_extjson();
        status["network"]["compression"]["zstd"]["compressor"]["bytesIn"].as_u64().unwrap()
    };
    assert_eq!(compressed(&scenario), 0);
    audits_archives_and_deletes(&mut scenario, &format!("{}?compressors=zstd", server.uri()));
    assert!(compressed(&scenario) > 0);
}

/// Only Atlas has this mechanism.
#[test]
fn an_aws_login_reaches_the_server_and_its_refusal_shows_no_key() {
    let mut scenario = Scenario::on(secured());
    connect_by(&mut scenario, &uri("AKIAEXAMPLE:hunter2@", "authMechanism=MONGODB-AWS"));
    scenario.run(&["check"]).expect_success();
    scenario.run(&["status"]).expect_code(3).expect_stderr("login").expect_nowhere("hunter2");
}
