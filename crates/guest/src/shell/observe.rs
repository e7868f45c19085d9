//! Waits for a session's command, and describes it to the caller.

use std::time::Duration;

use belljar_protocol::shell::{ShellProgress, ShellStatus};
use tokio::time::{Instant, sleep, timeout};

use super::{
    command::{Command, Outcome},
    session::Session,
};
use crate::guard::{Caller, REFUSED_HINT, joined};

const FIRST_LOOK: Duration = Duration::from_millis(20);
const SLOWEST_LOOK: Duration = Duration::from_millis(60);

/// Waits until `command` (or what was typed at the prompt) ends, asks for input or waits for a
/// person, for at most `limit`. It is stopped if it is quiet for `silence` meanwhile, unless that is zero.
pub async fn settle(
    session: &Session,
    command: Option<&Command>,
    caller: Caller,
    limit: Option<Duration>,
    silence: Duration,
) -> ShellProgress {
    let action = session.action_of(command);
    let is_over = || session.progress(command, false).status != ShellStatus::Running;
    let asks_for_input = async {
        let (mut pause, mut waiting_since) = (FIRST_LOOK, None);
        loop {
            sleep(pause).await;
            let (now, active_at) = (Instant::now(), session.active_at.get());
            let active_at = action.waited_until().map_or(active_at, |until| until.max(active_at));
            let waiting = session.waits_for_input().await;
            // One look could catch a program that only checks for a key between other work.
            if waiting && waiting_since.is_some_and(|since| session.active_at.get() < since) {
                return;
            }
            waiting_since = waiting.then_some(now);
            pause = if waiting { FIRST_LOOK } else { SLOWEST_LOOK.min(pause * 3 / 2) };
            if !silence.is_zero() && now - active_at.min(now) >= silence {
                command.inspect(|command| command.too_silent.notify_one());
            }
        }
    };
    let settled = async {
        tokio::select! {
            biased;
            () = session.until(|_| is_over()) => false,
            () = action.keeps_waiting(caller) => false,
            () = asks_for_input => true,
        }
    };
    let waiting = match limit {
        Some(limit) => timeout(limit, settled).await.unwrap_or(false),
        None => settled.await,
    };
    session.progress(command, waiting)
}

/// At most `most` characters of `command`'s output, and the offset at which some were left out.
pub async fn output(session: &Session, command: &Command, most: u64) -> (String, Option<u64>) {
    let (excerpt, screen) = {
        let mut transcript = command.transcript.borrow_mut();
        let screen = || session.display.borrow_mut().screen.text();
        (transcript.excerpt(most), transcript.on_alternate_screen().then(screen))
    };
    let (mut text, cut) = excerpt.await;
    let waiting = command.action.waiting().filter(|_| command.outcome.get().is_none());
    for part in screen.into_iter().chain(waiting) {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &part;
    }
    (text, cut)
}

/// What the caller, who is being told of `progress`, can do next.
pub fn advice(
    session: &Session,
    command: Option<&Command>,
    progress: &ShellProgress,
) -> Option<String> {
    let running = progress.status == ShellStatus::Running;
    if let Some(waiting) = session.action_of(command).waiting().filter(|_| running) {
        return Some(waiting);
    }
    command.filter(|_| !running).inspect(|command| command.reported.set(true));
    let outcome = command.and_then(|command| command.outcome.get());
    let advice = match progress.status {
        _ if matches!(outcome, Some(Outcome::Unstarted("refused", _))) => REFUSED_HINT,
        ShellStatus::Running if progress.waiting_for_input => {
            "The command is waiting for input. Send it with /v1/shell/write, where \"\\u0003\" is \
             Ctrl-C and \"\\u0004\" is Ctrl-D."
        }
        ShellStatus::Running => {
            "The command is still running. Follow it with /v1/shell/wait or /v1/shell/view."
        }
        ShellStatus::NoChangeTimeout => {
            "The command was stopped because it printed nothing for too long. Raise \
             no_change_timeout, or use async_mode."
        }
        ShellStatus::HardTimeout => "The command reached its hard_timeout and was stopped.",
        ShellStatus::Completed | ShellStatus::Terminated => {
            return command?.action.advice(progress.exit_code);
        }
    };
    joined([Some(advice.into()), command.and_then(|command| command.action.advice(None))])
}

pub fn fetch_advice(session: &Session, command: &Command, offset: u64) -> String {
    let call =
        serde_json::json!({"id": session.id, "command_number": command.number, "offset": offset});
    format!("The middle of the output was left out. Fetch it from /v1/shell/output with {call}.")
}
