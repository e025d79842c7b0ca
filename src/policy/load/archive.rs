//! Validates one `[archives.NAME]`. Its lines can hold secrets under any name, so errors give only their place.

use std::{collections::BTreeMap, path::Path};

use toml::{Spanned, Value};

use super::{
    SourceFile,
    file::{self, Text},
};
use crate::policy::{
    ArchiveConfig, ArchiveFormat, Checked, Encryption, Location, PolicyError, Provider, SUFFIXES, StoreBucket,
    StoreOptions, age_recipient, clipped,
};

const PLACES: &str = "write a path, file:///path, s3://bucket, az://container or gs://bucket";

pub fn validate(source: &SourceFile, name: String, table: &file::ArchiveTable) -> Checked<ArchiveConfig> {
    let formats = [("bson", ArchiveFormat::Bson), ("parquet", ArchiveFormat::Parquet)];
    let format = source.choice_or_default("format", &table.format, &formats)?;
    let location = location(table.url.get_ref(), source.folder(), &source.place(&table.url.span()), |provider| {
        options(source, provider, table)
    })?;
    if let (Location::Folder(_), Some(key)) = (&location, table.options.keys().next()) {
        return Err(error(source, key, "a folder takes no `options`", "remove them, or name an object store"));
    }
    let encryption = table.encryption.as_ref().map(|table| encryption(source, table)).transpose()?.flatten();
    let signing_key = source.secret("signing_key", [&None, &table.signing_key_file, &None])?;
    Ok(ArchiveConfig { format, encryption, signing_key, ..ArchiveConfig::plain(name, location) })
}

/// An archive that no policy file names. A bucket's options come from the environment.
pub fn archive_at(url: &str) -> Result<ArchiveConfig, PolicyError> {
    let location = location(url, Path::new(""), "--url", StoreOptions::from_environment)?;
    Ok(ArchiveConfig::plain(location.to_string(), location))
}

/// A relative path starts at `start`.
fn location(
    text: &str,
    start: &Path,
    place: &str,
    options: impl FnOnce(Provider) -> Checked<StoreOptions>,
) -> Checked<Location> {
    let text = text.trim();
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let Some(provider) = Provider::ALL.into_iter().find(|provider| provider.scheme().eq_ignore_ascii_case(scheme))
    else {
        let folder = if text.contains("://") {
            url::Url::parse(text).ok().filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok())
        } else {
            std::path::absolute(start.join(text)).ok().filter(|_| !text.is_empty())
        };
        let unknown = || PolicyError::at_place(place, "`url` names neither a folder nor a bucket", PLACES);
        return folder.map(Location::Folder).ok_or_else(unknown);
    };
    let bucket = StoreBucket::parse(provider, rest).ok_or_else(|| {
        let fix =
            format!("write {}://bucket/folder, and put credentials and the endpoint in `options`", provider.scheme());
        PolicyError::at_place(place, "`url` does not name a bucket", &fix)
    })?;
    let options = options(provider)?;
    Ok(Location::Bucket(StoreBucket { service: options.service(), ..bucket }, options))
}

fn encryption(source: &SourceFile, table: &file::EncryptionTable) -> Checked<Option<Encryption>> {
    if let Some(wrong) = table.recipients.iter().find(|one| age_recipient(one.get_ref().trim()).is_none()) {
        let fix = "write what `age-keygen -y KEY_FILE` prints, which starts with age1";
        return Err(error(source, wrong, "a recipient is not an age public key", fix));
    }
    let recipients = table.recipients.iter().map(|one| one.get_ref().trim().to_owned()).collect();
    let identities = source.secret("identity", [&None, &Some(table.identity_file.clone()), &None])?;
    Ok(identities.map(|identities| Encryption { identities, recipients }))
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
