//! One client's WebSocket, from its upgrade to whichever end comes first.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use futures_util::StreamExt;
use futures_util::stream::SplitStream;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::guard::Guard;
use super::outbox::Outbox;
use super::relay::Relay;
use crate::browser::Browser;
use crate::component::Instance;

/// How long a client may be silent while a page waits for it. The tools may be waiting for that page.
const PONG_LIMIT: Duration = Duration::from_secs(10);
/// For the last messages and the close.
const FAREWELL: Duration = Duration::from_secs(2);
/// Of the reason in a close frame.
const MAX_REASON_BYTES: usize = 123;
const LEFT: &str = "the client left";

type End = Result<&'static str, String>;

pub async fn serve(socket: WebSocket, browser: &Browser, mut guard: Guard) {
    let (outbox, queued) = Outbox::new();
    let relay = match Relay::attach(&browser.cdp, outbox).await {
        Ok(relay) => relay,
        Err(error) => return guard.end(Err(error.to_string())),
    };
    let ((output, input), pong) = (socket.split(), Notify::new());
    let mut delivery = std::pin::pin!(relay.outbox.deliver(queued, output));
    let (end, can_write) = tokio::select! {
        end = receive(input, &relay, &mut guard, &pong) => (end, true),
        _ = &mut delivery => (Ok(LEFT), false),
        why = relay.outbox.fault() => (Err(why), true),
        why = await_silence(&relay, &pong) => (Err(why), true),
        () = browser.cdp.overflowed() => (Err("the browser has stopped reading its commands".into()), true),
        why = browser.process().ended() => (Err(format!("the browser is gone, as {why}")), true),
    };
    relay.detach();
    let (code, reason) = match &end {
        Ok(_) => (close_code::NORMAL, ""),
        Err(why) => (close_code::ERROR, why.as_str()),
    };
    let fits = |(at, letter): &(usize, char)| at + letter.len_utf8() <= MAX_REASON_BYTES;
    let reason = String::from_iter(reason.char_indices().take_while(fits).map(|(_, letter)| letter));
    relay.outbox.signal(Message::Close(Some(CloseFrame { code, reason: reason.into() })));
    guard.end(end);
    if can_write {
        let _ = timeout(FAREWELL, delivery).await;
    }
}

async fn receive(
    mut input: SplitStream<WebSocket>,
    relay: &Arc<Relay>,
    guard: &mut Guard,
    pong: &Notify,
) -> End {
    while let Some(message) = input.next().await {
        match message.map_err(|error| format!("the connection broke: {error}"))? {
            Message::Pong(_) => pong.notify_one(),
            // Reading on sends the answer to a close.
            Message::Ping(_) | Message::Close(_) => {}
            command => {
                guard.recheck().await.map_err(|error| error.to_string())?;
                if relay.take(guard, &command.into_data()).await.is_break() {
                    return Ok("the client sent Browser.close");
                }
            }
        }
        // Messages that are already in the socket's buffer would not let the tools take a turn.
        tokio::task::coop::consume_budget().await;
    }
    Ok(LEFT)
}

/// A client that has frozen may be sent too little to fill its outbox, and yet keep every new page paused.
async fn await_silence(relay: &Relay, pong: &Notify) -> String {
    loop {
        relay.held.notified().await;
        relay.outbox.signal(Message::Ping(Default::default()));
        if timeout(PONG_LIMIT, pong.notified()).await.is_err() {
            return format!(
                "the client was silent for {} s while a page waited for it",
                PONG_LIMIT.as_secs()
            );
        }
    }
}
