//! Who may see the pages. The token travels in a header or a form's body, and never in a URL.

use std::net::IpAddr;

use axum::http::{HeaderMap, header, uri::Authority};
use subtle::ConstantTimeEq;

use crate::{archive::Digest, policy::Secret};

const COOKIE_RULES: &str = "HttpOnly; SameSite=Strict; Path=/";

pub struct Access {
    is_loopback: bool,
    /// New in each process, so that a restart ends all sessions.
    salt: String,
    /// New too, since a browser gives all ports of a host the same cookies.
    cookie: String,
}

/// Digests have one length, so the comparison gives nothing away.
fn same(a: &str, b: &str) -> bool {
    Digest::of(a.as_bytes()).hex().as_bytes().ct_eq(Digest::of(b.as_bytes()).hex().as_bytes()).into()
}

impl Access {
    pub fn new(is_loopback: bool) -> Self {
        let cookie = format!("retentiond_{}", hex::encode(&bson::Uuid::new().bytes()[..4]));
        Self { is_loopback, salt: bson::Uuid::new().to_string(), cookie }
    }

    fn session(&self, token: &Secret) -> String {
        Digest::of(format!("{}{}", self.salt, token.expose()).as_bytes()).hex()
    }

    /// The cookie for a browser that has typed the right token.
    pub fn cookie_for(&self, token: &Secret, typed: &str) -> Option<String> {
        same(token.expose(), typed.trim()).then(|| format!("{}={}; {COOKIE_RULES}", self.cookie, self.session(token)))
    }

    pub fn ended_cookie(&self) -> String {
        format!("{}=; Max-Age=0; {COOKIE_RULES}", self.cookie)
    }

    pub fn is_signed_in(&self, token: &Secret, headers: &HeaderMap) -> bool {
        let values = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        let mut cookies =
            values(header::COOKIE).flat_map(|list| list.split(';')).filter_map(|cookie| cookie.trim().split_once('='));
        values(header::AUTHORIZATION)
            .filter_map(|value| value.strip_prefix("Bearer "))
            .any(|given| same(given, token.expose()))
            || cookies.any(|(name, value)| name == self.cookie && same(value, &self.session(token)))
    }

    /// The host name counts too: another site can point a name of its own at 127.0.0.1.
    pub fn is_local(&self, headers: &HeaderMap) -> bool {
        let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_local = |host: &str| {
            host == "localhost"
                || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        };
        self.is_loopback && authority.is_some_and(|authority| is_local(authority.host()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_listener_under_a_loopback_name_is_local() {
        let host = |name: &'static str| HeaderMap::from_iter([(header::HOST, name.parse().unwrap())]);
        assert!(Access::new(true).is_local(&host("localhost:9478")) && Access::new(true).is_local(&host("[::1]:9478")));
        assert!(!Access::new(true).is_local(&host("rebound.example:9478")));
        assert!(!Access::new(false).is_local(&host("127.0.0.1:9478")));
    }
}
