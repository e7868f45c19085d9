//! Answers what a guest asks about commands and processes, and records what it reports.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use belljar_policy::Scope;
use belljar_protocol::{
    COMPONENTS, Error, Result,
    approval::About,
    companion::InstallCompanion,
    event::Detail,
    guard::{Decision, Ending, GuardChannel, MAX_LINE, MAX_OUTPUT, Process, Report, Ruling},
    verdict::{Judgement, Verdict},
    wire::{self, Body},
};
use futures_util::StreamExt;
use http_body_util::BodyExt;
use hyper::client::conn::http2::SendRequest;
use tokio::{sync::mpsc::UnboundedSender, task::JoinHandle};

use super::{
    Guard,
    approvals::{Asked, Question, Request},
    commands::Held,
    excuses, words,
};
use crate::{door, network::Network};

/// Where compilers, git and the like keep programs that only they start. Only in an image can the
/// sandbox write there.
const HELPER_FOLDERS: [&str; 3] = ["/usr/lib", "/usr/lib64", "/usr/libexec"];
/// Where the browser, the desktop and the other services find their programs. The same holds there.
const SERVICE_FOLDERS: [&str; 4] = [COMPONENTS, "/bin", "/opt", "/usr/bin"];

struct Channel {
    guard: Arc<Guard>,
    network: Arc<Network>,
    rulings: UnboundedSender<Ruling>,
    guest: SendRequest<Body>,
    /// Until it has been sent.
    companion: Option<&'static [u8]>,
    /// By ticket.
    waiting: HashMap<u64, Request>,
}

impl Guard {
    /// Opens the channel, ahead of any later call. The task ends with the guest.
    pub fn serve(
        self: &Arc<Self>,
        guest: SendRequest<Body>,
        network: Arc<Network>,
        companion: &'static [u8],
    ) -> JoinHandle<()> {
        let (rulings, mut unsent) = wire::json_lines();
        let (to_guest, input) = wire::channel();
        let opened = door::send(guest.clone(), GuardChannel {}, Some(input));
        let (guard, companion, waiting) = (self.clone(), Some(companion), HashMap::new());
        let mut channel = Channel { guard, network, rulings, guest, companion, waiting };
        tokio::spawn(async move {
            let Ok(reports) = opened.await else { return };
            let mut reports = wire::read_json_lines(reports.into_body(), MAX_LINE);
            // A guest that takes no rulings is not heard either, so they cannot pile up.
            loop {
                tokio::select! {
                    biased;
                    Some(Ok(lines)) = unsent.frame() => {
                        _ = to_guest.send(Ok(lines.into_data().unwrap_or_default())).await;
                    }
                    report = reports.next() => match report {
                        Some(Ok(report)) => channel.take(report),
                        _ => break,
                    },
                }
            }
        })
    }
}

impl Channel {
    fn take(&mut self, report: Report) {
        let note = |action, detail| {
            let (actor, seq) = self.guard.origin(action);
            self.guard.recorder.record_later(&actor, seq, detail);
        };
        match report {
            Report::Command { ticket, action, folder, env } => {
                let question = self.judge_command(action, folder, env);
                match question.as_ref().ok().and_then(Option::as_ref).and_then(malformed) {
                    Some(decision) => _ = self.rulings.send(Ruling { ticket, decision }),
                    None => self.rule(ticket, Some(action), question),
                }
            }
            Report::Process { ticket, action, process, service } => {
                let question = self.judge_process(action, process, service);
                self.rule(ticket, action, question);
            }
            Report::Unsaved { ticket, action, subject, reason, waits } => {
                let question = self.guard.unsaved(action, &subject, &reason);
                match waits {
                    true => self.rule(ticket, action, Ok(Some(question))),
                    false => {
                        let decision = self.guard.ask_without_waiting(question);
                        _ = self.rulings.send(Ruling { ticket, decision });
                    }
                }
            }
            Report::Network { ticket, action, wish } => {
                self.network.take(ticket, action, wish, self.rulings.clone());
            }
            Report::Withdrawn { ticket } => {
                self.network.withdraw(ticket);
                if let Some(request) = self.waiting.remove(&ticket) {
                    self.guard.approvals.withdraw(&request);
                }
            }
            Report::NeedsCompanion => {
                if let Some(bytes) = self.companion.take() {
                    let input = Some(wire::full(bytes));
                    tokio::spawn(door::send(self.guest.clone(), InstallCompanion {}, input));
                }
            }
            Report::Ended { action, ending: Ending { status, exit_code, folder, output } } => {
                let (status, folder, output) = (cut(status), folder.map(cut), cut(output));
                self.guard.end(action, Ending { status, exit_code, folder, output });
            }
            Report::Typed { action, text } => note(action, Detail::Input { text: cut(text) }),
            Report::Notice { text } => note(None, Detail::Notice { text: cut(text) }),
        }
    }

