//! Puts a request to a source, as the gateway would.

use std::sync::{Arc, LazyLock};

use hook_serve::{
    Draft, Generated, Registry, Request, Source, SourceHandler, Sources, Timestamp, Verdict,
    examine,
};

pub const MAX_BODY: usize = 1 << 16;
/// The time of the vectors.
pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const PUBLIC_URL: &str = "https://gateway.example";

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::built_in);

/// A gateway with one source.
pub struct Gateway(pub Sources);

impl Gateway {
    pub fn new(handler: &Arc<dyn SourceHandler>, secret: &str) -> Result<Self, String> {
        let mut source = Source::new(handler.source_name(), handler.clone());
        source.secrets.add(&**handler, secret)?;
        let mut sources = Sources::new([source], MAX_BODY);
        sources.public_url = Some(PUBLIC_URL.to_owned());
        Ok(Self(sources))
    }

    pub fn source(&self) -> &Source {
        self.0.iter().next().expect("it has one")
    }

    pub fn url(&self) -> String {
        format!("{PUBLIC_URL}/webhook/{}", self.source().name)
    }

    /// Whether a signature covers the body, and is no mere token.
    pub fn signs_body(&self) -> bool {
        let scheme = self.source().handler.about().scheme;
        !scheme.contains("the body is not signed")
    }

    pub fn sign(&self, generated: &Generated, mut draft: Draft) -> Option<Draft> {
        (draft.url, draft.private_key) = (self.url(), generated.private_key.clone());
        let handler = &self.source().handler;
        handler.sign(&generated.secret, &mut draft, NOW).ok()?;
        Some(draft)
    }

    /// `None` if HTTP could not carry the request.
    pub fn judge(&self, method: &str, draft: &Draft) -> Option<Verdict> {
        let request = http::Request::builder().method(method).uri(&draft.url);
        let (mut head, ()) = request.body(()).ok()?.into_parts();
        head.headers = draft.headers.clone();
        let request = Request::new(&head, &draft.body, NOW, self.source(), &self.0);
        Some(examine(&self.0, self.source(), &request))
    }
}

/// Whether the request leaves a record in Kafka.
pub fn is_stored(verdict: &Verdict) -> bool {
    match verdict {
        Verdict::Accepted { .. } => true,
        Verdict::Unusable { reason } => !reason.contains("POST"),
        Verdict::Handshake { .. } | Verdict::Unauthorized(_) => false,
    }
}
