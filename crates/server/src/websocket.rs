//! Keeping a client's WebSocket alive, and ending it.

use std::time::Duration;

use axum::extract::ws::WebSocket;
use futures_util::{StreamExt, stream::SplitStream};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

/// Well inside the minute after which proxies commonly drop a silent connection.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const GOODBYE: Duration = Duration::from_secs(5);

pub fn pings() -> Interval {
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    pings
}

/// Sends the `last_words`, and gives the client a moment to close its side.
pub async fn end(last_words: impl Future, mut input: SplitStream<WebSocket>) {
    _ = timeout(GOODBYE, async {
        last_words.await;
        // Closing with input unread would reset the connection, and lose what was just sent.
        while let Some(Ok(_)) = input.next().await {}
    })
    .await;
}
