//! What an index that does not expire as it should was probably meant to do.

use std::{fmt, time::Duration};

use bson::Bson;

use crate::mongo::catalog::{Index, Kind, Ttl, ttl_duration};

pub const OPTION: &str = "expireAfterSeconds";
pub const DAY: u64 = 86_400;

/// An index that was meant as a TTL, and removes nothing.
pub struct Inert {
    pub index: String,
    cause: String,
    /// What it was meant to do, where the specification tells.
    pub meant: Option<Ttl>,
}

impl fmt::Display for Inert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The index `{}` looks like a TTL and removes nothing: {}.", self.index, self.cause)
    }
}

pub fn inert(index: &Index, kind: Kind) -> Option<Inert> {
    let is_like_option = |name: &str| strsim::osa_distance(&name.to_lowercase(), &OPTION.to_lowercase()) <= 3;
    let (option, value) = index.0.iter().find(|(name, _)| is_like_option(name) || *name == "expires")?;
    let key = index.key();
    let after = ttl_duration(value).or_else(|| value.as_str()?.trim().parse().ok().map(Duration::from_secs));
    let cause = match key.values().find_map(Bson::as_str) {
        _ if option != OPTION => format!("the server does not know its option `{option}`"),
        Some(special) => format!("the server accepts {OPTION} on a {special} index and never acts on it"),
        None if key.len() > 1 => "TTL does not work on a compound index".into(),
        None if ttl_duration(value).is_none() => format!("its {OPTION} is not a number"),
        None if kind == Kind::Capped => "TTL works on a capped collection only from MongoDB 8.0".into(),
        None => "TTL does not work on this key".into(),
    };
    // A text index lists its fields apart from its key.
    let fields = index.0.get_document("weights").unwrap_or(&key);
    let field = fields.keys().next().filter(|field| fields.len() == 1 && !field.ends_with("$**"));
    let meant = field.zip(after).map(|(field, after)| Ttl {
        index: None,
        field: field.clone(),
        after,
        filter: index.partial_filter().cloned().unwrap_or_default(),
    });
    Some(Inert { index: index.name().to_owned(), cause, meant })
}

/// The TTL that was probably meant, if this one looks like a round number of milliseconds.
pub fn rescaled(ttl: &Ttl) -> Option<Ttl> {
    let is_whole = |unit: u64| ttl.after.as_secs().is_multiple_of(unit);
    let is_round_as_given = is_whole(DAY) && !is_whole(3_600_000) || is_whole(365 * DAY);
    let is_suspect = ttl.after.as_secs() >= 300_000 && is_whole(60_000) && !is_round_as_given;
    is_suspect.then(|| Ttl { after: ttl.after / 1000, ..ttl.clone() })
}
