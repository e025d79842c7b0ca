//! From a URI as people paste it to one that the driver takes. No message here quotes the login or a secret value.

mod options;
#[cfg(test)]
mod properties;

use std::path::Path;

use mongodb::options::{AuthMechanism, ConnectionString, HostInfo, Tls, TlsOptions};

use self::options::Options;
pub use self::options::option_pairs;
use super::{error::MongoError, imitation::Imitation};
use crate::policy::{Secret, read_bytes};

const FORM: &str = "write it as mongodb://user:password@host:27017/?option=value";
const ENCODE: &str = "the user or password has a character that must be percent-encoded; \
write @ as %40, : as %3A, / as %2F, ? as %3F, # as %23, [ as %5B, ] as %5D and % as %25";
const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];
/// Several times a system's whole bundle of certificates.
const MAX_FILE_BYTES: usize = 1 << 20;
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----";

pub struct Uri {
    pub connection: ConnectionString,
    warnings: Vec<String>,
}

/// Checks a URI and the files that it names, without the network. Returns warnings.
pub fn check_uri(uri: &Secret) -> Result<Vec<String>, MongoError> {
    Ok(Uri::load(uri)?.warnings)
}

impl Uri {
    pub fn load(uri: &Secret) -> Result<Self, MongoError> {
        let uri = Self::parse(uri.expose()).map_err(MongoError::Uri)?;
        if let Some(Tls::Enabled(tls)) = &uri.connection.tls {
            check_tls_files(tls).map_err(MongoError::Uri)?;
        }
        Ok(uri)
    }

    fn parse(pasted: &str) -> Result<Self, String> {
        // Env files and copied source code leave their quotes on.
        let text = pasted.strip_prefix(QUOTES).map_or(pasted, |rest| rest.strip_suffix(QUOTES).unwrap_or(rest).trim());
        let Some((scheme @ ("mongodb" | "mongodb+srv"), rest)) = text.split_once("://") else {
            return Err(format!("it must start with mongodb:// or mongodb+srv://, with no command before it; {FORM}"));
        };
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, place) = address.rsplit_once('@').unwrap_or(("", address));
        // First, since nothing else that is wrong with such a URI is worth correcting.
        if let Some(imitation) = place.split('/').next().unwrap_or_default().split(',').find_map(Imitation::at) {
            return Err(format!("its host is {imitation}"));
        }
        if options::has_stray_at_sign(query) {
            return Err(format!("an @ follows the first ?, so an option's value or {ENCODE}"));
        }
        check_login(login)?;
        // The driver would take `/shop&tls=true` for the name of a database, and connect without TLS.
        if place.contains('=') {
            return Err(format!("its options must follow a ?; {FORM}"));
        }
        if place.contains(|c: char| c.is_whitespace() || QUOTES.contains(&c) || "<>".contains(c)) {
            return Err(format!("the host or database holds a space, a quote or a placeholder; {FORM}"));
        }
        let options = Options::parse(query)?;
        // The driver's messages name its rule and quote nothing from the URI.
        let mut connection = ConnectionString::parse(format!("{scheme}://{address}?{}", options.for_driver()))
            .map_err(|error| error.kind.to_string().replace("An invalid argument was provided: ", ""))?;
        check_combination(&connection, &options)?;
        let mut warnings = Vec::new();
        // The driver sends this name in a field that servers refuse. Without it, they take the certificate's subject.
        if let Some(login) = &mut connection.credential
            && login.mechanism == Some(AuthMechanism::MongoDbX509)
            && login.username.take().is_some()
        {
            warnings.push("the user in the URI has no effect: x.509 logs in as the certificate's subject".into());
        }
        if !options.ignored.is_empty() {
            warnings.push(format!("these options of the URI have no effect: {}", options.ignored.join(", ")));
        }
        if matches!(&connection.tls, Some(Tls::Enabled(tls)) if tls.allow_invalid_certificates == Some(true)) {
            warnings.push("the URI turns off the check of the server's certificate; use tlsCAFile instead".into());
        }
        Ok(Self { connection, warnings })
    }
}

/// Guessing what an unencoded login means could send part of a password out as a host name.
fn check_login(login: &str) -> Result<(), String> {
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    for (what, text) in [("user", user), ("password", password)] {
        if text.starts_with('<') && text.ends_with('>') {
            return Err(format!(
                "the {what} is a placeholder in angle brackets; put the real {what} there, \
                 without the brackets (a real < is written %3C)"
            ));
        }
        // The driver judges the encoding, but panics at a % before a character of several bytes.
        let may_panic = text.split('%').skip(1).any(|rest| !rest.is_char_boundary(2));
        if may_panic || ConnectionString::parse(format!("mongodb://user:{text}@host")).is_err() {
            return Err(ENCODE.into());
        }
    }
    Ok(())
}

