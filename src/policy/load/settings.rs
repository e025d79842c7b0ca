//! Turns the files as written into settings, or says what is wrong with them.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use toml::Spanned;

use super::{
    SourceFile, archive, children,
    file::{self, File},
    policy, subjects, waiver,
};
use crate::policy::{ArchiveConfig, AuditSettings, Checked, Config, DaemonSettings, LogFormat, Pace};

type Parsed = (SourceFile, File);

pub fn validate(main: &Parsed, included: &[Parsed]) -> Checked<Config> {
    let files: Vec<&Parsed> = [main].into_iter().chain(included).collect();
    let Some((source, table)) = only_one(&files, "mongodb", |file| &file.mongodb)? else {
        let fix = "add [mongodb] with uri = \"mongodb://127.0.0.1:27017\"";
        return Err(main.0.error(0..0, "there is no [mongodb] table", fix));
    };
    let file::MongodbTable { uri, uri_file, uri_env } = table.get_ref();
    let uri = source.secret("uri", [uri, uri_file, uri_env])?.ok_or_else(|| {
        source.error(table.span(), "[mongodb] does not say where to connect", "add uri, uri_file or uri_env")
    })?;
    let mut config = Config::for_uri(uri);
    if let Some((source, table)) = only_one(&files, "daemon", |file| &file.daemon)? {
        config.daemon = daemon(source, table.get_ref())?;
    }
    if let Some((source, table)) = only_one(&files, "audit", |file| &file.audit)? {
        config.audit = audit(source, table.get_ref())?;
    }
    for (source, file) in &files {
        for (name, table) in &file.subjects {
            let subject = subjects::validate(source, name, table, &config)?;
            let is_taken = config.subjects.insert(name.get_ref().trim().to_owned(), subject).is_some();
            source.refuse_if(is_taken, name.span(), "another subject has this name", "keep one of the two")?;
        }
    }
    config.archives = archives(&files, &config)?;
    let mut names = HashSet::new();
    for (source, file) in &files {
        for written in &file.policy {
            let name = written.name.get_ref().trim();
            let (problem, fix) =
                (format!("the policy name `{name}` is empty or taken"), "give each policy a name of its own");
            source.refuse_if(name.is_empty() || !names.insert(name), written.name.span(), &problem, fix)?;
            config.policies.push(Arc::new(policy::validate(source, written, &config)?));
        }
        for written in &file.waive {
            config.waivers.push(waiver::validate(source, written, &config)?);
        }
    }
    children::introduce(&mut config.policies);
    Ok(config)
}

fn only_one<'a, T>(
    files: &[&'a Parsed],
    name: &str,
    table: impl Fn(&'a File) -> &'a Option<Spanned<T>>,
) -> Checked<Option<(&'a SourceFile, &'a Spanned<T>)>> {
    let mut found = files.iter().filter_map(|(source, file)| Some((source, table(file).as_ref()?)));
    match (found.next(), found.next()) {
        (Some((first, _)), Some((source, again))) => {
            let problem = format!("[{name}] is already set in {}", first.path.display());
            Err(source.error(again.span(), &problem, "keep one of the two"))
        }
        (first, _) => Ok(first),
    }
}

fn daemon(source: &SourceFile, table: &file::DaemonTable) -> Checked<DaemonSettings> {
    let default = DaemonSettings::default();
    let at_least = |key, written, seconds| source.at_least(key, written, Duration::from_secs(seconds));
    let listen = table.listen.as_ref().map(|text| {
        source.parsed(text, "`listen` is not an address with a port", |address| {
            address.trim().replace("localhost:", "127.0.0.1:").parse().map_err(|_| "write it as \"127.0.0.1:9478\"")
        })
    });
    let control_database = table.control_database.as_ref().map(|text| {
        let name = text.get_ref().trim();
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        if is_plain && (1..64).contains(&name.len()) && !["admin", "config", "local"].contains(&name) {
            return Ok(name.to_owned());
        }
        let fix = "name a database of its own, in letters, digits, _ and -";
        Err(source.error(text.span(), "`control_database` cannot have this name", fix))
    });
    let formats = [("text", LogFormat::Text), ("json", LogFormat::Json)];
    Ok(DaemonSettings {
        listen: listen.transpose()?.unwrap_or(default.listen),
        interval: source.at_least("interval", &table.interval, Duration::from_millis(100))?.unwrap_or(default.interval),
        control_database: control_database.transpose()?.unwrap_or(default.control_database),
        lease: at_least("lease", &table.lease, 2)?.unwrap_or(default.lease),
        concurrency: source.count("concurrency", &table.concurrency, 64)?.unwrap_or(default.concurrency),
        max_clock_skew: at_least("max_clock_skew", &table.max_clock_skew, 1)?.unwrap_or(default.max_clock_skew),
        max_replication_lag: match table.max_replication_lag.as_ref().and_then(|lag| lag.get_ref().as_str()) {
            Some(text) if text.trim().eq_ignore_ascii_case("off") => None,
            _ => at_least("max_replication_lag", &table.max_replication_lag, 1)?.or(default.max_replication_lag),
        },
        max_metric_collections: source
            .count("max_metric_collections", &table.max_metric_collections, 1_000_000)?
            .unwrap_or(default.max_metric_collections),
        token: source.secret("token", [&table.token, &table.token_file, &table.token_env])?,
        pace: source.choice_or_default("pace", &table.pace, &[("adaptive", Pace::Adaptive), ("full", Pace::Full)])?,
        watch: table.watch,
        log_format: source.choice_or_default("log_format", &table.log_format, &formats)?,
    })
}

fn audit(source: &SourceFile, table: &file::AuditTable) -> Checked<AuditSettings> {
    let default = AuditSettings::default();
    Ok(AuditSettings {
        concurrency: source.count("concurrency", &table.concurrency, 64)?.unwrap_or(default.concurrency),
        query_timeout: source
            .at_least("query_timeout", &table.query_timeout, Duration::from_millis(1))?
            .unwrap_or(default.query_timeout),
        count_limit: source.count("count_limit", &table.count_limit, 1_000_000_000)?.unwrap_or(default.count_limit),
    })
}

fn archives(files: &[&Parsed], config: &Config) -> Checked<BTreeMap<String, Arc<ArchiveConfig>>> {
    let (mut archives, mut subject_fields) = (BTreeMap::<_, Arc<ArchiveConfig>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (namespace, fields) in config.subjects.values().flat_map(|subject| &subject.0) {
        subject_fields.entry(namespace.clone()).or_default().extend_from_slice(fields);
    }
    for (source, file) in files {
        for (key, table) in &file.archives {
            let name = key.get_ref().trim().to_owned();
            let is_taken = name.eq_ignore_ascii_case("none") || archives.contains_key(&name);
            let problem = format!("the archive name `{name}` is taken");
            source.refuse_if(is_taken, key.span(), &problem, "choose another name")?;
            let subject_fields = subject_fields.clone();
            let archive = ArchiveConfig { subject_fields, ..archive::validate(source, name.clone(), table)? };
            let keys = |one: &ArchiveConfig| (one.encryption.is_some(), one.signing_key.is_some());
            let differs = archives.values().any(|one| one.location == archive.location && keys(one) != keys(&archive));
            let fix = "give both the same `encryption` and `signing_key_file`";
            source.refuse_if(differs, key.span(), "another archive has the same `url`, and other keys", fix)?;
            archives.insert(name, Arc::new(archive));
        }
    }
    Ok(archives)
}
