//! Reads the policy file and those that it includes.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use toml::Spanned;

use super::{Config, PolicyError, error::Source, file::File, validate::validate};

const MAX_FILE_BYTES: u64 = 4 << 20;

pub fn load(path: &Path) -> Result<Config, PolicyError> {
    let (source, file) = read(path)?;
    let mut included = Vec::new();
    let mut seen: Vec<PathBuf> = fs::canonicalize(path).into_iter().collect();
    for pattern in file.include.iter().flat_map(|list| list.get_ref()) {
        for path in expand(&source, pattern)? {
            let canonical = fs::canonicalize(&path).unwrap_or_else(|_| path.clone());
            if seen.contains(&canonical) {
                continue;
            }
            seen.push(canonical);
            let (source, file) = read(&path)?;
            if let Some(nested) = &file.include {
                return Err(source.error(
                    nested.span(),
                    "an included file cannot include others",
                    "move this to the main file",
                ));
            }
            included.push((source, file));
        }
    }
    validate(&(source, file), &included)
}

impl Source {
    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

fn expand(source: &Source, pattern: &Spanned<String>) -> Result<Vec<PathBuf>, PolicyError> {
    let fail = |problem: String| {
        source.error(pattern.span(), &problem, "name files that exist and can be read, such as \"conf.d/*.toml\"")
    };
    let text = pattern.get_ref().trim();
    let full = Path::new(&glob::Pattern::escape(&source.folder().to_string_lossy())).join(text);
    // Editors leave hidden lock and backup files beside the real ones.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths: Vec<PathBuf> = glob::glob_with(&full.to_string_lossy(), options)
        .map_err(|error| fail(format!("`include` has a bad pattern: {}", error.msg)))?
        .collect::<Result<_, _>>()
        .map_err(|error| fail(error.to_string()))?;
    if paths.is_empty() && !text.contains(['*', '?', '[']) {
        return Err(fail(format!("the included file {text} does not exist")));
    }
    Ok(paths)
}

fn read(path: &Path) -> Result<(Source, File), PolicyError> {
    let fail = |problem: &str, mend| PolicyError::at_place(&path.display().to_string(), problem, mend);
    let text =
        fs::File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES + 1))).map_err(|error| {
            fail(&format!("cannot read the policy file: {error}"), "give --config a readable file saved as UTF-8")
        })?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(fail("the policy file is larger than 4 MiB", "use patterns, or split it with `include`"));
    }
    let source = Source { path: path.to_owned(), text };
    match toml::from_str(&source.text) {
        Ok(file) => Ok((source, file)),
        Err(error) => {
            let (problem, mend) = explain(error.message());
            Err(source.error(error.span().unwrap_or(0..0), &problem, &mend))
        }
    }
}

/// Splits the parser's message into the problem and a mend.
fn explain(message: &str) -> (String, String) {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(key) if message.starts_with("unknown field") => {
            let known: Vec<&str> = quoted.collect();
            let likeness = |candidate: &str| strsim::jaro_winkler(&key.to_lowercase(), candidate);
            let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let mend = match nearest.filter(|nearest| likeness(nearest) > 0.8) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => format!("remove it; the keys here are {}", known.join(", ")),
            };
            (format!("unknown key `{key}`"), mend)
        }
        Some(key) if message.starts_with("missing field") => (format!("`{key}` is missing"), format!("add `{key}` to this table")),
        _ => (message.to_owned(), "write text in straight quotes, lists in [brackets], switches as true or false, and each policy under [[policy]]".into()),
    }
}
