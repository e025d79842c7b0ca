//! Why no server could be used, as a cause and a mend. The driver tells this only in the text of its topology.
//!
//! The result holds no times and does not depend on the order of servers, so the daemon logs an outage once.

const CHECK_ADDRESS: &str = "check the host and the port in the URI, and any firewall or IP access list";
const WRONG_SET: &str = "set replicaSet in the URI to the `setName` that the server's `hello` gives, or remove it";

/// Words of the operating system or the TLS library, and what they mean. The first match counts.
const CAUSES: &[(&[&str], &str)] = &[
    (
        &["UnknownIssuer", "BadSignature"],
        "its certificate is not signed by a trusted CA; set tlsCAFile in the URI to that CA's certificate",
    ),
    (&["certificate expired", "certificate: Expired"], "its certificate has expired; renew it, or check the clock"),
    (&["not valid yet", "NotValidYet"], "its certificate is not valid yet; check the clock"),
    (
        &["CaUsedAsEndEntity", "UnsupportedCertVersion"],
        "its certificate is a CA's own or of version 1; give the server one that a CA signed, with a subjectAltName",
    ),
    (
        &["CertificateRequired", "UnknownCA", "BadCertificate", "CertificateUnknown", "CertificateExpired"],
        "it refused the client certificate; set tlsCertificateKeyFile to a current one from a CA that the server trusts",
    ),
    (
        &["tls handshake eof", "corrupt message"],
        "it did not answer the TLS handshake; if the server has no TLS, remove the tls options from the URI, \
         and on Atlas check the IP access list",
    ),
    (
        &["end of file", "early eof", "close_notify", "reset by peer", "Broken pipe"],
        "it closed the connection; if that lasts, make the URI match the server: tls=true only if it uses TLS, \
         and tlsCertificateKeyFile if it asks for a client certificate",
    ),
    (
        &["Connection refused"],
        "connection refused; check that MongoDB runs there, and the host and the port in the URI",
    ),
    (
        &["failed to lookup address", "No DNS results"],
        "the name does not resolve; check the host in the URI, and that this machine can resolve each member's name",
    ),
];

pub fn from_topology(message: &str) -> String {
    let mut servers: Vec<&str> = message.split("{ Address: ").skip(1).collect();
    servers.sort_unstable();
    let address = |server: &str| server.split(',').next().unwrap_or_default().to_owned();
    let failures = servers.iter().filter_map(|server| Some((address(server), between(server, "Kind: ", ", labels")?)));
    // A member that is merely down says less than one that refuses us.
    let failure = failures.min_by_key(|(_, cause)| cause.contains("Connection refused"));
    let member = servers.iter().find(|server| server.contains("Type: Rs"));
    match (member, failure, servers.first()) {
        (Some(member), ..) => format!(
            "{} answers, but no primary does; check the replica set's state, and that this machine reaches each member",
            address(member)
        ),
        (None, Some((address, cause)), _) => format!("{address}: {}", from_cause(cause)),
        (None, None, Some(server)) => format!("{}: no answer; {CHECK_ADDRESS}", address(server)),
        // The driver forgets each server that is not of the set.
        (None, None, None) => match between(message, "Set Name: ", " ") {
            Some(name) => format!("no host belongs to the replica set {:?}; {WRONG_SET}", name.trim_end_matches(',')),
            None => "the hosts are not of one deployment; name one server, or the members of one replica set".into(),
        },
    }
}

pub fn from_cause(cause: &str) -> String {
    let cause = cause.lines().next().unwrap_or_default().trim_start_matches("I/O error: ");
    if let Some((_, names)) = cause.split_once("certificate not valid for name ") {
        return format!(
            "its certificate is not for the name {}; connect by a name in its subjectAltName, or reissue it",
            names.replacen("; certificate ", ", and ", 1)
        );
    }
    if let Some((_, names)) = cause.split_once("replicaSet name ") {
        return format!("the replica set {names}; {WRONG_SET}");
    }
    match CAUSES.iter().find(|(signs, _)| signs.iter().any(|sign| cause.contains(sign))) {
        Some((_, meaning)) => (*meaning).to_owned(),
        None if cause.contains("certificate") => format!("{cause}; check the server's certificate and tlsCAFile"),
        None => format!("{cause}; {CHECK_ADDRESS}"),
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(address: &str, cause: &str) -> String {
        format!("{{ Address: {address}, Type: Unknown, Error: Kind: I/O error: {cause}, labels: {{}}, source: None }}")
    }

    #[test]
    fn the_most_telling_server_is_named_in_any_order() {
        let down = failed("a:1", "Connection refused (os error 111)");
        let expired = failed("b:1", "invalid peer certificate: certificate expired: verification time 17 (UNIX)");
        for servers in [format!("{down}, {expired}"), format!("{expired}, {down}")] {
            assert_eq!(from_topology(&servers), "b:1: its certificate has expired; renew it, or check the clock");
        }
        let election = format!("{down}, {{ Address: c:1, Type: RsSecondary, Average RTT: 1ms }}");
        assert!(from_topology(&election).starts_with("c:1 answers, but no primary does"));
    }

    #[test]
    fn a_name_that_does_not_resolve_is_named() {
        let topology = failed("db:1", "failed to lookup address information: Name or service not known");
        assert!(from_topology(&topology).starts_with("db:1: the name does not resolve"));
    }
}
