//! Making and checking signatures. Every comparison takes constant time.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

/// A key that is ready for use. Keying an HMAC costs as much as hashing a small body, so it is
/// done once.
#[derive(Clone)]
pub struct Key(Hmac<Sha256>);

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Key(..)")
    }
}

impl Key {
    pub fn hmac_sha256(secret: &[u8]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    /// Signs the concatenation of `parts`.
    pub fn sign(&self, parts: &[&[u8]]) -> Vec<u8> {
        let mac = parts.iter().fold(self.0.clone(), Mac::chain_update);
        mac.finalize().into_bytes().to_vec()
    }

    /// Whether any of `signatures` is this key's over the concatenation of `parts`.
    pub fn verifies(&self, parts: &[&[u8]], signatures: &[Vec<u8>]) -> bool {
        let expected = self.sign(parts);
        signatures
            .iter()
            .any(|signature| expected.ct_eq(signature).into())
    }
}

/// The bytes that hex digits of either case spell.
pub fn decode_hex(text: &str) -> Option<Vec<u8>> {
    const_hex::decode(text).ok()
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