/// What the driver's parser lets pass. The driver finds it only when it connects, or not at all.
fn check_combination(connection: &ConnectionString, options: &Options) -> Result<(), String> {
    let has_key = matches!(&connection.tls, Some(Tls::Enabled(tls)) if tls.cert_key_file_path.is_some());
    let has_seeds = matches!(&connection.host_info, HostInfo::HostIdentifiers(hosts) if hosts.len() > 1);
    let (is_direct, is_balanced) = (connection.direct_connection == Some(true), connection.load_balanced == Some(true));
    let mechanism = connection.credential.as_ref().and_then(|login| login.mechanism.as_ref());
    let lacks_password = connection.credential.as_ref().is_some_and(|login| login.password.is_none());
    let problem = match mechanism {
        Some(AuthMechanism::MongoDbX509) if !has_key => {
            "`authMechanism=MONGODB-X509` needs a certificate; add tlsCertificateKeyFile"
        }
        // Otherwise the driver would look for credentials by itself, as far as the cloud's metadata address.
        Some(AuthMechanism::MongoDbAws) if lacks_password => {
            "`authMechanism=MONGODB-AWS` needs an access key; write KEY_ID:SECRET@ before the host, percent-encoded"
        }
        None if options.kept.get("authSource").is_some_and(|source| source == "$external") => {
            "`authSource=$external` needs a mechanism; add authMechanism=MONGODB-X509, MONGODB-AWS, or PLAIN for LDAP"
        }
        None | Some(AuthMechanism::ScramSha1 | AuthMechanism::ScramSha256) if lacks_password => {
            "it has a user but no password, and retentiond never prompts; write user:password@ before the host"
        }
        _ if connection.heartbeat_frequency.is_some_and(|period| period.as_millis() < 500) => {
            "`heartbeatFrequencyMS` must be 500 or more"
        }
        _ if is_direct && has_seeds => "`directConnection=true` takes one host; remove the option",
        _ if is_balanced && (has_seeds || is_direct || connection.replica_set.is_some()) => {
            "`loadBalanced=true` takes one host, and neither replicaSet nor directConnection"
        }
        _ => return Ok(()),
    };
    Err(problem.into())
}

/// The driver takes a CA file with no certificate, and does not say which file it missed.
fn check_tls_files(tls: &TlsOptions) -> Result<(), String> {
    if let Some(path) = &tls.ca_file_path {
        read_certificates("tlsCAFile", path)?;
    }
    let Some(path) = &tls.cert_key_file_path else { return Ok(()) };
    let text = read_certificates("tlsCertificateKeyFile", path)?;
    let (is_encrypted, has_password) =
        (text.contains("BEGIN ENCRYPTED PRIVATE KEY"), tls.tls_certificate_key_file_password.is_some());
    let problem = if text.contains("Proc-Type: 4,ENCRYPTED") {
        "holds a key that is encrypted in OpenSSL's old format; convert it with `openssl pkcs8 -topk8`"
    } else if is_encrypted && !has_password {
        "holds an encrypted key; add tlsCertificateKeyFilePassword"
    } else if has_password && !is_encrypted {
        "holds no encrypted key; remove tlsCertificateKeyFilePassword"
    } else if !text.contains("PRIVATE KEY-----") {
        "holds no private key; put the certificate and its key in this one file"
    } else {
        return Ok(());
    };
    Err(format!("tlsCertificateKeyFile {path:?} {problem}"))
}

