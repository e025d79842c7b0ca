//! The files that a URI names. The driver takes a CA file with no certificate, and does not say which file it missed.

use std::path::Path;

use mongodb::options::TlsOptions;

use crate::policy::read_bytes;

/// Several times a system's whole bundle of certificates.
const MAX_FILE_BYTES: usize = 1 << 20;
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----";

pub(super) fn check(tls: &TlsOptions) -> Result<(), String> {
    if let Some(path) = &tls.ca_file_path {
        read_certificates("tlsCAFile", path)?;
    }
    let Some(path) = &tls.cert_key_file_path else { return Ok(()) };
    let text = read_certificates("tlsCertificateKeyFile", path)?;
    let problem = if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        "holds an encrypted key; decrypt it with `openssl pkey`, and let only this user read the file"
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
