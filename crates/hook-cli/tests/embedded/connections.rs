use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::common::{
    Site, Webhook,
    http::{Reply, open},
    wait_until,
};

fn is_closed_in_silence(mut stream: TcpStream) -> bool {
    matches!(stream.read(&mut [0]), Ok(0))
}

#[test]
fn stalled_connections_are_closed() {
    let site = Site::new();
    let hook = site.start(&["serve"]);
    let request = Webhook::about(1, "opened").bytes();
    let [silent, half_a_head, half_a_body] =
        [0, 30, request.len() - 5].map(|length| open(hook.ingress(), &request[..length]));
    assert!(is_closed_in_silence(silent) && is_closed_in_silence(half_a_head));
    assert_eq!(Reply::read(half_a_body).status, 408);
}

#[test]
fn silent_connections_give_way_when_the_listener_is_full() {
    let site = Site::new().with("HOOK_SERVE__MAX_CONNECTIONS", "8");
    let hook = site.start(&["serve"]);
    let silent: Vec<_> = (0..8).map(|_| open(hook.ingress(), b"")).collect();
    Webhook::about(1, "opened").accepted_by(hook.ingress());
    assert!(hook.metric("hook_connections") <= 8.0);
    drop(silent);
}

#[test]
fn a_request_under_way_at_sigterm_is_still_stored() {
    let site = Site::new();
    let hook = site.start(&["serve"]);
    let (address, request) = (hook.ingress(), Webhook::about(1, "opened").bytes());
    let (start, end) = request.split_at(request.len() - 5);
    let mut stream = open(address, start);
    hook.wait_for_metric("hook_connections", 1.0);
    hook.signal("TERM");
    wait_until("the port to close", || TcpStream::connect(address).is_err());
    assert!(!hook.is_ready());
    stream.write_all(end).unwrap();
    assert_eq!(Reply::read(stream).status, 200);
    hook.wait_for_log("1 records stay in the spool");
}

#[test]
fn a_head_past_its_limits_gets_431() {
    let site = Site::new();
    let hook = site.start(&["serve"]);
    let status = |headers: String| {
        let request = Webhook::about(1, "opened").bytes();
        let line = request.iter().position(|byte| *byte == b'\n').unwrap() + 1;
        let request = [&request[..line], headers.as_bytes(), &request[line..]].concat();
        Reply::read(open(hook.ingress(), &request)).status
    };
    let long = |size| format!("x-long: {}\r\n", "a".repeat(size));
    let many = |count| "x-one: a\r\n".repeat(count);
    assert_eq!([status(long(15 << 10)), status(many(85))], [200; 2]);
    assert_eq!([status(long(33 << 10)), status(many(101))], [431; 2]);
}
