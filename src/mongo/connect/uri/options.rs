//! What becomes of each option. One that is not listed is refused, since it might be about security.

use std::collections::BTreeMap;

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

#[derive(Clone, Copy)]
enum Rule {
    Text,
    Path,
    /// A flag or a number, which the driver checks. It takes only `true` and `false` in lower case.
    Word,
    Mechanism,
    /// A list, of which the driver gets zstd.
    Compressors,
    Ignore,
    /// A TLS setting that the driver lacks. Only the value that says what it does anyway is accepted.
    FixedTls(&'static str, &'static str),
    Refuse(&'static str),
}

/// Far above any real name. An unknown one is quoted, and compared with every known one.
const MAX_NAME_BYTES: usize = 100;
const NO_REVOCATION: &str = "revocation is never checked; remove the option if that is acceptable";
const MECHANISMS: [&str; 6] = ["SCRAM-SHA-256", "SCRAM-SHA-1", "MONGODB-X509", "MONGODB-AWS", "PLAIN", "MONGODB-OIDC"];
const SECRETS: [&str; 2] = ["tlsCertificateKeyFilePassword", "authMechanismProperties"];

/// Names are separated by spaces.
const RULES: &[(&str, Rule)] = &[
    ("appName authSource authMechanismProperties replicaSet serverMonitoringMode srvServiceName", Rule::Text),
    ("tlsCAFile tlsCertificateKeyFile", Rule::Path),
    ("tlsCertificateKeyFilePassword", Rule::Text),
    ("compressors", Rule::Compressors),
    ("tls ssl tlsInsecure tlsAllowInvalidCertificates directConnection loadBalanced heartbeatFrequencyMS", Rule::Word),
    ("connectTimeoutMS serverSelectionTimeoutMS localThresholdMS maxIdleTimeMS srvMaxHosts", Rule::Word),
    ("authMechanism", Rule::Mechanism),
    // The guarantees decide these.
    ("w wtimeoutMS wtimeout journal j fsync safe readConcernLevel retryWrites retryReads", Rule::Ignore),
    ("readPreference readPreferenceTags maxStalenessSeconds maxStaleness slaveOk", Rule::Ignore),
    // Each command has its own deadline, and a small pool would let deletes starve the renewal of a lease.
    ("timeoutMS socketTimeoutMS waitQueueTimeoutMS waitQueueMultiple waitQueueSize", Rule::Ignore),
    ("maxPoolSize minPoolSize maxConnecting maxLifeTimeMS", Rule::Ignore),
    ("adaptiveRetries maxAdaptiveRetries enableOverloadRetargeting", Rule::Ignore),
    // Documents stay raw BSON, and the rest tunes other drivers.
    ("uuidRepresentation guids tz_aware unicode_decode_error_handler", Rule::Ignore),
    ("zlibCompressionLevel zstdCompressionLevel serverSelectionTryOnce socketCheckIntervalMS", Rule::Ignore),
    ("heartbeatIntervalMS heartbeatTimeoutMS ipv6 keepAlive autoReconnect streamType", Rule::Ignore),
    ("useNewUrlParser useUnifiedTopology", Rule::Ignore),
    (
        "tlsAllowInvalidHostnames sslInvalidHostNameAllowed",
        Rule::FixedTls("false", "connect by a name that is in the server's certificate, and remove the option"),
    ),
    ("sslValidate sslVerifyCertificate", Rule::FixedTls("true", "trust the server's CA with tlsCAFile instead")),
    ("tlsDisableOCSPEndpointCheck tlsDisableCertificateRevocationCheck", Rule::FixedTls("true", NO_REVOCATION)),
    ("tlsCRLFile sslCRL", Rule::Refuse(NO_REVOCATION)),
    ("sslCA sslCAFile ssl_ca_certs sslCertificateAuthorityFile", Rule::Refuse("write tlsCAFile")),
    (
        "sslCert sslKey sslPEMKeyFile ssl_certfile ssl_keyfile sslClientCertificateKeyFile tlsCertificateFile \
         tlsPrivateKeyFile",
        Rule::Refuse("put the certificate and its key in one file, and name it in tlsCertificateKeyFile"),
    ),
    ("sslClientCertificateKeyPassword sslPEMKeyPassword sslPass", Rule::Refuse("write tlsCertificateKeyFilePassword")),
    ("tlsUseSystemCA", Rule::Refuse("name the system's bundle of certificates in tlsCAFile")),
    ("proxyHost proxyPort proxyUsername proxyPassword", Rule::Refuse("connect without a SOCKS proxy")),
    ("connect", Rule::Refuse("remove it, or write directConnection=true in place of connect=direct")),
];

#[derive(Default)]
pub(super) struct Options {
    /// With decoded values.
    pub kept: BTreeMap<&'static str, String>,
    pub ignored: Vec<&'static str>,
}

impl Options {
    pub fn parse(query: &str) -> Result<Self, String> {
        let (mut options, mut implies_tls) = (Self::default(), false);
        for (position, pair) in (1..).zip(option_pairs(query)) {
            let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            let Some((written, value)) = pair.split_once('=').filter(|(name, _)| is_name(name)) else {
                return Err(format!("option {position} is not of the form name=value; fix or remove it"));
            };
            if written.len() > MAX_NAME_BYTES {
                let problem = format!("is longer than {MAX_NAME_BYTES} bytes");
                return Err(format!("the name of option {position} {problem}; fix or remove it"));
            }
            // Studio 3T keeps its own settings in the URIs that it exports.
            let (name, rule) = match rule_for(written) {
                Some(known) => known,
                None if written.starts_with("3t.") && !written.starts_with("3t.ss") => ("3t.*", Rule::Ignore),
                // It may be the rest of a secret that holds a separator.
                None if let Some(secret) = SECRETS.iter().find(|name| options.kept.contains_key(**name)) => {
                    return Err(format!("option {position} is unknown; in `{secret}`, write & as %26 and ; as %3B"));
                }
                None => return Err(unknown(written)),
            };
            implies_tls |= matches!(rule, Rule::FixedTls(..));
            match judge(rule, value).map_err(|problem| format!("the option `{name}` {problem}"))? {
                // The driver refuses any repeat, and does not say of what.
                Some(value) if *options.kept.entry(name).or_insert(value.clone()) != value => {
                    return Err(format!("the option `{name}` is given twice, with different values; keep one"));
                }
                None if matches!(rule, Rule::Ignore | Rule::Compressors) && !options.ignored.contains(&name) => {
                    options.ignored.push(name)
                }
                _ => {}
            }
        }
        if implies_tls && !options.kept.contains_key("ssl") {
            options.kept.entry("tls").or_insert("true".into());
        }
        Ok(options)
    }

