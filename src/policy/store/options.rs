//! An object store's `options`. They are checked on loading as far as they are written in the policy file, and again
//! once files and the environment have been read. No error here quotes a value.

use std::{collections::BTreeMap, env, time::Duration};

use super::{
    bucket::Provider,
    keys::{OptionKind, SignIn, parse_timeout},
};
use crate::policy::{Checked, PolicyError, Secret, SecretOrigin, SecretSource};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreOptions {
    provider: Provider,
    /// Of the archive's `url`.
    place: String,
    sources: BTreeMap<&'static str, (OptionKind, SecretSource)>,
}

/// The options with their values. A switch that is off is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreSettings(BTreeMap<&'static str, (OptionKind, Secret)>);

/// `None` is a value that has not been read yet.
type Values = BTreeMap<&'static str, Option<Secret>>;

impl StoreOptions {
    pub fn new(
        provider: Provider,
        place: String,
        sources: BTreeMap<&'static str, (OptionKind, SecretSource)>,
    ) -> Checked<Self> {
        let options = Self { provider, place, sources };
        options.checked_values(|source| matches!(source.origin, SecretOrigin::Inline(_)))?;
        Ok(options)
    }

    /// Each option from the variable of its name, such as `AWS_ACCESS_KEY_ID` for `access_key_id`.
    pub fn from_environment(provider: Provider) -> Checked<Self> {
        let prefix = match provider {
            Provider::S3 => "AWS",
            Provider::Azure => "AZURE_STORAGE",
            Provider::Google => "GOOGLE",
        };
        let source = |(name, kind): (&'static str, OptionKind)| {
            // The names that the providers' own tools read.
            let others: &[&str] = match name {
                "endpoint" => &["endpoint_url_s3", "endpoint_url"],
                "region" => &["default_region"],
                "account_name" => &["account"],
                "account_key" => &["key"],
                _ => &[],
            };
            let mut variables = [&name].into_iter().chain(others).map(|one| format!("{prefix}_{one}").to_uppercase());
            let variable = variables.find(|variable| env::var_os(variable).is_some_and(|value| !value.is_empty()))?;
            let place = format!("${variable}");
            Some((name, (kind, SecretSource { place, origin: SecretOrigin::Environment(variable) })))
        };
        let example = format!("{prefix}_{}", provider.sign_ins()[0].needs[0].to_uppercase());
        let options = Self::new(provider, "--url".to_owned(), provider.keys().filter_map(source).collect());
        options.and_then(|options| options.read().map(|_| options)).map_err(|error| {
            let shown = format!("{error}\n   = help: with --url, each option is a variable, such as {example}");
            PolicyError { shown, ..error }
        })
    }

    pub fn read(&self) -> Checked<StoreSettings> {
        let values = self.checked_values(|_| true)?.into_iter();
        Ok(StoreSettings(values.filter_map(|(name, value)| Some((name, (self.sources[name].0, value?)))).collect()))
    }

    /// Names the endpoint or account without reading anything, so that the name is the same for every command.
    pub fn service(&self) -> Option<String> {
        let (kind, source) = self.sources.get("endpoint").or(self.sources.get("account_name"))?;
        match &source.origin {
            SecretOrigin::Inline(value) => kind.normalise(value.expose()).ok(),
            SecretOrigin::File(path) => Some(format!("<{}>", path.file_name()?.display())),
            SecretOrigin::Environment(name) => Some(format!("${name}")),
        }
    }

    pub fn error(&self, name: &str, problem: &str, fix: &str) -> PolicyError {
        PolicyError::at_place(self.sources.get(name).map_or(&self.place, |(_, source)| &source.place), problem, fix)
    }

