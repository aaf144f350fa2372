//! The signatures on outgoing requests.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use jiff::Timestamp;
use relay_core::signatures::Key;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const PREFIX: &str = "whsec_";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scheme {
    /// Standard Webhooks
    #[default]
    Standard,
    XWebhook,
}

/// A secret that suits either scheme.
pub fn generate_secret() -> SecretString {
    let bytes: [u8; 32] = rand::random();
    format!("{PREFIX}{}", BASE64_STANDARD.encode(bytes)).into()
}

impl Scheme {
    /// Reads a secret as receivers do: the Standard Webhooks libraries decode it, with or without
    /// its prefix.
    pub(crate) fn key(self, secret: &str) -> Result<Key, &'static str> {
        let encoded = secret.strip_prefix(PREFIX).unwrap_or(secret);
        let unpadded = encoded.trim_end_matches('=');
        match self {
            _ if unpadded.trim().is_empty() => Err("is empty"),
            Self::XWebhook => Ok(Key::hmac_sha256(secret.as_bytes())),
            Self::Standard => match BASE64_STANDARD_NO_PAD.decode(unpadded) {
                Ok(bytes) => Ok(Key::hmac_sha256(&bytes)),
                Err(_) => Err(
                    "is not `whsec_` and base64; make one with: echo whsec_$(openssl rand -base64 32)",
                ),
            },
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Signer {
    scheme: Scheme,
    current: Key,
    /// With the time at which it stops signing.
    previous: Option<(Key, Timestamp)>,
    pub version: String,
}

impl Signer {
    pub fn new(scheme: Scheme, current: Key, previous: Option<(Key, Timestamp)>) -> Self {
        Self {
            // It tells no more of the secret than any signature does.
            version: const_hex::encode(&current.sign(&[b"hook key version"])[..4]),
            scheme,
            current,
            previous,
        }
    }

    pub fn keys(&self, now: Timestamp) -> impl Iterator<Item = &Key> {
        let previous = self.previous.iter().filter(move |(_, until)| now < *until);
        std::iter::once(&self.current).chain(previous.map(|(key, _)| key))
    }

    pub fn headers(&self, id: &str, now: Timestamp, body: &[u8]) -> [(&'static str, String); 3] {
        let time = now.as_second().to_string();
        let signature = match self.scheme {
            Scheme::Standard => {
                let parts = [id.as_bytes(), b".", time.as_bytes(), b".", body];
                let sign = |key: &Key| format!("v1,{}", BASE64_STANDARD.encode(key.sign(&parts)));
                let signatures: Vec<_> = self.keys(now).map(sign).collect();
                ("webhook-signature", signatures.join(" "))
            }
            Scheme::XWebhook => {
                let parts = [time.as_bytes(), b".", body];
                let sign = |key: &Key| format!(",v1={}", const_hex::encode(key.sign(&parts)));
                let signatures: String = self.keys(now).map(sign).collect();
                ("x-webhook-signature", format!("t={time}{signatures}"))
            }
        };
        [
            ("webhook-id", id.to_owned()),
            ("webhook-timestamp", time),
            signature,
        ]
    }
}

#[cfg(test)]
mod tests {
    use relay_core::signatures::compute_hmac_sha256_hex;

    use super::*;

    #[test]
    fn matches_the_vector_of_the_standard_webhooks_libraries() {
        let key = Scheme::Standard.key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw");
        let headers = Signer::new(Scheme::Standard, key.unwrap(), None).headers(
            "msg_p5jXN8AQM9LWM0D4loKWxJek",
            Timestamp::from_second(1614265330).unwrap(),
            br#"{"test": 2432232314}"#,
        );
        assert_eq!(
            headers[2].1,
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
        );
    }

    #[test]
    fn the_previous_secret_signs_until_its_overlap_ends() {
        let (scheme, at) = (Scheme::XWebhook, |s| Timestamp::from_second(s).unwrap());
        let previous = Some((scheme.key("old").unwrap(), at(11)));
        let signer = Signer::new(scheme, scheme.key("new").unwrap(), previous);
        let hex = compute_hmac_sha256_hex;
        assert_eq!(
            signer.headers("id", at(10), b"x")[2].1,
            format!(
                "t=10,v1={},v1={}",
                hex(b"new", b"10.x"),
                hex(b"old", b"10.x")
            )
        );
        assert_eq!(
            signer.headers("id", at(11), b"x")[2].1,
            format!("t=11,v1={}", hex(b"new", b"11.x"))
        );
    }

    #[test]
    fn an_empty_secret_is_no_key() {
        for scheme in [Scheme::Standard, Scheme::XWebhook] {
            for secret in ["", "  ", "whsec_", "whsec_=="] {
                assert!(scheme.key(secret).is_err(), "{secret:?}");
            }
        }
    }
}
