//! HTTP by hand, so that a test can also send half of it.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use relay_core::{keys::EventId, signatures::compute_hmac_sha256_hex};
use serde_json::{Value, json};

use super::{PATIENCE, process::SECRET};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").expect("a reply");
        Self {
            status: head[9..12].parse().unwrap(),
            head: head.to_owned(),
            body: body.to_owned(),
        }
    }
}

pub fn open(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

pub fn get(address: SocketAddr, path: &str) -> Reply {
    Reply::read(open(
        address,
        format!("GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").as_bytes(),
    ))
}

/// A request as GitHub sends it.
#[derive(Clone)]
pub struct Webhook {
    pub source: String,
    pub secret: String,
    pub event: String,
    pub delivery: String,
    pub content_type: String,
    pub body: Vec<u8>,
}

impl Webhook {
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self {
            source: "github".to_owned(),
            secret: SECRET.to_owned(),
            event: "issues".to_owned(),
            delivery: uuid::Uuid::new_v4().to_string(),
            content_type: "application/json".to_owned(),
            body: body.into(),
        }
    }

    /// An event about the issue of that number.
    pub fn about(issue: u32, action: &str) -> Self {
        Self::new(
            json!({"action": action, "issue": {"number": issue}, "repository": {"id": 1}})
                .to_string(),
        )
    }

    pub fn id(&self) -> String {
        EventId::of(&format!("{}:{}", self.source, self.delivery)).to_string()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let Self {
            source,
            secret,
            event,
            delivery,
            content_type,
            body,
        } = self;
        let head = format!(
            "POST /webhook/{source} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Type: {content_type}\r\n\
             X-GitHub-Event: {event}\r\nX-GitHub-Delivery: {delivery}\r\nX-Hub-Signature-256: sha256={}\r\n\
             Content-Length: {}\r\n\r\n",
            compute_hmac_sha256_hex(secret.as_bytes(), body),
            body.len()
        );
        [head.as_bytes(), body].concat()
    }

    pub fn post(&self, address: SocketAddr) -> Reply {
        Reply::read(open(address, &self.bytes()))
    }

    /// Posts it, and returns its id.
    #[track_caller]
    pub fn accepted_by(&self, address: SocketAddr) -> String {
        let reply = self.post(address);
        assert_eq!(
            reply.json(),
            json!({"status": "accepted", "ids": [self.id()]}),
            "{}",
            reply.head
        );
        self.id()
    }
}
