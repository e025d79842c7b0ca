//! Each way to fail gives one line, with the cause and the mend and without a secret.

use std::thread;

use super::*;

/// The driver keeps trying for this long, which must be enough for a handshake on a busy machine.
const BRIEFLY: &str = "serverSelectionTimeoutMS=3000";

#[track_caller]
fn assert_one_clear_line(text: &str, words: &[&str]) {
    assert!(text.lines().count() == 1 && text.len() < 450, "{text}");
    assert!(words.iter().all(|word| text.contains(word)), "expected {words:?} in {text}");
    assert!(["hunter2", "Topology", "labels"].iter().all(|word| !text.contains(word)), "{text}");
}

/// Each case waits out the driver's patience, so they run side by side.
fn each_fails_to_connect(cases: &[(String, &[&str])]) {
    thread::scope(|scope| {
        for (uri, words) in cases {
            scope.spawn(move || {
                let mut scenario = Scenario::new();
                connect_by(&mut scenario, &format!("{uri}&{BRIEFLY}"));
                let (daemon, commands) = (scenario.start_daemon(), [&["audit"][..], &["run", "--once"]]);
                for mut process in commands.map(|command| scenario.spawn(command)) {
                    let output = process.wait().expect_code(3).expect_nowhere("hunter2");
                    assert_one_clear_line(&output.stderr, words);
                }
                daemon.wait_for_log(words[0]);
                let log = daemon.log();
                assert_one_clear_line(log.lines().find(|line| line.contains(words[0])).unwrap(), words);
                wait_until("/readyz gives the cause", || daemon.get("/readyz").body.contains(words[0]));
                let readiness = daemon.get("/readyz");
                assert_eq!(readiness.status, 503);
                assert_one_clear_line(&readiness.body, words);
                assert!(!log.contains("hunter2"));
            });
        }
    });
}

#[test]
fn a_refused_login_says_so() {
    each_fails_to_connect(&[
        (uri("sha256:hunter2-wrong@", ""), &["refused the login", "password"]),
        (uri(&login("sha1"), "authSource=shop"), &["refused the login", "authSource"]),
        (uri("", &x509("server.pem")), &["refused the x.509 login", "$external"]),
    ]);
}

#[test]
fn a_bad_certificate_says_so() {
    let trusting = uri(&login("sha1"), "");
    each_fails_to_connect(&[
        (format!("mongodb://{}{}/?tls=true", login("sha1"), secured().address()), &["trusted CA", "tlsCAFile"]),
        (trusting.replace("ca.crt", "other-ca.crt"), &["trusted CA", "tlsCAFile"]),
        (trusting.replace("127.0.0.1", UNCERTIFIED_HOST), &["not for the name", UNCERTIFIED_HOST, "127.0.0.1"]),
        (uri("", &x509("stranger.pem")), &["client certificate", "tlsCertificateKeyFile"]),
    ]);
}

#[test]
fn tls_on_one_side_only_says_so() {
    each_fails_to_connect(&[
        (format!("mongodb://u:hunter2@{}/?tls=true", replica_set().address()), &["TLS", "tls"]),
        (format!("mongodb://u:hunter2@{}/?tls=false", secured().address()), &["closed the connection", "tls=true"]),
    ]);
}

#[test]
fn a_wrong_address_or_set_says_so() {
    let closed = format!("127.0.0.1:{}", free_port());
    each_fails_to_connect(&[
        (format!("mongodb://u:hunter2@{closed}/?tls=true"), &["connection refused", &closed, "port"]),
        (uri(&login("sha1"), "replicaSet=other"), &["\"other\"", "replicaSet"]),
        (uri(&login("sha1"), "replicaSet=other&directConnection=true"), &["\"other\"", "\"test\"", "replicaSet"]),
    ]);
}

#[test]
fn a_missing_login_says_so() {
    let mut scenario = Scenario::on(secured());
    connect_by(&mut scenario, &uri("", ""));
    let output = scenario.run(&["hold", "list"]).expect_code(3);
    assert_one_clear_line(&output.stderr, &["requires a login", "user and password"]);
}

#[test]
fn a_bad_file_or_uri_stops_check_the_commands_and_the_daemon() {
    let mut scenario = Scenario::on(secured());
    let ca = |file| uri(&login("sha1"), "").replace("ca.crt", file);
    let cases: [(String, &[&str]); 10] = [
        (ca("absent.crt"), &["cannot read tlsCAFile", "absent.crt"]),
        // A folder is unreadable even for root.
        (ca(""), &["cannot read tlsCAFile"]),
        (ca("ca.key"), &["tlsCAFile", "no certificate"]),
        (uri("", &x509("absent.pem")), &["cannot read tlsCertificateKeyFile", "absent.pem"]),
        (uri("", &x509("client.crt")), &["no private key"]),
        (uri("", &x509("encrypted.pem")), &["encrypted key", "add tlsCertificateKeyFilePassword"]),
        (uri("", &(x509("client.pem") + "&tlsCertificateKeyFilePassword=hunter2")), &["no encrypted key"]),
        (uri("", "authMechanism=MONGODB-AWS"), &["needs an access key"]),
        (uri(&format!("sha1:{PASSWORD}@"), ""), &["percent-encoded"]),
        (uri("sha1:<db_password>@", ""), &["placeholder"]),
    ];
    for (uri, words) in cases {
        connect_by(&mut scenario, &uri);
        for command in ["audit", "run"] {
            assert_one_clear_line(&scenario.run(&[command]).expect_code(2).stderr, words);
        }
        let check = scenario.run(&["check"]).expect_code(2);
        assert_one_clear_line(&check.stderr, &[words, &["retentiond.toml:2"]].concat());
    }
    connect_by(&mut scenario, &uri("", &x509("mismatched.pem")));
    assert_one_clear_line(&scenario.run(&["audit"]).expect_code(2).stderr, &["tlsCertificateKeyFile", "belong"]);
}
