//! Reads the policy file and those that it includes.

use std::{
    collections::HashSet,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use sha2::{Digest, Sha256};
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

use super::{SourceFile, file::File, include::IncludeSearch, settings::validate};
use crate::policy::{Config, PolicyError, clipped, config::Edition, read_text};

const MAX_BYTES: usize = 4 << 20;
/// Each can start a table or a value, which costs the parser up to a kilobyte.
const MARKS: [char; 4] = ['.', ',', '[', '{'];
const MAX_MARKS: usize = 250_000;
const MAX_DEPTH: usize = 16;
const TOO_DEEP: (&str, &str) =
    ("tables and lists are nested deeper than 16 levels", "no key takes such a value; remove it");
const SYNTAX: &str =
    "write text in straight quotes, lists in [brackets], switches as true or false, and each policy under [[policy]]";

/// What the files that were read so far leave of the limits.
struct Allowance {
    bytes: usize,
    marks: usize,
}

pub fn load(path: &Path) -> Result<Config, PolicyError> {
    let mut allowance = Allowance { bytes: MAX_BYTES, marks: MAX_MARKS };
    let (source, file) = read(path, &mut allowance)?;
    let (mut included, mut search) = (Vec::new(), IncludeSearch::default());
    let mut seen: HashSet<PathBuf> = fs::canonicalize(path).into_iter().collect();
    for pattern in file.include.iter().flat_map(|list| list.get_ref()) {
        let paths = search.files(source.folder(), pattern.get_ref().trim()).map_err(|error| {
            let fix = "name files that exist and can be read, such as \"conf.d/*.toml\"";
            source.error(pattern.span(), &error.to_string(), fix)
        })?;
        for path in paths {
            if !seen.insert(fs::canonicalize(&path).unwrap_or_else(|_| path.clone())) {
                continue;
            }
            let (source, file) = read(&path, &mut allowance)?;
            if let Some(nested) = &file.include {
                let problem = "an included file cannot include others";
                return Err(source.error(nested.span(), problem, "move this to the main file"));
            }
            included.push((source, file));
        }
    }
    let main = (source, file);
    let texts = [&main].into_iter().chain(&included).map(|(source, _)| source.text.as_str());
    Ok(Config { edition: edition_of(texts), ..validate(&main, &included)? })
}

fn edition_of<'a>(texts: impl Iterator<Item = &'a str>) -> Edition {
    let (mut whole, mut policies) = (Sha256::new(), Sha256::new());
    for text in texts {
        whole.update(text);
        let file: toml::Table = text.parse().unwrap_or_default();
        let archives = file.get("archives").and_then(toml::Value::as_table).into_iter().flatten();
        let rules = file.get("policy").and_then(toml::Value::as_array).into_iter().flatten();
        let parts = rules.chain(archives.filter_map(|(_, archive)| archive.get("url")));
        parts.for_each(|part| policies.update(part.to_string()));
    }
    Edition { of_text: hex::encode(whole.finalize()), of_policies: hex::encode(policies.finalize()) }
}

fn read(path: &Path, allowance: &mut Allowance) -> Result<(SourceFile, File), PolicyError> {
    // A URI that was given in place of a path can hold a password.
    let place = Some(path.display().to_string()).filter(|shown| !shown.contains("://"));
    let fail =
        |problem: &str, fix| PolicyError::at_place(place.as_deref().unwrap_or("a URI, not a path"), problem, fix);
    let too_large = |limit: &str| {
        let problem = format!("the policy file, with those that it includes, has more than {limit}");
        fail(&problem, "cover many collections with one pattern, such as \"tenant_*.events\"")
    };
    let unread = |error| fail(&format!("cannot read the policy file: {error}"), "name a readable file, saved as UTF-8");
    let text = read_text(path, allowance.bytes).map_err(unread)?.ok_or_else(|| too_large("4 MiB"))?;
    allowance.bytes -= text.len();
    let marks = allowance.marks.checked_sub(text.matches(MARKS).count());
    allowance.marks = marks.ok_or_else(|| too_large("250,000 dots, commas and opening brackets"))?;
    let source = SourceFile { path: path.to_owned(), text };
    parse(&source).map(|file| (source, file))
}

pub fn parse(source: &SourceFile) -> Result<File, PolicyError> {
    let fail = |error: toml::de::Error| {
        let (problem, fix) = explain(error.message());
        source.error(error.span().unwrap_or(0..0), &problem, &fix)
    };
    let table = DeTable::parse(&source.text).map_err(fail)?;
    // The parser limits brackets and dotted keys apart. Together they reach thousands of levels of recursion.
    if let Some(span) = table.get_ref().values().find_map(|value| deeper_than(MAX_DEPTH, value)) {
        return Err(source.error(span, TOO_DEEP.0, TOO_DEEP.1));
    }
    File::deserialize(Deserializer::from(table)).map_err(fail)
}

fn deeper_than(levels: usize, value: &Spanned<DeValue<'_>>) -> Option<Range<usize>> {
    match value.get_ref() {
        DeValue::Table(_) | DeValue::Array(_) if levels == 0 => Some(value.span()),
        DeValue::Table(table) => table.values().find_map(|inner| deeper_than(levels - 1, inner)),
        DeValue::Array(items) => items.iter().find_map(|inner| deeper_than(levels - 1, inner)),
        _ => None,
    }
}

/// Splits the parser's message into the problem and its fix.
fn explain(message: &str) -> (String, String) {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(key) if message.starts_with("unknown field") => {
            let (key, known): (_, Vec<&str>) = (clipped(key), quoted.collect());
            let likeness = |candidate: &str| strsim::jaro_winkler(&key.to_lowercase(), candidate);
            let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let fix = match nearest.filter(|nearest| likeness(nearest) > 0.8) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => format!("remove it; the keys here are {}", known.join(", ")),
            };
            (format!("unknown key `{key}`"), fix)
        }
        Some(key) if message.starts_with("missing field") => {
            (format!("`{key}` is missing"), format!("add `{key}` to this table"))
        }
        None if message.contains("recursion limit") || message.contains("recursion depth") => {
            (TOO_DEEP.0.into(), TOO_DEEP.1.into())
        }
        _ => (message.to_owned(), SYNTAX.into()),
    }
}