    /// Records the command, and returns what stops it, if anything does.
    fn judge_command(
        &self,
        action: u64,
        folder: String,
        env: BTreeMap<String, String>,
    ) -> Result<Option<Question>> {
        let guard = &self.guard;
        let unknown = || Error::failed("the command is not known to the sandbox's owner");
        let Held { text, judged, shown, .. } = guard
            .actions()
            .get(action)
            .and_then(|action| action.held.take())
            .ok_or_else(unknown)?;
        let scope = Scope { folder: Some(folder.clone()), env, ..guard.scope.clone() };
        let judgement = guard.policy().judge_text(&scope, &judged);

        let mut actions = guard.actions();
        let action = actions.get(action).ok_or_else(unknown)?;
        action.seq = Some(guard.record_action(
            &action.call,
            Some(text),
            Some(folder.clone()),
            &judgement,
        )?);
        Ok(judgement.verdict.stops().then(|| Question {
            about: About::Command,
            actor: action.call.actor.clone(),
            action: action.seq,
            subject: shown,
            folder: Some(folder),
            judgement,
        }))
    }

    /// Records the process, and returns what stops it, if anything does.
    fn judge_process(
        &self,
        action: Option<u64>,
        process: Process,
        service: bool,
    ) -> Result<Option<Question>> {
        let guard = &self.guard;
        let (mut judgement, wrapped) = guard.judge_start(&process);
        if excuses::can_excuse(judgement.verdict, &process, service)
            && let Some(excuse) = self.excuse(action, &process.program, service, &judgement)
        {
            (judgement.verdict, judgement.rule) = (Verdict::Allow, Some(excuse.into()));
        }
        let (actor, action) = guard.origin(action);
        let asked = judgement.verdict.stops().then(|| {
            (wrapped.unwrap_or_else(|| words::shell_text(&process.argv)), process.folder.clone())
        });
        let detail =
            Detail::Process { process, verdict: judgement.verdict, rule: judgement.rule.clone() };
        guard.recorder.record(&actor, action, &detail)?;
        Ok(asked.map(|(subject, folder)| Question {
            about: About::Process,
            actor,
            action,
            subject,
            folder: Some(folder),
            judgement,
        }))
    }

    /// Why nobody need be asked about a process after all. It stands in the log as the rule.
    fn excuse(
        &self,
        action: Option<u64>,
        program: &str,
        service: bool,
        judgement: &Judgement,
    ) -> Option<&'static str> {
        let is_in = |folders: &[&str]| {
            folders.iter().any(|folder| Path::new(program).starts_with(folder))
                && !program.contains("/../")
        };
        if judgement.is_unremarkable() && is_in(&HELPER_FOLDERS) {
            return Some(excuses::HELPER_PROGRAM);
        }
        if judgement.is_unremarkable()
            && service
            && (excuses::is_companion(program) || is_in(&SERVICE_FOLDERS))
        {
            return Some(excuses::SERVICE_PROGRAM);
        }
        let mut actions = self.guard.actions();
        let is_seen =
            |approved| judgement.is_unremarkable() || belljar_policy::covers(approved, judgement);
        if actions.vouched().any(is_seen) {
            return Some(excuses::APPROVED_COMMAND);
        }
        let action = actions.get(action?)?;
        // Whoever approves `make` approves the compiler, but whoever starts an agent has not seen its commands.
        let implied = judgement.is_unremarkable() && action.is_script;
        let approved = action.approved.as_ref()?;
        (implied || belljar_policy::covers(approved, judgement))
            .then_some(excuses::APPROVED_COMMAND)
    }

    fn rule(&mut self, ticket: u64, action: Option<u64>, question: Result<Option<Question>>) {
        let rulings = self.rulings.clone();
        let send = move |decision| drop(rulings.send(Ruling { ticket, decision }));
        let question = match question {
            Ok(Some(question)) => question,
            Ok(None) => return send(Decision::Proceed),
            Err(error) => return send(Decision::Refuse(words::unrecorded(&error))),
        };
        let guard = self.guard.clone();
        let whole = (question.about == About::Command).then(|| question.judgement.clone());
        let proceed = move || {
            if let (Some(judgement), Some(action)) = (whole, action)
                && let Some(action) = guard.actions().get(action)
            {
                action.approved = Some(judgement);
            }
            Decision::Proceed
        };
        match self.guard.approvals.ask(question) {
            Asked::Granted => send(proceed()),
            Asked::Refused(reason) => send(Decision::Refuse(reason)),
            Asked::Waiting(request) => {
                let joins = action.is_some_and(|action| {
                    self.guard.actions().get(action).is_some_and(|action| action.can_be_joined())
                });
                let advice = if joins { words::REPEAT } else { "" };
                send(Decision::Wait(words::waiting(&request.approval()) + advice));
                self.waiting.retain(|_, request| request.is_pending());
                self.waiting.insert(ticket, request.clone());
                tokio::spawn(async move {
                    send(request.outcome().await.map_or_else(Decision::Refuse, |()| proceed()))
                });
            }
        }
    }
}

/// These wait in memory while the log cannot be written. Our own guest sends none as long.
fn cut(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(4 * MAX_OUTPUT));
    text
}

/// Nobody is asked about a command that stops in the middle: its writer can only send it again.
fn malformed(question: &Question) -> Option<Decision> {
    let error = belljar_policy::check_syntax(&question.subject).err()?;
    (question.judgement.verdict == Verdict::Ask && error.is_unfinished())
        .then(|| Decision::Malformed(words::unfinished(&error)))
}