fn read_certificates(option: &str, path: &Path) -> Result<String, String> {
    let bytes = read_bytes(path, MAX_FILE_BYTES).map_err(|error| {
        format!("cannot read {option} {path:?}: {error}; give the full path of a file that this user can read")
    })?;
    let bytes = bytes.ok_or_else(|| format!("{option} {path:?} is larger than 1 MiB; name a PEM file"))?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
        .filter(|text| text.contains(CERTIFICATE))
        .ok_or_else(|| format!("{option} {path:?} holds no certificate; it must be a PEM file, with {CERTIFICATE}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Uri {
        Uri::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    #[test]
    fn srv_uris_from_atlas_keep_tls() {
        for options in [
            "retryWrites=true&w=majority&appName=Cluster0",
            "authSource=%24external&authMechanism=MONGODB-X509&tlsCertificateKeyFile=/a@b/c.pem",
        ] {
            let login = if options.contains("X509") { "" } else { "u:p@" };
            let uri = parsed(&format!("mongodb+srv://{login}cluster0.example.invalid/?{options}"));
            assert!(matches!(uri.connection.tls, Some(Tls::Enabled(_))));
        }
    }

    #[test]
    fn tls_survives_every_spelling() {
        for query in ["SSL=True", "w=1;tls=true", "w=1&amp;tls=true", "tls=true&ssl=true&tls=true&", "sslValidate=true"]
        {
            let uri = parsed(&format!("'mongodb://127.0.0.1?{query}'"));
            assert!(matches!(uri.connection.tls, Some(Tls::Enabled(_))), "{query}");
        }
    }

    #[test]
    fn zstd_and_aws_keys_reach_the_driver() {
        let aws = "authSource=%24external&authMechanism=MONGODB-AWS&authMechanismProperties=AWS_SESSION_TOKEN:t%2B";
        let Uri { connection, warnings } = parsed(&format!("mongodb://id:a%2Fb@h/?{aws}&compressors=snappy,ZSTD"));
        let login = connection.credential.unwrap();
        assert_eq!((login.mechanism, login.password), (Some(AuthMechanism::MongoDbAws), Some("a/b".into())));
        assert_eq!(login.mechanism_properties, Some(bson::doc! { "AWS_SESSION_TOKEN": "t+" }));
        assert_eq!((connection.compressors.unwrap().len(), warnings.len()), (1, 0));
        assert!(parsed("mongodb://h/?compressors=zlib").warnings[0].ends_with("compressors"));
    }

    #[test]
    fn nothing_that_weakens_reaches_the_driver() {
        let weak = "w=0&journal=false&readPreference=secondary&readConcernLevel=available&retryWrites=false";
        let Uri { connection, warnings } = parsed(&format!("mongodb://127.0.0.1/?{weak}"));
        assert_eq!(connection, parsed("mongodb://127.0.0.1").connection);
        assert!(warnings[0].ends_with("w, journal, readPreference, readConcernLevel, retryWrites"), "{warnings:?}");
    }

    #[test]
    fn a_refusal_names_the_fault_and_no_secret() {
        for (rest, named) in [
            ("u:hun/ter2@h", "percent-encoded"),
            ("u:hun@ter2@h", "percent-encoded"),
            ("u:hun?ter2=x@h", "percent-encoded"),
            ("u:1?ter2=x&w=1@h", "percent-encoded"),
            ("u:hunter2%@h", "percent-encoded"),
            ("u:hunter2%aé@h", "percent-encoded"),
            ("u:<db_password>@h", "placeholder"),
            ("u:<hunter2>@h", "placeholder"),
            ("u:hunter2", "port"),
            ("u@h", "no password"),
            ("u:hunter2@h/shop&tls=true", "must follow a ?"),
            ("h/\" --password hunter2", "a space"),
            ("h/?w=1?tls=true", "`w`"),
            ("h/?appName=a tls=true", "`appName`"),
            ("h/?hunter2", "option 1"),
            ("h/?bogus=hunter2", "`bogus`"),
            ("h/?tlsCAFiel=x", "tlsCAFile"),
            ("h/?tls=yes", "`tls`"),
            ("h/?tls=true&ssl=false", "tls"),
            ("h/?tls=true&tls=false", "`tls`"),
            ("h/?tls=false&tlsCAFile=x", "tlsCAFile"),
            ("h/?authSource=", "`authSource`"),
            ("h/?authSource=$external", "authMechanism"),
            ("h/?authMechanism=MONGODB-X509", "tlsCertificateKeyFile"),
            ("h/?authMechanism=MONGODB-AWS&authMechanismProperties=AWS_SESSION_TOKEN:hunter2", "access key"),
            ("h/?tlsCertificateKeyFilePassword=hun@&ter2=x", "`tlsCertificateKeyFilePassword`"),
            ("h/?tlsAllowInvalidHostnames=true", "`tlsAllowInvalidHostnames`"),
            ("h/?tlsDisableOCSPEndpointCheck=false", "`tlsDisableOCSPEndpointCheck`"),
            ("h/?tlsCRLFile=x", "`tlsCRLFile`"),
            ("h/?ssl_ca_certs=x", "tlsCAFile"),
            ("h/?proxyHost=p&proxyPassword=hunter2", "`proxyHost`"),
            ("h/?heartbeatFrequencyMS=1", "`heartbeatFrequencyMS`"),
            ("a,b/?directConnection=true", "directConnection"),
        ] {
            let Err(error) = Uri::parse(&format!("mongodb://{rest}")) else { panic!("{rest} was accepted") };
            assert!(error.contains(named) && !error.contains("ter2") && !error.contains('\n'), "{rest}: {error}");
        }
        assert!(Uri::parse("mongosh mongodb://u:hunter2@h").is_err_and(|error| error.contains("no command")));
    }
}
