//! An HTTP endpoint on loopback that keeps what it gets, and answers as a test tells it to.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use relay_core::signatures::Key;
use serde_json::Value;

use super::{Site, wait_for};

pub const ENDPOINT_SECRET: &str = "whsec_dGhlIHNlY3JldCBvZiBhIHRlc3QgZW5kcG9pbnQ=";
/// Stands for a credential in the URL.
pub const PATH: &str = "/in/path-credential";

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub time: Instant,
    /// How many times this event has come, this one included.
    pub copy: usize,
}

impl Received {
    pub fn id(&self) -> &str {
        &self.headers["webhook-id"]
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn is_signed_with(&self, secret: &str) -> bool {
        let key = BASE64_STANDARD.decode(&secret["whsec_".len()..]).unwrap();
        let head = format!("{}.{}.", self.id(), self.headers["webhook-timestamp"]);
        let signature = Key::hmac_sha256(&key).sign(&[head.as_bytes(), &self.body]);
        let expected = format!("v1,{}", BASE64_STANDARD.encode(signature));
        (self.headers["webhook-signature"].split(' ')).any(|given| given == expected)
    }
}

/// A whole reply.
pub fn reply(status: u16, headers: &str, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\n\r\n{body}")
}

pub fn status(status: u16) -> String {
    reply(status, "", "")
}

/// Leaves the request unanswered until the client hangs up.
pub const SILENCE: String = String::new();

type Answer = Arc<dyn Fn(&Received) -> String + Send + Sync>;

#[derive(Clone)]
pub struct Receiver {
    pub address: SocketAddr,
    received: Arc<Mutex<Vec<Received>>>,
    answer: Arc<Mutex<Answer>>,
}

impl Receiver {
    pub fn new(answer: impl Fn(&Received) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            address: listener.local_addr().unwrap(),
            received: Arc::default(),
            answer: Arc::new(Mutex::new(Arc::new(answer))),
        };
        let serving = receiver.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serving = serving.clone();
                thread::spawn(move || serving.serve(stream));
            }
        });
        receiver
    }

    pub fn always(code: u16) -> Self {
        Self::new(move |_| status(code))
    }

    pub fn answer(&self, answer: impl Fn(&Received) -> String + Send + Sync + 'static) {
        *self.answer.lock().unwrap() = Arc::new(answer);
    }

    fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream.try_clone().ok()?);
        // Anything else, such as a TLS handshake, gets what a plain server would say.
        if reader.fill_buf().ok()?.first() != Some(&b'P') {
            return stream.write_all(status(400).as_bytes()).ok();
        }
        loop {
            let mut lines = (&mut reader).lines().map_while(Result::ok);
            let path = lines.next()?.split(' ').nth(1)?.to_owned();
            let header = |line: String| {
                let (name, value) = line.split_once(": ")?;
                Some((name.to_lowercase(), value.to_owned()))
            };
            let headers: BTreeMap<_, _> = lines.map_while(header).collect();
            let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
            reader.read_exact(&mut body).ok()?;
            let mut all = self.received.lock().unwrap();
            let request = Received {
                copy: 1 + all
                    .iter()
                    .filter(|r| r.headers.get("webhook-id") == headers.get("webhook-id"))
                    .count(),
                time: Instant::now(),
                path,
                headers,
                body,
            };
            all.push(request.clone());
            drop(all);
            let answer = self.answer.lock().unwrap().clone();
            stream.write_all(answer(&request).as_bytes()).ok()?;
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}{PATH}", self.address)
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub fn ids(&self) -> Vec<String> {
        self.received().iter().map(|r| r.id().to_owned()).collect()
    }

    /// Waits until it has had at least that many requests.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Received> {
        let enough = || Some(self.received()).filter(|all| all.len() >= count);
        wait_for(&format!("{count} requests"), enough)
    }
}

impl Site {
    /// Adds an endpoint to `hook.toml`, and its secret.
    pub fn with_endpoint(self, name: &str, url: &str, settings: &str) -> Self {
        let before = std::fs::read_to_string(self.path("hook.toml")).unwrap_or_default();
        let table = format!("[endpoints.{name}]\nurl = \"{url}\"\n{settings}\n");
        self.write("hook.toml", before + &table);
        let file = self.path("hook.toml").display().to_string();
        let variable = format!("ENDPOINT_SECRET_{}", name.to_uppercase());
        self.with(&variable, ENDPOINT_SECRET)
            .with("HOOK_CONFIG", &file)
    }
}
