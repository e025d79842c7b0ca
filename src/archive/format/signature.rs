//! Ed25519 signatures on manifests, receipts and the other JSON files. A manifest has the SHA-256 of its data file.

use base64::{Engine, prelude::BASE64_STANDARD};
use ed25519_dalek::{
    Signer, SigningKey, VerifyingKey,
    pkcs8::{DecodePrivateKey, DecodePublicKey},
};
use itertools::Itertools;
use serde_json::json;

use super::{Damage, Sealed};
use crate::policy::{PolicyError, SecretSource};

pub struct PrivateKey(SigningKey);

#[derive(Clone, Copy)]
pub struct PublicKey(VerifyingKey);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authenticity {
    Signed,
    Unsigned,
    OtherKey,
    /// It names one of the keys, and does not match.
    Altered,
}

fn pem_in(source: &SecretSource) -> Result<String, PolicyError> {
    Ok(source.read()?.expose().lines().map(str::trim).join("\n"))
}

impl PrivateKey {
    pub fn read(source: &SecretSource) -> Result<Self, PolicyError> {
        SigningKey::from_pkcs8_pem(&pem_in(source)?).map(Self).map_err(|_| {
            let problem = "the file is not an Ed25519 private key in PEM, without a passphrase";
            PolicyError::at_place(
                &source.place,
                problem,
                "make one with `openssl genpkey -algorithm ed25519 -out FILE`",
            )
        })
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    pub fn sign(&self, path: &str, mut sealed: Sealed) -> Sealed {
        let signature = BASE64_STANDARD.encode(self.0.sign(sealed.signed_text(path).as_bytes()).to_bytes());
        sealed.signature = Some(json!({ "public_key": self.public().text(), "signature": signature }));
        sealed
    }
}

impl PublicKey {
    pub fn read(source: &SecretSource) -> Result<Self, PolicyError> {
        VerifyingKey::from_public_key_pem(&pem_in(source)?).map(Self).map_err(|_| {
            let fix = "make it from the signing key with `openssl pkey -in SIGNING_KEY -pubout -out FILE`";
            PolicyError::at_place(&source.place, "the file is not an Ed25519 public key in PEM", fix)
        })
    }

    fn text(self) -> String {
        BASE64_STANDARD.encode(self.0.as_bytes())
    }
}

impl Sealed {
    pub fn authenticity(&self, path: &str, keys: &[PublicKey]) -> Authenticity {
        let Some(written) = &self.signature else { return Authenticity::Unsigned };
        let Some(PublicKey(key)) = keys.iter().find(|key| written["public_key"] == key.text()) else {
            return Authenticity::OtherKey;
        };
        let bytes = written["signature"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        let signature = bytes.and_then(|bytes| ed25519_dalek::Signature::from_slice(&bytes).ok());
        match signature.map(|signature| key.verify_strict(self.signed_text(path).as_bytes(), &signature)) {
            Some(Ok(())) => Authenticity::Signed,
            _ => Authenticity::Altered,
        }
    }
}

impl Authenticity {
    pub fn damage(self, path: &str) -> Option<Damage> {
        let problem = match self {
            Self::Signed => return None,
            Self::Unsigned => {
                "has no signature: it was taken off, or the file is older than the signing key, in which case `retentiond archive protect` signs it"
            }
            Self::OtherKey => {
                "is signed with another key: the file was replaced, or that is an earlier key, which --public-key can name too"
            }
            Self::Altered => "does not match its signature, so it was changed after it was written",
        };
        Some(Damage::new(path, problem))
    }
}
