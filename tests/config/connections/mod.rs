//! Logins, TLS and pasted URIs, against one server that requires TLS and a login.

mod atlas;
mod failures;
mod imitations;
mod lag;
mod shards;
mod working;

use std::sync::LazyLock;

use crate::support::*;

const PASSWORD: &str = "hunter2 @:/?#[]%&=+$é";
const ENCODED_PASSWORD: &str = "hunter2%20%40%3A%2F%3F%23%5B%5D%25%26%3D%2B%24%C3%A9";

fn secured() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        let server = ServerBuilder::replica_set().auth().tls().start();
        for (user, mechanism) in [("sha1", "SCRAM-SHA-1"), ("sha256", "SCRAM-SHA-256")] {
            server.admin(doc! { "createUser": user, "pwd": PASSWORD, "roles": ["root"], "mechanisms": [mechanism] });
        }
        let user = doc! { "createUser": CLIENT_SUBJECT, "roles": [{ "role": "root", "db": "admin" }] };
        server.client().database("$external").run_command(user).run().unwrap();
        server
    });
    &SERVER
}

/// Trusts the private CA. `login` is empty, or ends in `@`.
fn uri(login: &str, options: &str) -> String {
    format!("mongodb://{login}{}/?tlsCAFile={}&{options}", secured().address(), certificate("ca.crt"))
}

fn login(user: &str) -> String {
    format!("{user}:{ENCODED_PASSWORD}@")
}

fn x509(file: &str) -> String {
    format!("authMechanism=MONGODB-X509&authSource=$external&tlsCertificateKeyFile={}", certificate(file))
}

/// Writes a deleting policy for `events` that connects by `uri`.
fn connect_by(scenario: &mut Scenario, uri: &str) {
    scenario.mongodb_settings = format!("uri = {uri:?}");
    scenario.manage("events", "delete = true");
}
