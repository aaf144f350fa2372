//! Making and checking signatures. Every comparison takes constant time.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

mod encoding;
mod keypair;

pub use encoding::Encoding;
pub use keypair::{PrivateKey, PublicKey, pem_contents};

/// A public key hashes the message again for each signature, and anyone can send a long list.
pub const MAX_PUBLIC_KEY_SIGNATURES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    HmacSha1,
    HmacSha256,
    HmacSha512,
    Ed25519,
    EcdsaP256,
    /// The request shows the secret itself.
    Token,
}

impl Algorithm {
    pub fn has_public_key(self) -> bool {
        matches!(self, Self::Ed25519 | Self::EcdsaP256)
    }
}

/// An HMAC key that is ready for use. Keying costs as much as hashing a small body, so it is
/// done once.
#[derive(Clone)]
pub struct Key(Keyed);

#[derive(Clone)]
enum Keyed {
    Sha1(Hmac<Sha1>),
    Sha256(Hmac<Sha256>),
    Sha512(Box<Hmac<Sha512>>),
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Key(..)")
    }
}

fn keyed<M: KeyInit>(secret: &[u8]) -> M {
    M::new_from_slice(secret).expect("HMAC takes a key of any length")
}

fn mac<M: Mac + Clone>(key: &M, parts: &[&[u8]]) -> Vec<u8> {
    let mac = parts.iter().fold(key.clone(), Mac::chain_update);
    mac.finalize().into_bytes().to_vec()
}

impl Key {
    pub fn hmac_sha1(secret: &[u8]) -> Self {
        Self(Keyed::Sha1(keyed(secret)))
    }

    pub fn hmac_sha256(secret: &[u8]) -> Self {
        Self(Keyed::Sha256(keyed(secret)))
    }

    pub fn hmac_sha512(secret: &[u8]) -> Self {
        Self(Keyed::Sha512(Box::new(keyed(secret))))
    }

    /// Signs the concatenation of `parts`.
    pub fn sign(&self, parts: &[&[u8]]) -> Vec<u8> {
        match &self.0 {
            Keyed::Sha1(key) => mac(key, parts),
            Keyed::Sha256(key) => mac(key, parts),
            Keyed::Sha512(key) => mac(&**key, parts),
        }
    }

    /// Whether any of `signatures` is this key's over the concatenation of `parts`.
    pub fn verifies(&self, parts: &[&[u8]], signatures: &[Vec<u8>]) -> bool {
        let expected = self.sign(parts);
        signatures
            .iter()
            .any(|signature| expected.ct_eq(signature).into())
    }
}

/// Whatever a secret stands for.
#[derive(Clone)]
pub enum Verifier {
    Hmac(Key),
    Public(PublicKey),
    /// A token's hash, so that comparing does not give away its length.
    Token([u8; 32]),
}

impl From<Key> for Verifier {
    fn from(key: Key) -> Self {
        Self::Hmac(key)
    }
}

impl Verifier {
    /// `None` if `key` is empty, or no public key of an algorithm that needs one.
    pub fn new(algorithm: Algorithm, key: &[u8]) -> Option<Self> {
        Some(match algorithm {
            _ if key.is_empty() => return None,
            Algorithm::HmacSha1 => Key::hmac_sha1(key).into(),
            Algorithm::HmacSha256 => Key::hmac_sha256(key).into(),
            Algorithm::HmacSha512 => Key::hmac_sha512(key).into(),
            Algorithm::Token => Self::token(key),
            Algorithm::Ed25519 | Algorithm::EcdsaP256 => {
                Self::Public(PublicKey::from_bytes(algorithm, key)?)
            }
        })
    }

    pub fn token(token: &[u8]) -> Self {
        Self::Token(Sha256::digest(token).into())
    }

    pub fn algorithm(&self) -> Algorithm {
        match self {
            Self::Hmac(Key(Keyed::Sha1(_))) => Algorithm::HmacSha1,
            Self::Hmac(Key(Keyed::Sha256(_))) => Algorithm::HmacSha256,
            Self::Hmac(Key(Keyed::Sha512(_))) => Algorithm::HmacSha512,
            Self::Public(PublicKey::Ed25519(_)) => Algorithm::Ed25519,
            Self::Public(PublicKey::P256(_)) => Algorithm::EcdsaP256,
            Self::Token(_) => Algorithm::Token,
        }
    }

    /// Whether any of `signatures` signs the concatenation of `parts`, or is the token.
    pub fn verifies(&self, parts: &[&[u8]], signatures: &[Vec<u8>]) -> bool {
        match self {
            Self::Hmac(key) => !signatures.is_empty() && key.verifies(parts, signatures),
            Self::Public(key) => (signatures.iter().take(MAX_PUBLIC_KEY_SIGNATURES))
                .any(|signature| key.verifies(parts, signature)),
            Self::Token(hash) => signatures
                .iter()
                .any(|token| Sha256::digest(token)[..].ct_eq(hash).into()),
        }
    }
}

/// The bytes that hex digits of either case spell.
pub fn decode_hex(text: &str) -> Option<Vec<u8>> {
    Encoding::Hex.decode(text)
}

pub fn compute_hmac_sha256_hex(secret: &[u8], message: &[u8]) -> String {
    const_hex::encode(Key::hmac_sha256(secret).sign(&[message]))
}

/// The signature in an `X-Hub-Signature-256` header.
pub fn parse_github_signature(header: &str) -> Option<Vec<u8>> {
    decode_hex(header.strip_prefix("sha256=")?)
}

/// Checks an `X-Hub-Signature-256` header. A blank secret verifies nothing.
pub fn verify_github_signature(secret: &[u8], body: &[u8], header: &str) -> bool {
    let signatures = parse_github_signature(header);
    !secret.trim_ascii().is_empty()
        && Key::hmac_sha256(secret).verifies(&[body], signatures.as_slice())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_rfc_4231_case_2() {
        assert_eq!(
            compute_hmac_sha256_hex(b"Jefe", b"what do ya want for nothing?"),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }

    #[test]
    fn the_other_hashes_match_rfc_2202_and_rfc_4231() {
        let hex = |key: Key| const_hex::encode(key.sign(&[b"what do ya want ", b"for nothing?"]));
        assert_eq!(
            hex(Key::hmac_sha1(b"Jefe")),
            "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79"
        );
        assert!(hex(Key::hmac_sha512(b"Jefe")).starts_with("164b7a7bfcf819e2e395fbe73b56e0a3"));
    }

    #[test]
    fn githubs_published_example_verifies_and_near_misses_do_not() {
        let (secret, body) = (b"It's a Secret to Everybody", b"Hello, World!");
        let header = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        assert!(verify_github_signature(secret, body, header));
        assert!(!verify_github_signature(secret, b"Hello, World?", header));
        for wrong in [&header[..header.len() - 2], &header[7..], "sha256=", ""] {
            assert!(!verify_github_signature(secret, body, wrong), "{wrong}");
        }
    }

    #[test]
    fn an_empty_secret_verifies_nothing() {
        let header = format!("sha256={}", compute_hmac_sha256_hex(b"", b"body"));
        assert!(!verify_github_signature(b"", b"body", &header));
    }
}