    pub fn for_driver(&self) -> String {
        let pair = |(name, value): (&&str, &String)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        self.kept.iter().map(pair).join("&")
    }
}

/// Whether what looks like the options may be the end of a password that holds a `?`.
pub(super) fn has_stray_at_sign(query: &str) -> bool {
    option_pairs(query).filter(|pair| pair.contains('@')).any(|pair| {
        let rule = pair.split_once('=').and_then(|(name, _)| rule_for(name));
        !matches!(rule, Some((_, Rule::Text | Rule::Path | Rule::Refuse(_))))
    })
}

/// The `name=value` parts of a query. Java and C# also separate with `;`, and XML files write `&amp;`.
pub fn option_pairs(query: &str) -> impl Iterator<Item = &str> {
    query.split("&amp;").flat_map(|part| part.split(['&', ';'])).map(str::trim).filter(|pair| !pair.is_empty())
}

fn known() -> impl Iterator<Item = (&'static str, Rule)> {
    RULES.iter().flat_map(|(names, rule)| names.split(' ').map(|name| (name, *rule)))
}

fn rule_for(written: &str) -> Option<(&'static str, Rule)> {
    known().find(|(name, _)| name.eq_ignore_ascii_case(written))
}

fn unknown(written: &str) -> String {
    let distance = |name: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &written.to_lowercase());
    let nearest = known().map(|(name, _)| (distance(name), name)).min();
    let meant = nearest.filter(|(distance, name)| *distance <= 2 && distance * 3 <= name.len());
    let fix = meant.map_or("remove it".into(), |(_, name)| format!("did you mean {name}?"));
    format!("the option `{written}` is unknown; {fix}")
}

/// The value for the driver, if it is to get one.
fn judge(rule: Rule, written: &str) -> Result<Option<String>, String> {
    let value = percent_decode_str(written).decode_utf8_lossy();
    let (lower, upper) = (value.to_lowercase(), value.to_uppercase());
    let has_swallowed = written.contains(if matches!(rule, Rule::Path) { &['?'][..] } else { &['?', '='] });
    match rule {
        Rule::Refuse(fix) => Err(format!("is not supported; {fix}")),
        _ if has_swallowed => Err("runs into the next one; put & between options, and write a real = as %3D".into()),
        Rule::Ignore => Ok(None),
        Rule::Compressors => Ok(lower.split(',').map(str::trim).find(|name| *name == "zstd").map(str::to_owned)),
        _ if value.is_empty() => Err("has no value; give it one, and in a shell put the URI in single quotes".into()),
        Rule::Text | Rule::Path => Ok(Some(value.into())),
        Rule::Word => Ok(Some(lower)),
        // Compass writes this for "negotiate".
        Rule::Mechanism if upper == "DEFAULT" => Ok(None),
        Rule::Mechanism if MECHANISMS.contains(&upper.as_str()) => Ok(Some(upper)),
        Rule::Mechanism => Err(format!("must be one of {}", MECHANISMS.join(", "))),
        Rule::FixedTls(fixed, _) if lower == fixed => Ok(None),
        Rule::FixedTls(fixed, fix) => Err(format!("can only be {fixed}; {fix}")),
    }
}
