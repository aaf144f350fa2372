//! Authenticated encryption of what is stored in Kafka or handed out in links.

use std::fmt;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chacha20poly1305::{
    XChaCha20Poly1305,
    aead::{Aead, KeyInit, Payload},
};
use relay_core::signatures::Key;
use serde::{Serialize, de::DeserializeOwned};

use crate::records::to_json;

const FORMAT: u8 = 1;
const MIN_LENGTH: usize = 16;

#[derive(Clone)]
pub struct SecretKey(XChaCha20Poly1305);

impl fmt::Debug for SecretKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SecretKey(..)")
    }
}

impl SecretKey {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.trim().len() < MIN_LENGTH {
            return Err(format!(
                "must be at least {MIN_LENGTH} characters; make one with `openssl rand -hex 32`"
            ));
        }
        Ok(Self::derived_from(&Key::hmac_sha256(text.as_bytes())))
    }

    pub(crate) fn derived_from(key: &Key) -> Self {
        let key = key.sign(&[b"hook seal 1"]);
        Self(XChaCha20Poly1305::new_from_slice(&key).expect("an HMAC-SHA256 has 32 bytes"))
    }

    /// The text is safe in a URL, and opens only for the same `purpose`.
    pub(crate) fn seal(&self, purpose: &str, value: &impl Serialize) -> String {
        let nonce: [u8; 24] = rand::random();
        let payload = Payload {
            msg: &to_json(value),
            aad: purpose.as_bytes(),
        };
        let sealed = self.0.encrypt(&nonce.into(), payload);
        let sealed = sealed.expect("the text is short");
        BASE64_URL_SAFE_NO_PAD.encode([&[FORMAT], &nonce[..], &sealed].concat())
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, msg) = bytes.strip_prefix(&[FORMAT])?.split_first_chunk::<24>()?;
        let aad = purpose.as_bytes();
        let plain = self.0.decrypt(&(*nonce).into(), Payload { msg, aad });
        serde_json::from_slice(&plain.ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_purpose_and_text_open() {
        let key = SecretKey::new("0123456789abcdef").unwrap();
        let sealed = key.seal("a", &"plain");
        assert_eq!(key.open("a", &sealed), Some("plain".to_owned()));
        assert_ne!(sealed, key.seal("a", &"plain"));
        assert_eq!(key.open::<String>("b", &sealed), None);
        let other = SecretKey::new("0123456789abcdeF").unwrap();
        assert_eq!(other.open::<String>("a", &sealed), None);
        for position in 0..sealed.len() {
            let mut changed = sealed.clone().into_bytes();
            changed[position] = if changed[position] == b'A' {
                b'B'
            } else {
                b'A'
            };
            let changed = String::from_utf8(changed).unwrap();
            assert_eq!(key.open::<String>("a", &changed), None);
            assert_eq!(key.open::<String>("a", &sealed[..position]), None);
        }
        assert!(SecretKey::new("short").is_err());
    }
}
