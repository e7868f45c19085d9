//! Takes a conversation's turns, on a task of their own.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use belljar_protocol::{
    Error, Result,
    checkpoint::CreateCheckpoint,
    conversation::{Entry, Status, Stop},
};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Turn,
    live::{Live, State},
};
use crate::{agents, milliseconds};

/// A driver that has not returned this long after it was cancelled is dropped.
const GRACE: Duration = Duration::from_secs(10);
const CUT_SHORT: &str = "The turn ended before this call had a result. It may have run in part.";
const LOST: &str = "Belljar was stopped before this call had a result. It may have run in whole or \
    in part, and was not repeated. The sandbox's processes have ended.";

/// Starts taking turns, unless that is under way. When `closing` is cancelled the turn stays open,
/// for the next process to go on with.
pub fn start(live: &Arc<Live>, state: &mut State, closing: &CancellationToken) -> Result<()> {
    if *live.working.borrow() {
        return Ok(());
    }
    live.set_status(state, Status::Running)?;
    (state.cancelled, state.pausing) = (closing.child_token(), CancellationToken::new());
    live.working.send_replace(true);
    let (live, closing) = (live.clone(), closing.clone());
    tokio::spawn(async move {
        loop {
            match take_turn(&live, &closing).await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    tracing::warn!("conversation {}: {error}", live.id);
                    let mut state = live.state();
                    state.record.info.stop = Some(Stop::Failed);
                    live.set_status(&mut state, Status::Idle).ok();
                    live.working.send_replace(false);
                    return;
                }
            }
        }
    });
    Ok(())
}

/// Returns whether another follows at once.
async fn take_turn(live: &Arc<Live>, closing: &CancellationToken) -> Result<bool> {
    let began = Instant::now();
    let (turn, goes_on) = {
        let mut state = live.state();
        state.has_news = false;
        let turn = Turn {
            manager: live.manager.clone(),
            conversation: state.record.info.clone(),
            cancelled: state.cancelled.child_token(),
            pausing: state.pausing.clone(),
            live: live.clone(),
        };
        (turn, state.history.turn.is_some())
    };
    live.close_calls(LOST)?;
    let awake = live.wake_sandbox().await;
    live.emit(match goes_on {
        true => Entry::Notice { text: "The turn goes on after a restart.".into() },
        false => Entry::TurnStarted { checkpoint: checkpoint(&turn).await },
    })?;
    let outcome = match awake {
        Ok(()) => drive(&turn).await,
        Err(error) => Err(error),
    };
    if closing.is_cancelled() && matches!(outcome, Ok(Stop::Interrupted)) {
        live.close_calls(LOST)?;
        live.working.send_replace(false);
        return Ok(false);
    }
    live.close_calls(CUT_SHORT)?;
    let checkpoint = checkpoint(&turn).await;

    let (stop, error) = match outcome {
        Ok(stop) => (stop, None),
        Err(error) => (Stop::Failed, Some(error.to_string())),
    };
    let mut state = live.state();
    if stop == Stop::Failed && !state.history.unheard.is_empty() {
        // Whoever waits for the end of a message's turn must see it.
        live.write(&mut state, None, Entry::Heard)?;
    }
    let is_held = state.cancelled.is_cancelled() || state.pausing.is_cancelled();
    let again = state.has_news && !is_held && !state.history.unheard.is_empty();
    let status = match again {
        true => Status::Running,
        false if state.pausing.is_cancelled() && !state.cancelled.is_cancelled() => Status::Paused,
        false => Status::Idle,
    };
    state.record.info.stop = Some(stop);
    // First, so that another process which reads the entry finds the conversation as it says.
    live.set_status(&mut state, status)?;
    let usage = state.history.turn.unwrap_or_default();
    let duration_ms = milliseconds(began.elapsed());
    live.write(&mut state, None, Entry::TurnEnded { stop, error, checkpoint, usage, duration_ms })?;
    live.working.send_replace(again);
    Ok(again)
}

async fn drive(turn: &Turn) -> Result<Stop> {
    let mut driver = match turn.live.swap_driver(None) {
        Some(driver) => driver,
        None => agents::driver(&turn.manager, &turn.conversation)?,
    };
    let limit = turn.conversation.budget.time.map_or(Duration::MAX, |time| time.0);
    let (stop, is_sound) = {
        let mut work = AssertUnwindSafe(driver.turn(turn)).catch_unwind();
        let cut = tokio::select! {
            biased;
            () = turn.cancelled.cancelled() => Err(Stop::Interrupted),
            () = sleep(limit) => Err(Stop::TimeBudget),
            outcome = &mut work => Ok(outcome),
        };
        match cut {
            Ok(outcome) => (outcome.map_err(|_| Error::failed("the agent crashed"))??, true),
            Err(stop) => {
                turn.cancelled.cancel();
                (stop, matches!(timeout(GRACE, work).await, Ok(Ok(Ok(_)))))
            }
        }
    };
    turn.live.swap_driver(is_sound.then_some(driver));
    Ok(stop)
}

/// If there can be none, the first action asks about that.
async fn checkpoint(turn: &Turn) -> Option<String> {
    let taken = turn.manager.call(&turn.conversation.sandbox, CreateCheckpoint::default()).await;
    Some(taken.ok()?.data.id)
}
