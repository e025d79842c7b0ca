//! `init`: a first policy file, from what is on the server.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::{Exit, Failure, SourceOption, connect, printable};
use crate::{
    audit::{draft, quoted},
    mongo::connect::option_pairs,
    policy::Config,
    retention::observe,
};

const ELSEWHERE: &str = "\
# The login is left out, so that this file holds no secret. Put the whole URI in a file or the environment, and use one
# of these in place of `uri`:
# uri_file = \"/etc/retentiond/mongodb-uri\"
# uri_env = \"MONGODB_URI\"
";
const FROM_ENVIRONMENT: &str =
    "# The URI may hold a secret, so set it in the environment.\nuri_env = \"MONGODB_URI\"\n";

#[derive(clap::Args)]
pub struct InitArgs {
    #[command(flatten)]
    source: SourceOption,
    /// Write to this new file instead of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(args: &InitArgs) -> Result<Exit, Failure> {
    let config = Config { policies: Vec::new(), ..args.source.load()? };
    let mongo = connect(&config).await?;
    let observation = observe(&mongo, &config).await?;
    let uri = config.uri.read()?;
    let mongodb = connection(uri.expose());
    let text = draft::policy_file(&mongodb, &observation);
    match &args.output {
        Some(path) => write_new(path, &text)?,
        None => io::stdout().write_all(text.as_bytes())?,
    }
    if mongodb.contains("uri_env") {
        writeln!(io::stderr(), "note: the login is not in the file; its [mongodb] table says where to put it")?;
    }
    let Some(first) = draft::unseen(&observation).into_iter().next() else { return Ok(Exit::Fine) };
    Err(Failure::incomplete(format!("the file is incomplete; its comments say what is missing. {}", printable(&first))))
}

fn write_new(path: &Path, text: &str) -> Result<(), Failure> {
    let shown = path.display();
    match File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Ok(()) => Ok(writeln!(io::stderr(), "Wrote {shown}. Next: retentiond audit --config {shown}")?),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(Failure::usage(format!("{shown} exists, and is never overwritten; name a new file")))
        }
        Err(error) => Err(Failure::incomplete(format!("cannot write {shown}: {error}"))),
    }
}

/// The body of `[mongodb]`, with no secret in it.
fn connection(uri: &str) -> String {
    let (address, options) = uri.split_once('?').unwrap_or((uri, ""));
    // With an `@` after the `?`, either of them may be part of a password.
    let Some((scheme, rest)) = address.split_once("://").filter(|_| !options.contains('@')) else {
        return FROM_ENVIRONMENT.into();
    };
    let (login, hosts) = rest.rsplit_once('@').unwrap_or(("", rest));
    let is_named = |option: &str, words: &[&str]| {
        let name = option.split('=').next().unwrap_or_default().to_lowercase();
        words.iter().any(|word| name.contains(word))
    };
    let has_secret =
        login.contains(':') || option_pairs(options).any(|option| is_named(option, &["password", "properties"]));
    if !has_secret {
        return format!("uri = {}\n", quoted(uri));
    }
    let is_public = |option: &&str| !is_named(option, &["auth", "password", "proxyusername"]);
    let options: Vec<&str> = option_pairs(options).filter(is_public).collect();
    let public = format!("{scheme}://{hosts}{}{}", if options.is_empty() { "" } else { "?" }, options.join("&"));
    format!("uri = {}\n{ELSEWHERE}", quoted(&public))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_reaches_the_file() {
        for uri in [
            "mongodb://u:hunter2@a:1,b:2/db?authSource=admin&replicaSet=rs",
            "mongodb://u:hunter2?hunter2@a/",
            "mongodb://a/?tls=true&tlsCertificateKeyFilePassword=hunter2",
            "mongodb://a/?tlsCertificateKeyFilePassword=hunter2@hunter2",
            "mongodb+srv://a.example/?authMechanism=MONGODB-AWS&authMechanismProperties=AWS_SESSION_TOKEN:hunter2",
            "mongodb://a/?tls=true;authMechanismProperties=TOKEN_RESOURCE:hunter2",
        ] {
            assert!(!connection(uri).contains("hunter2"), "{}", connection(uri));
        }
        let kept = connection("mongodb://u:p@a:1,b:2/db?authSource=admin&replicaSet=rs");
        assert!(kept.starts_with("uri = \"mongodb://a:1,b:2/db?replicaSet=rs\"\n"), "{kept}");
    }

    #[test]
    fn tls_is_kept_whatever_separates_the_options() {
        for separator in ["&", ";", "&amp;"] {
            let kept = connection(&format!("mongodb://u:p@a/?authSource=admin{separator}tls=true"));
            assert!(kept.starts_with("uri = \"mongodb://a/?tls=true\"\n"), "{kept}");
        }
    }
}
