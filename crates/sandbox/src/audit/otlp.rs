//! Events as OpenTelemetry log records: the few messages of opentelemetry-proto that this needs.

use belljar_protocol::{
    event::{Detail, Event},
    verdict::Verdict,
};
use prost::{Message, Oneof};

/// Collectors refuse large requests, and a refused event would hold up all later ones.
const MAX_BODY: usize = 256 << 10;
const INFO: (i32, &str) = (9, "INFO");
const WARN: (i32, &str) = (13, "WARN");

#[derive(Message)]
struct ExportLogsServiceRequest {
    #[prost(message, repeated, tag = 1)]
    resource_logs: Vec<ResourceLogs>,
}

#[derive(Message)]
struct ResourceLogs {
    #[prost(message, optional, tag = 1)]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = 2)]
    scope_logs: Vec<ScopeLogs>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = 1)]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeLogs {
    #[prost(message, repeated, tag = 2)]
    log_records: Vec<LogRecord>,
}

#[derive(Message)]
struct LogRecord {
    #[prost(fixed64, tag = 1)]
    time_unix_nano: u64,
    #[prost(int32, tag = 2)]
    severity_number: i32,
    #[prost(string, tag = 3)]
    severity_text: String,
    #[prost(message, optional, tag = 5)]
    body: Option<AnyValue>,
    #[prost(message, repeated, tag = 6)]
    attributes: Vec<KeyValue>,
    #[prost(fixed64, tag = 11)]
    observed_time_unix_nano: u64,
    #[prost(string, tag = 12)]
    event_name: String,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(message, optional, tag = 2)]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 3")]
    value: Option<Value>,
}

#[derive(Oneof)]
enum Value {
    #[prost(string, tag = 1)]
    Text(String),
    #[prost(int64, tag = 3)]
    Number(i64),
}

pub fn request(events: &[Event]) -> Vec<u8> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let attributes = attributes([
        ("service.name", Some(text("belljar"))),
        ("service.version", Some(text(env!("CARGO_PKG_VERSION")))),
        ("host.name", Some(Value::Text(host))),
    ]);
    let logs = ResourceLogs {
        resource: Some(Resource { attributes }),
        scope_logs: vec![ScopeLogs { log_records: events.iter().map(record).collect() }],
    };
    ExportLogsServiceRequest { resource_logs: vec![logs] }.encode_to_vec()
}

fn record(event: &Event) -> LogRecord {
    let (kind, verdict) = (event.detail.kind(), event.detail.verdict());
    let alarming = verdict.is_some_and(Verdict::stops)
        || matches!(event.detail, Detail::Policy { error: Some(_), .. });
    let (severity_number, severity_text) = if alarming { WARN } else { INFO };
    let mut body = serde_json::to_string(event).expect("events serialize");
    body.truncate(body.floor_char_boundary(MAX_BODY));
    let number = |seq: u64| Value::Number(seq.cast_signed());
    let time = event.time.as_nanosecond().try_into().unwrap_or_default();
    LogRecord {
        time_unix_nano: time,
        observed_time_unix_nano: time,
        severity_number,
        severity_text: severity_text.into(),
        event_name: format!("belljar.{kind}"),
        body: Some(AnyValue { value: Some(Value::Text(body)) }),
        attributes: attributes([
            ("belljar.seq", Some(number(event.seq))),
            ("belljar.kind", Some(text(kind))),
            ("belljar.sandbox", Some(text(&event.sandbox))),
            ("belljar.actor", Some(text(&event.actor))),
            ("belljar.action", event.action.map(number)),
            ("belljar.verdict", verdict.map(|verdict| text(verdict.as_str()))),
        ]),
    }
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

fn attributes<const N: usize>(pairs: [(&str, Option<Value>); N]) -> Vec<KeyValue> {
    let given = pairs.into_iter().filter(|(_, value)| value.is_some());
    given
        .map(|(key, value)| KeyValue { key: key.into(), value: Some(AnyValue { value }) })
        .collect()
}
