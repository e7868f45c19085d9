//! Whatever a guest reports, its owner goes on judging and the log stays whole.

use std::convert::Infallible;

use belljar_policy::Scope;
use belljar_protocol::{
    Error,
    guard::{Decision, MAX_LINE, Report, Ruling},
    sandbox::{Network as Mode, SandboxSpec},
    wire::{self, Body},
};
use belljar_store::Role;
use futures_util::StreamExt;
use hyper::{client::conn::http2::SendRequest, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{sync::mpsc, task::JoinHandle};

use super::{Guard, approvals::Approvals, policies::Source};
use crate::{
    GuestExecutable, Home, Manager, Settings, control,
    network::{Interception, Network},
    resolve::{Protected, Resolved},
    secrets::Lent,
};

const REPORTS: [&str; 10] = [
    r#"{"command":{"ticket":1,"action":1,"folder":"/workspace","env":{"A":"b"}}}"#,
    r#"{"process":{"ticket":2,"action":1,"service":true,"process":{"pid":2,"program":"/usr/bin/git","argv":["git","push","--force"],"folder":"/workspace"}}}"#,
    r#"{"process":{"ticket":2,"action":null,"service":false,"process":{"pid":-2,"program":"","argv":[],"folder":""}}}"#,
    r#"{"network":{"ticket":3,"action":1,"wish":{"name":"name.test"}}}"#,
    r#"{"unsaved":{"ticket":4,"action":1,"subject":"make","reason":"full","waits":true}}"#,
    r#"{"withdrawn":{"ticket":4}}"#,
    r#"{"typed":{"action":1,"text":"export TOKEN='abc'"}}"#,
    r#"{"ended":{"action":1,"ending":{"status":"completed","exit_code":0,"output":"text"}}}"#,
    r#"{"notice":{"text":"a hook was held back"}}"#,
    r#""needs_companion""#,
];
/// Judged, and never run.
const FORBIDDEN: &str = r#"{"process":{"ticket":77777,"action":null,"service":false,"process":{"pid":2,"program":"/usr/sbin/mkfs","argv":["mkfs","/dev/none"],"folder":"/"}}}"#;

/// A guest that answers its first call with `reports`, and hands that call's input to `inputs`.
async fn guest(reports: Body, inputs: mpsc::Sender<Body>) -> SendRequest<Body> {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let reports = std::sync::Mutex::new(Some(reports));
    let service = service_fn(move |request: http::Request<_>| {
        let (reports, inputs) = (reports.lock().unwrap().take(), inputs.clone());
        async move {
            let Some(reports) = reports else {
                return Ok(wire::error_response(&Error::refused("")));
            };
            let (_, input) = wire::split(wire::incoming(request.into_body())).await.unwrap();
            inputs.send(input).await.unwrap();
            Ok::<_, Infallible>(wire::response("application/jsonl", reports))
        }
    });
    tokio::spawn(
        wire::server(TokioExecutor::new()).serve_connection(TokioIo::new(theirs), service),
    );
    control::handshake(ours).await.unwrap()
}

/// The guard of a sandbox without a network.
fn serve(manager: &Manager, guest: SendRequest<Body>) -> JoinHandle<()> {
    let spec = SandboxSpec { network: Some(Mode::None), ..SandboxSpec::default() };
    let record = manager.new_record(Role::Lasting, spec).unwrap();
    let (recorder, folder) = (manager.recorder(&record), manager.home().state());
    let mut resolved =
        Resolved::new(&record.spec, manager.settings(), &Protected::default()).unwrap();
    let store =
        std::sync::Arc::new(belljar_store::Store::open(&manager.home().database()).unwrap());
    store.add_sandbox(&record).unwrap();
    let lent = Lent::to(&mut resolved, manager, store.clone(), &recorder).unwrap();
    let policy = Source::open(manager.home(), &resolved.policy, folder).unwrap();
    let approvals =
        Approvals::load(&record.id, store, recorder.clone(), resolved.approval_timeout).unwrap();
    let guard = Guard::new(recorder, approvals, policy, Scope::default(), None);
    let (secrets, settings) = (Interception { lent, authority: None }, manager.settings());
    let network =
        Network::new(guard.clone(), guest.clone(), resolved.network, secrets, settings, folder);
    guard.serve(guest, network, b"")
}

#[test]
fn reports() {
    static GUEST: GuestExecutable = GuestExecutable::new(b"", b"");
    let folder = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _entered = runtime.enter();
    let home = Home::in_folder(folder.path());
    let manager = Manager::new(home, Settings::default(), &GUEST, |_| None).unwrap();
    let ((reports, body), (inputs, mut input)) = (wire::channel(), mpsc::channel(1));
    let channel = serve(&manager, runtime.block_on(guest(body, inputs)));
    let mut rulings =
        wire::read_json_lines::<Ruling>(runtime.block_on(input.recv()).unwrap(), MAX_LINE);
    let send = async |line: &[u8]| reports.send(Ok([line, b"\n"].concat().into())).await.unwrap();

    belljar_fuzz::bytes(&REPORTS, |line| {
        let Ok(report) = serde_json::from_slice::<Report>(line) else { return };
        runtime.block_on(async {
            send(&wire::to_json(&report)).await;
            send(FORBIDDEN.as_bytes()).await;
            loop {
                if let Ruling { ticket: 77777, decision } = rulings.next().await.unwrap().unwrap() {
                    return assert!(matches!(decision, Decision::Refuse(_)), "{decision:?}");
                }
            }
        });
    });
    // Its end is the sandbox's.
    runtime.block_on(send(b"not a report"));
    runtime.block_on(channel).unwrap();
    assert!(manager.verify_log(&[]).unwrap().faults.is_empty());
}
