//! The four requests of Google's XML API that retentiond makes, in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;

use super::web::{Request, error_reply, reply, serve};

/// Small, so that listings take several pages.
const PAGE: usize = 5;

type Files = BTreeMap<String, Vec<u8>>;

pub fn start(bucket: &'static str, token: &'static str) -> u16 {
    let files = Mutex::new(Files::new());
    serve(move |request| {
        let path = request.path();
        let (named, key) = path[1..].split_once('/').unwrap_or((&path[1..], ""));
        Some(if request.header("authorization") != Some(&format!("Bearer {token}")) {
            error_reply(401, "AuthenticationRequired")
        } else if named != bucket {
            error_reply(404, "NoSuchBucket")
        } else {
            answer(&mut files.lock().unwrap(), key, &request)
        })
    })
}

fn answer(files: &mut Files, key: &str, request: &Request) -> Vec<u8> {
    let missing = || error_reply(404, "NoSuchKey");
    match request.method.as_str() {
        "GET" if key.is_empty() => list(files, request),
        "GET" => files.get(key).map_or_else(missing, |file| reply(200, file)),
        "PUT" if request.header("x-goog-if-generation-match") == Some("0") && files.contains_key(key) => {
            error_reply(412, "PreconditionFailed")
        }
        "PUT" => {
            files.insert(key.to_owned(), request.body.clone());
            reply(200, "")
        }
        "DELETE" => files.remove(key).map_or_else(missing, |_| reply(204, "")),
        _ => error_reply(405, "MethodNotAllowed"),
    }
}

fn list(files: &Files, request: &Request) -> Vec<u8> {
    let query: HashMap<_, _> =
        url::form_urlencoded::parse(request.target.split_once('?').unwrap().1.as_bytes()).collect();
    let value = |name: &str| query.get(name).map_or("", |value| value.as_ref());
    let prefix = value("prefix");
    let names: BTreeSet<&str> = files
        .keys()
        .filter_map(|key| match key.strip_prefix(prefix)?.find('/') {
            Some(slash) if value("delimiter") == "/" => Some(&key[..=prefix.len() + slash]),
            _ => Some(key.as_str()),
        })
        .filter(|name| *name > value("continuation-token"))
        .collect();
    let (mut contents, mut folders, mut next) = (String::new(), String::new(), String::new());
    for (position, name) in (1..=PAGE).zip(&names) {
        match files.get(*name).map(Vec::len) {
            Some(size) => {
                contents += &format!(
                    "<Contents><Key>{name}</Key><Size>{size}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                );
            }
            None => folders += &format!("<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"),
        }
        if position == PAGE && names.len() > PAGE {
            next = format!("<NextContinuationToken>{name}</NextContinuationToken>");
        }
    }
    reply(200, format!("<ListBucketResult>{contents}{folders}{next}</ListBucketResult>"))
}
