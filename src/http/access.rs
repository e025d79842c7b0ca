//! Who may see the pages. The token travels in a header or a form's body, and never in a URL.

use std::{collections::VecDeque, net::IpAddr, sync::Mutex};

use axum::http::{HeaderMap, HeaderName, header, uri::Authority};
use subtle::ConstantTimeEq;

use crate::{archive::Digest, mongo::connect::locked, policy::Secret};

const MOST_SESSIONS: usize = 1000;
/// Lax, so that a link in an alert needs no new sign-in. No page changes anything.
const COOKIE_RULES: &str = "HttpOnly; SameSite=Lax; Path=/";

pub struct Access {
    is_loopback: bool,
    /// Each is a digest of the token and of its cookie, so that a new token ends it. The oldest comes first.
    sessions: Mutex<VecDeque<String>>,
    /// New in each process, since a browser gives all ports of a host the same cookies.
    cookie: String,
}

/// Digests have one length, so the comparison gives nothing away.
fn same(a: &str, b: &str) -> bool {
    Digest::of(a.as_bytes()).hex().as_bytes().ct_eq(Digest::of(b.as_bytes()).hex().as_bytes()).into()
}

fn session(token: &Secret, cookie: &str) -> String {
    Digest::of(format!("{cookie} {}", token.expose()).as_bytes()).hex()
}

fn values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
}

impl Access {
    pub fn new(is_loopback: bool) -> Self {
        let cookie = format!("retentiond_{}", hex::encode(&bson::Uuid::new().bytes()[..4]));
        Self { is_loopback, sessions: Mutex::default(), cookie }
    }

    /// The cookie for a browser that has typed the right token.
    pub fn sign_in(&self, token: &Secret, typed: &str) -> Option<String> {
        let value = same(token.expose(), typed.trim()).then(|| bson::Uuid::new().to_string())?;
        let mut sessions = locked(&self.sessions);
        sessions.push_back(session(token, &value));
        if sessions.len() > MOST_SESSIONS {
            sessions.pop_front();
        }
        Some(format!("{}={value}; {COOKIE_RULES}", self.cookie))
    }

    /// Gives the cookie that clears the browser's.
    pub fn sign_out(&self, token: &Secret, headers: &HeaderMap) -> String {
        let ended = self.sessions_in(token, headers);
        locked(&self.sessions).retain(|one| !ended.contains(one));
        format!("{}=; Max-Age=0; {COOKIE_RULES}", self.cookie)
    }

    fn sessions_in(&self, token: &Secret, headers: &HeaderMap) -> Vec<String> {
        let cookies = values(headers, header::COOKIE).flat_map(|list| list.split(';'));
        let ours = cookies.filter_map(|cookie| cookie.trim().split_once('=')).filter(|(name, _)| *name == self.cookie);
        ours.map(|(_, value)| session(token, value)).collect()
    }

    pub fn is_signed_in(&self, token: &Secret, headers: &HeaderMap) -> bool {
        let mut bearers = values(headers, header::AUTHORIZATION).filter_map(|value| value.strip_prefix("Bearer "));
        bearers.any(|given| same(given, token.expose()))
            || self.sessions_in(token, headers).iter().any(|one| locked(&self.sessions).contains(one))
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
