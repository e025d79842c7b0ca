//! Validates one `[archives.NAME]`. Its lines can hold secrets under any name, so errors give only their place.

use std::collections::BTreeMap;

use toml::{Spanned, Value};

use super::{
    SourceFile,
    file::{self, Text},
};
use crate::policy::{
    ArchiveConfig, ArchiveFormat, Checked, Location, PolicyError, Provider, SUFFIXES, StoreBucket, StoreOptions,
    clipped,
};

pub fn validate(source: &SourceFile, name: String, table: &file::ArchiveTable) -> Checked<ArchiveConfig> {
    let formats = [("bson", ArchiveFormat::Bson), ("parquet", ArchiveFormat::Parquet)];
    let format = source.choice_or_default("format", &table.format, &formats)?;
    let text = table.url.get_ref().trim();
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let Some(provider) = Provider::ALL.into_iter().find(|provider| provider.scheme().eq_ignore_ascii_case(scheme))
    else {
        let location = folder(source, &table.url)?;
        return match table.options.keys().next() {
            Some(key) => Err(error(source, key, "a folder takes no `options`", "remove them, or name an object store")),
            None => Ok(ArchiveConfig { name, location, format }),
        };
    };
    let bucket = StoreBucket::parse(provider, rest).ok_or_else(|| {
        let fix =
            format!("write {}://bucket/folder, and put credentials and the endpoint in `options`", provider.scheme());
        error(source, &table.url, "`url` does not name a bucket", &fix)
    })?;
    let options = options(source, provider, table)?;
    let location = Location::Bucket(StoreBucket { service: options.service(), ..bucket }, options);
    Ok(ArchiveConfig { name, location, format })
}

fn folder(source: &SourceFile, written: &Spanned<String>) -> Checked<Location> {
    let text = written.get_ref().trim();
    let folder = if text.contains("://") {
        url::Url::parse(text).ok().filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok())
    } else {
        std::path::absolute(source.folder().join(text)).ok().filter(|_| !text.is_empty())
    };
    folder.map(Location::Folder).ok_or_else(|| {
        let fix = "write a path, file:///path, s3://bucket, az://container or gs://bucket";
        error(source, written, "`url` names neither a folder nor a bucket", fix)
    })
}

fn options(source: &SourceFile, provider: Provider, table: &file::ArchiveTable) -> Checked<StoreOptions> {
    let spellings = || provider.keys().flat_map(|(name, _)| SUFFIXES.map(|suffix| format!("{name}{suffix}")));
    let mut texts: BTreeMap<&str, Spanned<String>> = BTreeMap::new();
    for (key, value) in &table.options {
        let name = clipped(key.get_ref());
        if spellings().all(|known| known != name) {
            let likeness = |known: &String| strsim::sorensen_dice(known, &name.to_lowercase());
            let nearest = spellings().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let fix = match nearest.filter(|nearest| likeness(nearest) > 0.6) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => format!("use one of {}", provider.keys().map(|(name, _)| name).collect::<Vec<_>>().join(", ")),
            };
            return Err(error(source, key, &format!("{}:// has no option `{name}`", provider.scheme()), &fix));
        }
        let text = match value.get_ref() {
            Value::String(text) => text.clone(),
            Value::Boolean(switch) => switch.to_string(),
            _ => return Err(error(source, value, &format!("the option `{name}` is not text"), "put it in quotes")),
        };
        texts.insert(name, Spanned::new(value.span(), text));
    }
    let mut sources = BTreeMap::new();
    for (name, kind) in provider.keys() {
        let given: [Text; 3] = SUFFIXES.map(|suffix| texts.get(format!("{name}{suffix}").as_str()).cloned());
        sources.extend(source.secret(name, given.each_ref())?.map(|secret| (name, (kind, secret))));
    }
    StoreOptions::new(provider, source.place(&table.url.span()), sources)
}

fn error<T>(source: &SourceFile, at: &Spanned<T>, problem: &str, fix: &str) -> PolicyError {
    PolicyError::at_place(&source.place(&at.span()), problem, fix)
}
