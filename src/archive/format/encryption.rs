//! Encryption in the age format. A data file is an age file. Any other file stays JSON with a checksum, and has the
//! age file of its plain form in the field `age`: that tells a wrong key from damage.

use std::io::{self, Read, Write};

use age::{DecryptError, Decryptor, Encryptor, IdentityFile};
use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;

use super::{Damage, Digest, Sealed};
use crate::policy::{Encryption, PolicyError, age_recipient};

const FIELD: &str = "age";
/// An age file does not say whom it is encrypted to.
const KEYS_FIELD: &str = "recipients_digest";

pub struct AgeKeys {
    identities: Vec<Box<dyn age::Identity + Send + Sync>>,
    recipients: Vec<Box<dyn age::Recipient + Send + Sync>>,
    /// Of the recipients, in order.
    pub public_keys: Vec<String>,
}

/// The most that a file of `size` bytes can have once it is encrypted.
pub fn encrypted_size_limit(size: u64) -> u64 {
    size + size / 2 + (1 << 20)
}

impl AgeKeys {
    pub fn read(Encryption { identities: source, recipients }: &Encryption) -> Result<Self, PolicyError> {
        let fail = |problem, fix| PolicyError::at_place(&source.place, problem, fix);
        let no_key = || {
            let fix = "name the file that `age-keygen -o FILE` wrote, with a line that starts with AGE-SECRET-KEY-";
            fail("the file holds something other than age secret keys without a passphrase", fix)
        };
        let text = source.read()?.expose().lines().map(str::trim).join("\n");
        let (file, mut own) = (IdentityFile::from_buffer(text.as_bytes()).map_err(|_| no_key())?, Vec::new());
        file.write_recipients_file(&mut own).map_err(|_| no_key())?;
        let own = String::from_utf8_lossy(&own);
        let public_keys = own.lines().map(str::to_owned).chain(recipients.clone()).sorted().dedup().collect_vec();
        let recipients = public_keys.iter().filter_map(|key| age_recipient(key)).collect();
        let keys = Self { identities: file.into_identities().map_err(|_| no_key())?, recipients, public_keys };
        let is_post_quantum = |key: &String| key.starts_with("age1pq1");
        match keys.public_keys.iter().map(is_post_quantum).all_equal() {
            true => Ok(keys),
            false => Err(fail("age cannot encrypt to post-quantum and classic keys at once", "use keys of one kind")),
        }
    }

    pub fn encrypt(&self, path: &str, plain: &[u8]) -> Result<Vec<u8>, Damage> {
        let encrypt = || {
            let recipients = self.recipients.iter().map(|one| one.as_ref() as _);
            let encryptor = Encryptor::with_recipients(recipients).map_err(io::Error::other)?;
            let mut writer = encryptor.wrap_output(Vec::with_capacity(plain.len() + plain.len() / 1000 + 4096))?;
            writer.write_all(plain)?;
            writer.finish()
        };
        encrypt().map_err(|error| Damage::new(path, format!("cannot be encrypted: {error}")))
    }

    /// `None` if it is encrypted to none of these keys.
    pub fn decrypt(&self, path: &str, file: &[u8]) -> Result<Option<Vec<u8>>, Damage> {
        let decrypt = || {
            let mut plain = Vec::with_capacity(file.len());
            let identities = self.identities.iter().map(|one| one.as_ref() as _);
            Decryptor::new_buffered(file)?.decrypt(identities)?.read_to_end(&mut plain)?;
            Ok(plain)
        };
        match decrypt() {
            Err(DecryptError::NoMatchingKeys) => Ok(None),
            plain => plain.map(Some).map_err(|error| Damage::new(path, format!("does not decrypt: {error}"))),
        }
    }

    pub fn enclose(&self, path: &str, sealed: Sealed) -> Result<Sealed, Damage> {
        let encrypted = BASE64_STANDARD.encode(self.encrypt(path, &sealed.into_bytes())?);
        Sealed::of(path, &serde_json::json!({ FIELD: encrypted, KEYS_FIELD: self.digest() }))
    }

    /// Whether `envelope` was encrypted to exactly these keys.
    pub fn are_those_of(&self, envelope: &Sealed) -> bool {
        envelope.text_of(KEYS_FIELD).is_some_and(|digest| digest == self.digest())
    }

    fn digest(&self) -> String {
        Digest::of(self.public_keys.join(" ").as_bytes()).hex()
    }
}

impl Sealed {
    /// The age file in it, if it is encrypted.
    pub fn enclosed(&self, path: &str) -> Result<Option<Vec<u8>>, Damage> {
        let decoded = self.text_of(FIELD).map(|text| BASE64_STANDARD.decode(text)).transpose();
        decoded.map_err(|_| Damage::new(path, "has an encrypted part that is not Base64"))
    }
}