    fn checked_values(&self, should_read: impl Fn(&SecretSource) -> bool) -> Checked<Values> {
        let mut values = Values::new();
        for (name, (kind, source)) in &self.sources {
            let value = should_read(source).then(|| source.read()).transpose()?;
            let value = value.map(|value| kind.normalise(value.expose())).transpose();
            let value = value.map_err(|fix| self.error(name, &format!("the option `{name}` is not valid"), fix))?;
            if *kind != OptionKind::Switch || value.as_deref() != Some("false") {
                values.insert(name, value.as_deref().map(Secret::new));
            }
        }
        // A switch that has not been read may be off, and then clashes with nothing.
        if values.get("instance_identity") != Some(&None) {
            self.check_sign_in(&values)?;
        }
        self.check_agreement(&values)?;
        Ok(values)
    }

    fn check_sign_in(&self, values: &Values) -> Checked<()> {
        let ways = self.provider.sign_ins();
        let given: Vec<&str> = values.keys().copied().filter(|name| ways.iter().any(|way| way.uses(name))).collect();
        let Some(first) = given.first() else {
            let usual = ways[0].needs.join(" and ");
            let fix = format!("add {usual} to `options`, or instance_identity = true to use this machine's own");
            return Err(self.error("url", "the store has no credentials", &fix));
        };
        let missing = |way: &SignIn| way.needs.iter().copied().filter(|name| !given.contains(name)).collect::<Vec<_>>();
        let fitting = ways.iter().filter(|way| given.iter().all(|name| way.uses(name)));
        let gaps: Vec<String> = fitting.map(|way| missing(way).join(" and ")).collect();
        if gaps.is_empty() {
            let problem = format!("the credentials mix several ways to sign in: {}", given.join(", "));
            return Err(self.error(first, &problem, "keep the options of one"));
        }
        if !gaps.iter().any(String::is_empty) {
            return Err(self.error(first, "the credentials are incomplete", &format!("add {}", gaps.join(", or "))));
        }
        Ok(())
    }

    fn check_agreement(&self, values: &Values) -> Checked<()> {
        let has = |name: &str| values.contains_key(name);
        let value = |name: &str| values.get(name).and_then(Option::as_ref).map(Secret::expose);
        let encryption = value("server_side_encryption");
        let may_encrypt_by =
            |way: &str| has("server_side_encryption") && encryption.is_none_or(|chosen| chosen.starts_with(way));
        let (unused, use_kms) = ("would be ignored", "add server_side_encryption = \"aws:kms\"");
        let for_kms = ["sse_kms_key_id", "sse_bucket_key_enabled"].into_iter().find(|name| has(name));
        let (name, problem, fix) = if self.provider == Provider::Azure && !has("account_name") {
            ("account_name", "is missing", "add the storage account's name to `options`")
        } else if value("endpoint").is_some_and(|url| url.starts_with("http:")) && !has("allow_http") {
            ("endpoint", "is not encrypted", "write https://, or add allow_http = true")
        } else if value("container_credentials_relative_uri").is_some_and(|path| !path.starts_with('/')) {
            ("container_credentials_relative_uri", "is not a path", "start it with /")
        } else if let Some(name) = for_kms.filter(|_| !may_encrypt_by("aws:kms")) {
            (name, unused, use_kms)
        } else if has("sse_customer_key_base64") && !may_encrypt_by("sse-c") {
            ("sse_customer_key_base64", unused, "add server_side_encryption = \"sse-c\"")
        } else if encryption == Some("sse-c") && !has("sse_customer_key_base64") {
            ("server_side_encryption", "needs a key", "add sse_customer_key_base64")
        } else {
            return Ok(());
        };
        Err(self.error(name, &format!("the option `{name}` {problem}"), fix))
    }
}

impl StoreSettings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|(_, value)| value.expose())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(name, (_, value))| (*name, value.expose()))
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.get("timeout").and_then(parse_timeout)
    }

    /// `text` with every secret among these settings taken out.
    pub fn redact(&self, text: String) -> String {
        let secrets = self.0.values().filter(|(kind, _)| kind.is_secret());
        secrets.fold(text, |text, (_, secret)| text.replace(secret.expose(), "<secret>"))
    }
}
