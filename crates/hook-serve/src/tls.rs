//! TLS for a listener, with a certificate that can be replaced while it runs.

use std::{
    fs,
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use openssl::{
    error::ErrorStack,
    pkey::PKey,
    ssl::{Ssl, SslAcceptor, SslMethod},
    x509::X509,
};
use tokio::{net::TcpStream, time::timeout};

pub type Stream = tokio_openssl::SslStream<TcpStream>;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Both are PEM, and may be one file.
#[derive(Clone, Debug)]
pub struct Files {
    /// The server's certificate, and then its intermediates.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("{0} holds no PEM certificate")]
    NoCertificate(PathBuf),
    #[error("{0} holds no PEM private key, or one that needs a password")]
    NoKey(PathBuf),
    #[error("the key in {} is not that of the first certificate in {}", .0.key.display(), .0.certificate.display())]
    Mismatch(Files),
    #[error("cannot use the certificate in {0}: {1}")]
    Unusable(PathBuf, String),
}

/// Clones share one certificate.
#[derive(Clone)]
pub struct Acceptor {
    files: Files,
    current: Arc<ArcSwap<SslAcceptor>>,
}

impl Acceptor {
    pub fn load(files: &Files) -> Result<Self, Error> {
        Ok(Self {
            current: Arc::new(ArcSwap::from_pointee(files.load()?)),
            files: files.clone(),
        })
    }

    /// Reads the same files again. After an error the old certificate stays.
    pub fn reload(&self) -> Result<(), Error> {
        self.current.store(Arc::new(self.files.load()?));
        Ok(())
    }

    /// `None` if the handshake fails or is too slow.
    pub async fn accept(&self, stream: TcpStream) -> Option<Stream> {
        let session = Ssl::new(self.current.load().context()).ok()?;
        let mut stream = Stream::new(session, stream).ok()?;
        let handshake = timeout(HANDSHAKE_TIMEOUT, Pin::new(&mut stream).accept()).await;
        // Anyone can cause these, so they must not fill the log.
        handshake
            .ok()?
            .inspect_err(|error| tracing::debug!("a TLS handshake failed: {error}"))
            .ok()?;
        Some(stream)
    }
}

impl Files {
    fn load(&self) -> Result<SslAcceptor, Error> {
        let read =
            |path: &Path| fs::read(path).map_err(|error| Error::Unreadable(path.into(), error));
        let chain = X509::stack_from_pem(&read(&self.certificate)?).unwrap_or_default();
        let (own, intermediates) = chain
            .split_first()
            .ok_or_else(|| Error::NoCertificate(self.certificate.clone()))?;
        // Given no password, OpenSSL would ask for one at the terminal.
        let key = PKey::private_key_from_pem_passphrase(&read(&self.key)?, b"")
            .map_err(|_| Error::NoKey(self.key.clone()))?;
        if !own.public_key().is_ok_and(|public| public.public_eq(&key)) {
            return Err(Error::Mismatch(self.clone()));
        }
        let build = || {
            let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
            builder.set_certificate(own)?;
            builder.set_private_key(&key)?;
            for intermediate in intermediates {
                builder.add_extra_chain_cert(intermediate.clone())?;
            }
            Ok(builder.build())
        };
        build().map_err(|error: ErrorStack| {
            Error::Unusable(self.certificate.clone(), error.to_string())
        })
    }
}
