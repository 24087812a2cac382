//! A WebSocket as a connection to the daemon: a text message is a line. Each side waits while the other does not read.

use std::sync::Arc;

use anyhow::Result;
use dshd_client::{daemon, fill_hello};
use dshd_protocol::{Method, methods::Initialize};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

use crate::routes::Site;

/// The protocol's limit for a line.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// WebSocket's limit for the reason of a close.
const MAX_REASON_BYTES: usize = 123;

pub async fn run(upgrade: OnUpgrade, site: Arc<Site>) -> Result<()> {
    let limit = Some(MAX_MESSAGE_BYTES);
    let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, Some(config)).await;
    let ended = carry(&mut socket, &site).await;
    let why = ended.map_or_else(|error| error.to_string(), |()| "the daemon has stopped".into());
    let reason = why[..why.floor_char_boundary(MAX_REASON_BYTES)].into();
    Ok(socket.close(Some(CloseFrame { code: CloseCode::Away, reason })).await?)
}

async fn carry(socket: &mut WebSocketStream<TokioIo<Upgraded>>, site: &Site) -> Result<()> {
    let (source, mut sink) = daemon::connect_or_start(&site.env).await?.into_split();
    let (mut to_page, mut from_page) = socket.split();
    let inward = async {
        while let Some(message) = from_page.next().await {
            match message? {
                Message::Text(text) => sink.write_all(line(&text, &site.hello).as_bytes()).await?,
                Message::Binary(_) => anyhow::bail!("send JSON-RPC in text messages"),
                _ => {}
            }
        }
        Ok(())
    };
    let outward = async {
        let (mut source, mut line) = (BufReader::with_capacity(1 << 16, source), String::new());
        // A daemon that is killed may leave half a line.
        while source.read_line(&mut line).await? > 0 && line.pop() == Some('\n') {
            to_page.feed(Message::text(std::mem::take(&mut line))).await?;
            if !source.buffer().contains(&b'\n') {
                to_page.flush().await?;
            }
        }
        Ok(())
    };
    tokio::select! { ended = inward => ended, ended = outward => ended }
}

/// `initialize` gets what it leaves out from this process, so a page never holds the environment and its keys.
fn line(message: &str, hello: &Map<String, Value>) -> String {
    let parsed = message.contains(Initialize::NAME).then(|| serde_json::from_str::<Value>(message).ok());
    let Some(mut parsed) = parsed.flatten() else { return message.replace('\n', "\r") + "\n" };
    fill_hello(&mut parsed, hello);
    format!("{parsed}\n")
}
