//! Certificates for 127.0.0.1, and a client that trusts one CA.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use openssl::{
    asn1::Asn1Time,
    ec::{EcGroup, EcKey},
    hash::MessageDigest,
    nid::Nid,
    pkey::{PKey, Private},
    ssl::{SslConnector, SslMethod},
    x509::{
        X509, X509Name,
        extension::{BasicConstraints, SubjectAlternativeName},
    },
};

pub struct Identity {
    pub certificate: X509,
    key: PKey<Private>,
}

impl Identity {
    /// It can sign others. With no issuer it signs itself.
    pub fn new(name: &str, issuer: Option<&Self>) -> Self {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
        let mut subject = X509Name::builder().unwrap();
        subject.append_entry_by_nid(Nid::COMMONNAME, name).unwrap();
        let subject = subject.build();
        let (signer, signer_name) = issuer.map_or((&key, &*subject), |issuer| {
            (&issuer.key, issuer.certificate.subject_name())
        });
        let mut draft = X509::builder().unwrap();
        let address = SubjectAlternativeName::new()
            .ip("127.0.0.1")
            .build(&draft.x509v3_context(None, None));
        let steps = [
            draft.set_version(2),
            draft.set_subject_name(&subject),
            draft.set_issuer_name(signer_name),
            draft.set_pubkey(&key),
            draft.set_not_before(&Asn1Time::from_unix(0).unwrap()),
            draft.set_not_after(&Asn1Time::days_from_now(1).unwrap()),
            draft.append_extension(address.unwrap()),
            draft.append_extension(BasicConstraints::new().ca().build().unwrap()),
            draft.sign(signer, MessageDigest::sha256()),
        ];
        steps.into_iter().for_each(Result::unwrap);
        Self {
            certificate: draft.build(),
            key,
        }
    }

    pub fn pem(&self) -> Vec<u8> {
        self.certificate.to_pem().unwrap()
    }

    /// In the older form, which cert-manager writes.
    pub fn key_pem(&self) -> Vec<u8> {
        self.key.ec_key().unwrap().private_key_to_pem().unwrap()
    }

    /// The reply to `request`, or `None` if the server is not under this CA.
    pub fn call(&self, address: SocketAddr, request: &[u8]) -> Option<String> {
        let mut connector = SslConnector::builder(SslMethod::tls_client()).unwrap();
        connector
            .cert_store_mut()
            .add_cert(self.certificate.clone())
            .unwrap();
        let stream = TcpStream::connect(address).unwrap();
        let mut stream = connector.build().connect("127.0.0.1", stream).ok()?;
        stream.write_all(request).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        Some(reply)
    }
}
