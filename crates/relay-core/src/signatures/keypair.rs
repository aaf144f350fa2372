//! Ed25519, and ECDSA on P-256 with SHA-256.

use ed25519_dalek as ed25519;
use p256::{
    ecdsa::{
        self,
        signature::{MultipartSigner, MultipartVerifier},
    },
    pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePublicKey},
};

use super::{Algorithm, Encoding};

#[derive(Clone)]
pub enum PublicKey {
    Ed25519(ed25519::VerifyingKey),
    P256(ecdsa::VerifyingKey),
}

impl PublicKey {
    /// Reads the bare key, or a DER SubjectPublicKeyInfo.
    pub fn from_bytes(algorithm: Algorithm, bytes: &[u8]) -> Option<Self> {
        match algorithm {
            Algorithm::Ed25519 => ed25519::VerifyingKey::try_from(bytes)
                .ok()
                .or_else(|| DecodePublicKey::from_public_key_der(bytes).ok())
                // Anyone can sign for a key of small order, such as a placeholder of zeros.
                .filter(|key| !key.is_weak())
                .map(Self::Ed25519),
            Algorithm::EcdsaP256 => ecdsa::VerifyingKey::from_sec1_bytes(bytes)
                .ok()
                .or_else(|| DecodePublicKey::from_public_key_der(bytes).ok())
                .map(Self::P256),
            _ => None,
        }
    }

    /// As providers show them: Ed25519 bare, and P-256 in DER.
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Ed25519(key) => key.to_bytes().into(),
            Self::P256(key) => key.to_public_key_der().expect("a key has a DER").into_vec(),
        }
    }

    pub(super) fn verifies(&self, parts: &[&[u8]], signature: &[u8]) -> bool {
        match self {
            Self::Ed25519(key) => ed25519::Signature::from_slice(signature)
                .is_ok_and(|signature| key.multipart_verify(parts, &signature).is_ok()),
            Self::P256(key) => ecdsa::Signature::from_der(signature)
                .or_else(|_| ecdsa::Signature::from_slice(signature))
                .is_ok_and(|signature| key.multipart_verify(parts, &signature).is_ok()),
        }
    }
}

/// Only `hook send` and `hook dev` ever hold one.
pub enum PrivateKey {
    Ed25519(ed25519::SigningKey),
    P256(ecdsa::SigningKey),
}

impl PrivateKey {
    /// Reads PEM, or the hex or base64 of the bare key or its DER.
    pub fn parse(algorithm: Algorithm, text: &str) -> Option<Self> {
        let text = text.trim();
        let bytes = pem_contents(text)
            .or_else(|| Encoding::Hex.decode(text))
            .or_else(|| Encoding::Base64.decode(text))?;
        match algorithm {
            Algorithm::Ed25519 => ed25519::SigningKey::try_from(&bytes[..])
                .ok()
                .or_else(|| {
                    ed25519::SigningKey::from_keypair_bytes(bytes[..].try_into().ok()?).ok()
                })
                .or_else(|| DecodePrivateKey::from_pkcs8_der(&bytes).ok())
                .map(Self::Ed25519),
            Algorithm::EcdsaP256 => ecdsa::SigningKey::from_slice(&bytes)
                .ok()
                .or_else(|| DecodePrivateKey::from_pkcs8_der(&bytes).ok())
                .or_else(|| p256::SecretKey::from_sec1_der(&bytes).ok().map(Into::into))
                .map(Self::P256),
            _ => None,
        }
    }

    pub fn public_key(&self) -> PublicKey {
        match self {
            Self::Ed25519(key) => PublicKey::Ed25519(key.verifying_key()),
            Self::P256(key) => PublicKey::P256(*key.verifying_key()),
        }
    }

    /// Signs the concatenation of `parts`. An ECDSA signature is in DER.
    pub fn sign(&self, parts: &[&[u8]]) -> Vec<u8> {
        match self {
            Self::Ed25519(key) => key.multipart_sign(parts).to_vec(),
            Self::P256(key) => {
                let signature: ecdsa::Signature = key.multipart_sign(parts);
                signature.to_der().as_bytes().to_vec()
            }
        }
    }
}

/// The bytes of the last block of a PEM text, whose line breaks a variable may have lost.
pub fn pem_contents(text: &str) -> Option<Vec<u8>> {
    let (_, block) = text.rsplit_once("-----BEGIN ")?;
    let base64: String = block.split("-----").nth(1)?.split_whitespace().collect();
    Encoding::Base64.decode(&base64.replace("\\n", ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_rfc_8032_test_2() {
        let secret = "4ccd089b28ff96da9db6c346ec114e0f5b8a319f35aba624da8cf6ed4fb8a6fb";
        let key = PrivateKey::parse(Algorithm::Ed25519, secret).unwrap();
        let signature = key.sign(&[b"", &[0x72]]);
        assert!(
            Encoding::Hex
                .encode(&signature)
                .starts_with("92a009a9f0d4cab8720e820b5f642540")
        );
        assert!(key.public_key().verifies(&[&[0x72]], &signature));
        assert!(!key.public_key().verifies(&[&[0x73]], &signature));
    }

    #[test]
    fn a_public_key_is_read_from_pem_however_its_lines_end() {
        let key = PrivateKey::parse(Algorithm::EcdsaP256, &"07".repeat(32)).unwrap();
        let base64 = Encoding::Base64.encode(&key.public_key().to_bytes());
        for end in ["\n", "\r\n", " ", "\\n"] {
            let (first, second) = base64.split_at(64);
            let pem = [
                "-----BEGIN PUBLIC KEY-----",
                first,
                second,
                "-----END PUBLIC KEY-----",
            ];
            let bytes = pem_contents(&pem.join(end)).unwrap();
            let public = PublicKey::from_bytes(Algorithm::EcdsaP256, &bytes).unwrap();
            assert!(public.verifies(&[b"ab"], &key.sign(&[b"a", b"b"])));
        }
    }

    #[test]
    fn a_key_of_zeros_is_refused() {
        assert!(PublicKey::from_bytes(Algorithm::Ed25519, &[0; 32]).is_none());
    }
}
