//! Calls the admin API.

use std::net::SocketAddr;

use serde_json::Value;

use super::{
    Running, Site,
    http::{Reply, open},
    wait_for,
};

pub const TOKEN: &str = "a-token-that-may-act";
pub const READ_TOKEN: &str = "a-token-that-may-look";

impl Site {
    pub fn with_tokens(self) -> Self {
        self.with("HOOK_ADMIN__TOKEN", TOKEN)
            .with("HOOK_ADMIN__READ_TOKEN", READ_TOKEN)
    }

    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.output(&[args, &["--json"]].concat())).unwrap()
    }
}

impl Running {
    pub fn admin(&self) -> SocketAddr {
        self.address_of("serving the console")
    }

    /// `call` is a method and a path, such as `GET /api/v1/status`.
    pub fn call(&self, token: &str, call: &str, body: &str) -> Reply {
        let request = format!(
            "{call} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nAuthorization: Bearer {token}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        Reply::read(open(self.admin(), request.as_bytes()))
    }

    /// Waits until the answer at `path` has this value at `pointer`, and returns it whole.
    #[track_caller]
    pub fn await_answer(&self, path: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
        let wanted = wanted.into();
        wait_for(&format!("{path} to have {wanted} at {pointer}"), || {
            let answer = self.call(TOKEN, &format!("GET /api/v1/{path}"), "").json();
            (answer.pointer(pointer) == Some(&wanted)).then_some(answer)
        })
    }
}
