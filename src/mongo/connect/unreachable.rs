//! Why no server could be used, and what to do about it.
//!
//! The result holds no times and does not depend on the order of servers, so the daemon logs an outage once.

use std::io;

use mongodb::{ServerInfo, ServerType, error::ErrorKind, event::sdam::TopologyDescription};
use rustls::{AlertDescription as Alert, CertificateError as Certificate};

const CHECK_ADDRESS: &str =
    "check the host and the port in the URI, that this machine resolves each name, and any firewall or IP access list";
const WRONG_SET: &str = "set replicaSet in the URI to the `setName` that the server's `hello` gives, or remove it";
const CLOSED: &str = "it closed the connection; if that lasts, make the URI match the server: tls=true only if it uses \
    TLS, and tlsCertificateKeyFile if it asks for a client certificate; on Atlas check the IP access list";

fn failure<'a>(server: &'a ServerInfo<'_>) -> Option<&'a ErrorKind> {
    server.error().map(|error| &*error.kind)
}

/// `None` after a refused login. That marks the server as unusable, so the next command finds none.
pub fn from_topology(topology: &TopologyDescription) -> Option<String> {
    if topology.servers().values().any(|server| matches!(failure(server), Some(ErrorKind::Authentication { .. }))) {
        return None;
    }
    // A member that is merely down says less than one that refuses us, and one that answers says most.
    let rank = |server: &ServerInfo<'_>| match failure(server) {
        _ if server.server_type() != ServerType::Unknown => 0,
        Some(ErrorKind::Io(cause)) if cause.kind() == io::ErrorKind::ConnectionRefused => 2,
        Some(_) => 1,
        None => 3,
    };
    let Some(server) = topology.servers().into_values().min_by_key(|one| (rank(one), one.address().to_string())) else {
        // The driver forgets each server that is not of the set.
        return Some(match topology.set_name() {
            Some(name) => format!("no host belongs to the replica set {name:?}; {WRONG_SET}"),
            None => "the hosts are not of one deployment; name one server, or the members of one replica set".into(),
        });
    };
    let address = server.address();
    Some(match failure(&server) {
        _ if rank(&server) == 0 => format!(
            "{address} answers, but no primary does; check the replica set's state, and that this machine reaches each member"
        ),
        Some(ErrorKind::Io(cause)) => format!("{address}: {}", from_io(cause)),
        // The driver has no other objection to a server that it connects to directly.
        Some(ErrorKind::InvalidArgument { message, .. }) => format!("{address}: {message}; {WRONG_SET}"),
        Some(other) => format!("{address}: {}; {CHECK_ADDRESS}", other.to_string().lines().next().unwrap_or_default()),
        None => format!("{address}: no answer; {CHECK_ADDRESS}"),
    })
}

pub fn from_io(cause: &io::Error) -> String {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    match (cause.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()), cause.kind()) {
        (Some(rustls::Error::InvalidCertificate(flaw)), _) => format!("its certificate {}", from_certificate(flaw)),
        (Some(rustls::Error::AlertReceived(
            Alert::CertificateRequired | Alert::UnknownCA | Alert::BadCertificate | Alert::CertificateUnknown | Alert::CertificateExpired,
        )), _) => {
            "it refused the client certificate; set tlsCertificateKeyFile to a current one from a CA that the server trusts".into()
        }
        (Some(rustls::Error::InvalidMessage(_)), _) => {
            "it did not answer the TLS handshake; if the server has no TLS, remove the tls options from the URI".into()
        }
        (_, UnexpectedEof | ConnectionReset | BrokenPipe) => CLOSED.into(),
        (_, ConnectionRefused) => {
            "connection refused; check that MongoDB runs there, and the host and the port in the URI".into()
        }
        _ => format!("{cause}; {CHECK_ADDRESS}"),
    }
}

fn from_certificate(flaw: &Certificate) -> String {
    match flaw {
        Certificate::UnknownIssuer | Certificate::BadSignature => {
            "is not signed by a trusted CA; set tlsCAFile in the URI to that CA's certificate".into()
        }
        Certificate::Expired | Certificate::ExpiredContext { .. } => "has expired; renew it, or check the clock".into(),
        Certificate::NotValidYet | Certificate::NotValidYetContext { .. } => "is not valid yet; check the clock".into(),
        Certificate::NotValidForNameContext { expected, presented } => format!(
            "is not for the name {}, but for [{}]; connect by a name in its subjectAltName, or reissue it",
            expected.to_str(),
            presented.join(", ")
        ),
        other => {
            format!("is refused ({other}); give the server one of version 3 that a CA signed, with a subjectAltName")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_known_by_its_kind_and_not_by_its_words() {
        let expired = io::Error::new(io::ErrorKind::InvalidData, rustls::Error::from(Certificate::Expired));
        assert_eq!(from_io(&expired), "its certificate has expired; renew it, or check the clock");
        assert!(
            from_io(&io::Error::new(io::ErrorKind::ConnectionRefused, "abgelehnt")).starts_with("connection refused")
        );
        assert_eq!(from_io(&io::Error::other("no such name")), format!("no such name; {CHECK_ADDRESS}"));
    }
}
