//! Which lines of a policy file an error may quote. The file may not parse, so this goes by its text.

use crate::policy::{Provider, SUFFIXES};

const SECRET_HINTS: [&str; 12] =
    ["uri", "mongodb:", "mongodb+", "@", "secret", "key", "token", "pass", "pwd", "credential", "sig=", "options"];
/// Tables that have no secret among their keys.
const OPEN_TABLES: [&str; 4] = ["policy", "waive", "audit", "subjects"];
const OTHER_TABLES: [&str; 3] = ["mongodb", "daemon", "archives"];
/// Of the other tables, in which any other line may be a part of a secret.
const OPEN_KEYS: &str = "include listen interval control_database lease concurrency max_clock_skew max_replication_lag \
                         pace watch log_format max_metric_collections format";

/// `above` is all the text before `line`.
pub fn may_hold_secret(above: &str, line: &str) -> bool {
    // By itself, `key` names a field in a policy.
    let lowercase = line.to_lowercase().replace(" key = ", " ");
    if SECRET_HINTS.iter().any(|hint| lowercase.contains(hint)) {
        return true;
    }
    if key_of(line).is_some_and(|key| OPEN_KEYS.split(' ').any(|open| open == key)) {
        return false;
    }
    // A secret's key that was put in the wrong table can have a value of several lines too.
    let is_open = [line].into_iter().chain(above.lines().rev()).find_map(|line| match table_of(line) {
        Some(table) => Some(OPEN_TABLES.contains(&table)),
        None => secret_key_in(line).map(|_| false),
    });
    is_open != Some(true)
}

/// The secret's key whose value `text` ends in, if it ends in one.
pub fn secret_key_at_end(text: &str) -> Option<&str> {
    let starts_anew = |line: &&str| key_of(line).is_some() || table_of(line).is_some() || secret_key_in(line).is_some();
    secret_key_in(text.rsplit('\n').find(starts_anew)?)
}

/// Parsers quote the value that they did not expect.
pub fn without_value(problem: &str) -> String {
    if problem.starts_with("invalid ")
        && let Some((found, expected)) = problem.rsplit_once(", expected ")
        && let Some((kind, _)) = found.split_once(['`', '"'])
    {
        return format!("{}, expected {expected}", kind.trim_end());
    }
    match (problem.find('"'), problem.rfind('"')) {
        (Some(open), Some(close)) if open < close => format!("{}...{}", &problem[..=open], &problem[close..]),
        _ => problem.to_owned(),
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_lowercase() || character.is_ascii_digit() || character == '_'
}

fn key_of(line: &str) -> Option<&str> {
    Some(line.split_once('=')?.0.trim()).filter(|key| !key.is_empty() && key.chars().all(is_in_name))
}

fn table_of(line: &str) -> Option<&str> {
    let header = line.trim_start_matches(['\u{feff}', ' ', '\t']).strip_prefix('[')?.trim_start_matches(['[', ' ']);
    let name = header.split(|character| !is_in_name(character)).next()?;
    (OPEN_TABLES.contains(&name) || OTHER_TABLES.contains(&name)).then_some(name)
}

/// The last one that is given a value. Only known names count, so that it is never a part of a value.
fn secret_key_in(line: &str) -> Option<&str> {
    let mut names = line.rsplit('=').skip(1).filter_map(|before| {
        before.trim_end_matches([' ', '\t', '"', '\'']).rsplit(|character| !is_in_name(character)).next()
    });
    names.find(|name| {
        let options = Provider::ALL.into_iter().flat_map(Provider::keys).filter(|(_, kind)| kind.is_secret());
        let mut stems = options.map(|(stem, _)| stem).chain(["uri", "token"]);
        stems.any(|stem| name.strip_prefix(stem).is_some_and(|suffix| SUFFIXES.contains(&suffix)))
    })
}
