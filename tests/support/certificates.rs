//! A private CA and its certificates, made once for each test run.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::{Process, temp_folder, tools};

/// The subject of `client.pem`. Its organisation differs from the server's, or it would count as a cluster member.
pub const CLIENT_SUBJECT: &str = "CN=keeper,O=clients";

/// The path of a file. `ca.crt` signed `server` (for loopback) and `client`; `other-ca.crt` signed `stranger`.
/// Each of those has a `.crt`, a `.key` and a `.pem` with both. `encrypted.pem` is the client's, under a password.
pub fn certificate(name: &str) -> String {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(generate);
    FOLDER.path().join(name).to_str().unwrap().to_owned()
}

/// For `mongod` and `mongos`.
pub fn tls_arguments() -> [String; 4] {
    [
        "--tlsMode=requireTLS".into(),
        format!("--tlsCertificateKeyFile={}", certificate("server.pem")),
        format!("--tlsCAFile={}", certificate("ca.crt")),
        "--tlsAllowConnectionsWithoutCertificates".into(),
    ]
}

fn generate() -> TempDir {
    let folder = temp_folder();
    let openssl = |arguments: &str| {
        let mut command = Command::new(tools::server_program("openssl"));
        Process::run(command.current_dir(&folder).args(arguments.split_whitespace())).expect_success();
    };
    let join = |into: &str, parts: [&str; 2]| {
        let text = parts.map(|part| fs::read_to_string(folder.path().join(part)).unwrap()).concat();
        fs::write(folder.path().join(into), text).unwrap();
    };
    let extensions = "[req]\ndistinguished_name = names\n[names]\n[ca]\nbasicConstraints = critical,CA:true\n\
                      [leaf]\nbasicConstraints = CA:false\nsubjectAltName = IP:127.0.0.1,DNS:localhost\n";
    fs::write(folder.path().join("config"), extensions).unwrap();
    let request = |name: &str, rest: &str| {
        openssl(&format!(
            "req -config config -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key {rest}"
        ));
    };
    for name in ["ca", "other-ca"] {
        request(name, &format!("-x509 -days 365 -extensions ca -subj /CN={name} -out {name}.crt"));
    }
    for (name, ca, subject) in [
        ("server", "ca", "/O=servers/CN=server"),
        ("client", "ca", "/O=clients/CN=keeper"),
        ("stranger", "other-ca", "/O=clients/CN=keeper"),
    ] {
        request(name, &format!("-subj {subject} -out request"));
        openssl(&format!(
            "x509 -req -in request -CA {ca}.crt -CAkey {ca}.key -CAcreateserial -days 365 \
             -extfile config -extensions leaf -out {name}.crt"
        ));
        join(&format!("{name}.pem"), [&format!("{name}.crt"), &format!("{name}.key")]);
    }
    openssl("pkey -in client.key -aes256 -passout pass:hunter2 -out encrypted.key");
    join("encrypted.pem", ["client.crt", "encrypted.key"]);
    join("mismatched.pem", ["client.crt", "stranger.key"]);
    folder
}
