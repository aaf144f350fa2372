use std::collections::BTreeMap;

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use prost::Message;

use crate::common::{
    Site, Webhook,
    http::{Reply, open},
    receiver::{PATH, Receiver, status},
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const SENDER: &str = "00f067aa0ba902b7";

/// `hook dev` with an endpoint whose first answer to each event is 503.
fn site() -> (Site, Receiver) {
    let endpoint = Receiver::new(|request| status(if request.copy == 1 { 503 } else { 200 }));
    let site = Site::new().with_endpoint("app", &endpoint.url(), "retry = [\"1s\"]");
    (site, endpoint)
}

fn post_traced(webhook: &Webhook, address: std::net::SocketAddr) -> u16 {
    let header = format!("\r\ntraceparent: 00-{TRACE}-{SENDER}-01\r\n");
    let request = String::from_utf8(webhook.bytes())
        .unwrap()
        .replacen("\r\n", &header, 1);
    Reply::read(open(address, request.as_bytes())).status
}

#[test]
fn one_trace_leads_from_the_sender_to_each_attempt() {
    let collector = Receiver::always(200);
    let (site, endpoint) = site();
    let site = site.with(
        "HOOK_TRACING__ENDPOINT",
        &format!("http://{}", collector.address),
    );
    let hook = site.start(&["dev"]);
    let forged = Webhook {
        secret: "wrong".to_owned(),
        ..Webhook::new("{}")
    };
    assert_eq!(post_traced(&forged, hook.ingress()), 401);
    let webhook = Webhook::about(1, "opened");
    assert_eq!(post_traced(&webhook, hook.ingress()), 200);
    let requests = endpoint.wait_for(2);
    hook.stop();

    let mut spans = BTreeMap::<String, Vec<Span>>::new();
    for export in collector.received() {
        assert_eq!(export.path, "/v1/traces");
        assert!(!String::from_utf8_lossy(&export.body).contains(PATH));
        let resources = ExportTraceServiceRequest::decode(&export.body[..])
            .unwrap()
            .resource_spans;
        let scopes = resources
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        for span in scopes.flat_map(|scope| scope.spans) {
            assert_eq!(const_hex::encode(&span.trace_id), TRACE);
            assert!(format!("{:?}", span.attributes).contains(&webhook.id()));
            spans.entry(span.name.clone()).or_default().push(span);
        }
    }
    let ([received], attempts @ [refused, _]) = (&spans["receive"][..], &spans["deliver"][..])
    else {
        panic!("{spans:?}");
    };
    assert_eq!(const_hex::encode(&received.parent_span_id), SENDER);
    assert!(refused.status.as_ref().unwrap().message.contains("503"));
    for (attempt, request) in attempts.iter().zip(requests) {
        assert_eq!(attempt.parent_span_id, received.span_id);
        let own = const_hex::encode(&attempt.span_id);
        assert_eq!(
            request.headers["traceparent"],
            format!("00-{TRACE}-{own}-01")
        );
    }
}

#[test]
fn nothing_is_traced_unless_a_collector_is_named() {
    let (site, endpoint) = site();
    let hook = site.start(&["dev"]);
    assert_eq!(
        post_traced(&Webhook::about(1, "opened"), hook.ingress()),
        200
    );
    assert!(!endpoint.wait_for(1)[0].headers.contains_key("traceparent"));
}

#[test]
fn a_failing_collector_is_one_line_and_holds_up_no_event() {
    let collector = Receiver::always(500);
    let (site, endpoint) = site();
    let site = site
        .with("HOOK_TRACING__ENDPOINT", &collector.url())
        .with("OTEL_BSP_SCHEDULE_DELAY", "50");
    let hook = site.start(&["dev"]);
    Webhook::about(1, "opened").accepted_by(hook.ingress());
    endpoint.wait_for(2);
    collector.wait_for(2);
    let log = hook.stop();
    assert!(
        log.matches("not reaching the collector").count() == 1 && !log.contains(PATH),
        "{log}"
    );
}
