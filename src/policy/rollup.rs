//! Summaries of a time series that outlive its measurements.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use bson::{Document, doc};
use jiff::tz::TimeZone;

use super::{
    assign::Assignment,
    config::Config,
    error::{Checked, SourceFile},
    load::{LONGEST_TTL, List, file, span_of},
    rule::Policy,
};
use crate::model::{BareM, Namespace};

const UNITS: [&str; 8] = ["second", "minute", "hour", "day", "week", "month", "quarter", "year"];

#[derive(Clone, Debug)]
pub struct Rollup {
    pub into: Namespace,
    /// As `$dateTrunc` takes them.
    pub unit: &'static str,
    pub bin_size: i64,
    pub time_zone: String,
    /// `None` groups by the whole metadata.
    pub by: Option<Vec<String>>,
    pub fields: Vec<String>,
    /// Counted from the start of a window. `None` keeps it for good.
    pub retain: Option<Duration>,
}

impl Rollup {
    pub fn parts(&self) -> Namespace {
        Self::parts_of(&self.into)
    }

    pub fn parts_of(into: &Namespace) -> Namespace {
        Namespace::new(&into.database, &format!("{}.parts", into.collection))
    }

    fn has_the_windows_of(&self, other: &Self) -> bool {
        (self.unit, self.bin_size, &self.time_zone, &self.by)
            == (other.unit, other.bin_size, &other.time_zone, &other.by)
    }

    pub fn every(&self) -> String {
        format!("{} {}", self.bin_size, self.unit)
    }

    /// The name under which a field appears in a rollup.
    pub fn column(path: &str) -> String {
        path.replace('.', "_")
    }
}

/// All that a time series has in one collection of summaries. A bucket's share of it is written as a whole.
#[derive(Clone, Debug)]
pub struct RollupTarget {
    pub into: Namespace,
    /// Each with the query for its measurements.
    pub rollups: Vec<(Rollup, Document)>,
}

impl Assignment {
    pub fn rollup_collections(&self) -> BTreeSet<Namespace> {
        self.policies.iter().flat_map(|policy| &policy.rollups).map(|rollup| rollup.into.clone()).collect()
    }

    /// The collections that `policy` rolls up into, with what the other policies put there too.
    pub fn rollup_targets(&self, policy: &Policy) -> Vec<RollupTarget> {
        let targets: BTreeSet<&Namespace> = policy.rollups.iter().map(|rollup| &rollup.into).collect();
        targets.into_iter().map(|into| RollupTarget { into: into.clone(), rollups: self.rollups_into(into) }).collect()
    }

    fn rollups_into(&self, into: &Namespace) -> Vec<(Rollup, Document)> {
        let mut rollups: Vec<(Rollup, Document)> = Vec::new();
        for policy in &self.policies {
            for rollup in policy.rollups.iter().filter(|rollup| rollup.into == *into) {
                let Some((known, query)) = rollups.iter_mut().find(|(known, _)| known.has_the_windows_of(rollup))
                else {
                    rollups.push((rollup.clone(), policy.query()));
                    continue;
                };
                let further: Vec<String> =
                    rollup.fields.iter().filter(|field| !known.fields.contains(field)).cloned().collect();
                known.fields.extend(further);
                *query = doc! { "$or": [query.clone(), policy.query()] };
            }
        }
        rollups
    }
}

pub(super) fn validate(
    source: &SourceFile,
    written: &file::RollupTable,
    raw_retain: Option<Duration>,
    config: &Config,
) -> Checked<Rollup> {
    let into = written
        .into
        .get_ref()
        .trim()
        .parse::<Namespace>()
        .ok()
        .filter(|into| !into.is_reserved(&config.daemon.control_database));
    let into = into.ok_or_else(|| {
        source.error(
            written.into.span(),
            "`into` is not a collection that a rollup can use",
            "write a full name, such as \"metrics.hourly\"",
        )
    })?;
    let time_zone = written.time_zone.as_ref().map_or("UTC", |zone| zone.get_ref().trim());
    let Some(time_zone) = TimeZone::get(time_zone).ok().and_then(|zone| zone.iana_name().map(str::to_owned)) else {
        return Err(source.error(
            span_of(&written.time_zone),
            "`time_zone` is not a zone that this host knows",
            "write a name such as \"Europe/Berlin\"",
        ));
    };
    let retain = source.duration("retain", &written.retain, BareM::Refused)?;
    if retain.is_some_and(|retain| Some(retain) <= raw_retain || retain > LONGEST_TTL) {
        return Err(source.error(
            span_of(&written.retain),
            "a rollup must outlive its raw data, and be within a TTL's range",
            "write more than the policy's `retain` and at most \"24855d\", or leave it out",
        ));
    }
    Ok(Rollup {
        into,
        unit: source.choice("unit", &written.unit, &UNITS.map(|unit| (unit, unit)))?,
        bin_size: source.count("bin_size", &written.bin_size, 1..=100_000)?.unwrap_or(1),
        time_zone,
        by: paths(source, "by", &written.by)?,
        fields: paths(source, "fields", &written.fields)?.unwrap_or_default(),
        retain,
    })
}

fn paths(source: &SourceFile, key: &str, written: &List) -> Checked<Option<Vec<String>>> {
    let Some(written) = written else { return Ok(None) };
    let mut columns = HashSet::new();
    let path = |text: &toml::Spanned<String>| match source.field_path(key, text)? {
        path if columns.insert(Rollup::column(&path)) => Ok(path),
        _ => Err(source.error(
            text.span(),
            &format!("two entries of `{key}` get the same name once dots become underscores"),
            "remove one",
        )),
    };
    written.get_ref().iter().map(path).collect::<Checked<_>>().map(Some)
}
