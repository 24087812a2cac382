//! JSON-RPC 2.0 on any byte stream, one message a line. Both ends of a connection are the same kind of peer.

mod dispatch;
mod outbox;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

pub use dispatch::{Handlers, MAX_FRAME_BYTES, MAX_IN_FLIGHT, parse_params};
pub use outbox::Outbox;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Notify, oneshot},
};

use crate::{Error, ErrorKind, Method, Notification};

/// Notifications that may wait for their reader before the stream is left unread.
const UNREAD_NOTIFICATIONS: usize = 1024;

#[derive(Clone, Default)]
pub struct Peer(Arc<Inner>);

#[derive(Default)]
struct Inner {
    outbox: Outbox,
    last_id: AtomicU64,
    calls: Mutex<HashMap<u64, oneshot::Sender<Reply>>>,
    unread: Mutex<VecDeque<Incoming>>,
    arrived: Notify,
    /// A notification was read or a call began: either may let the read loop go on.
    relieved: Notify,
    hung_up: tokio_util::sync::CancellationToken,
}

type Reply = Result<Box<RawValue>, Error>;

/// A notification that no handler took.
#[derive(Debug, Clone)]
pub struct Incoming {
    pub method: String,
    pub params: Box<RawValue>,
}

#[derive(Serialize)]
struct Outgoing<'a, P> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'a str,
    params: P,
}

impl Incoming {
    /// The params, if this is that notification.
    pub fn get<N: Notification>(&self) -> Option<N> {
        (self.method == N::NAME).then(|| serde_json::from_str(self.params.get()).ok())?
    }
}

/// A notification as a line, ready for any number of outboxes.
pub fn frame<N: Notification>(params: &N) -> Vec<u8> {
    line(None, N::NAME, params)
}

fn line(id: Option<u64>, method: &str, params: impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(&Outgoing { jsonrpc: "2.0", id, method, params }).expect("params are plain JSON");
    line.push(b'\n');
    line
}

impl Peer {
    /// Serves the connection until either side closes it. Requests that were read are answered first.
    pub async fn run<S: Send + Sync + 'static>(
        &self,
        source: impl AsyncRead + Unpin,
        sink: impl AsyncWrite + Unpin,
        handlers: &Handlers<S>,
        state: Arc<S>,
    ) {
        let read = async {
            self.0.outbox.closed.run_until_cancelled(dispatch::read(self, source, handlers, state)).await;
            self.close();
        };
        tokio::join!(read, self.0.outbox.write_to(sink));
    }

    pub async fn call<M: Method>(&self, params: &M) -> Result<M::Result, Error> {
        self.request(M::NAME, params).await
    }

    /// Sends a request now, so that requests go out in the order of these calls, and waits without a deadline.
    pub fn request<P: Serialize, R: DeserializeOwned>(
        &self,
        method: &str,
        params: P,
    ) -> impl Future<Output = Result<R, Error>> + use<P, R> {
        self.numbered_request(method, params).1
    }

    /// The same with the request's id, for protocols that withdraw a request by it.
    pub fn numbered_request<P: Serialize, R: DeserializeOwned>(
        &self,
        method: &str,
        params: P,
    ) -> (u64, impl Future<Output = Result<R, Error>> + use<P, R>) {
        struct Waiting(Peer, u64);
        impl Drop for Waiting {
            fn drop(&mut self) {
                self.0.0.calls.lock().remove(&self.1);
            }
        }

        let (id, (sender, reply)) = (self.0.last_id.fetch_add(1, Ordering::Relaxed) + 1, oneshot::channel());
        self.0.calls.lock().insert(id, sender);
        self.0.relieved.notify_one();
        self.0.outbox.push(&line(Some(id), method, params));
        let waiting = Waiting(self.clone(), id);
        let result = async move {
            let waiting = waiting;
            let reply = tokio::select! {
                biased;
                reply = reply => reply.ok(),
                () = waiting.0.closed() => None,
            };
            let result = reply
                .ok_or_else(|| ErrorKind::Disconnected.error("the connection closed before the answer came"))??;
            serde_json::from_str(result.get())
                .map_err(|error| ErrorKind::Internal.error(format!("bad result: {error}")))
        };
        (id, result)
    }

    pub fn notify(&self, method: &str, params: impl Serialize) {
        self.0.outbox.push(&line(None, method, params));
    }

    /// The next notification, or `None` once the connection has closed and all were read. Safe to cancel.
    pub async fn next(&self) -> Option<Incoming> {
        loop {
            let closed = self.is_closed();
            let incoming = self.0.unread.lock().pop_front();
            if incoming.is_some() || closed {
                self.0.relieved.notify_one();
                return incoming;
            }
            self.0.outbox.closed.run_until_cancelled(self.0.arrived.notified()).await;
        }
    }

    pub fn outbox(&self) -> &Outbox {
        &self.0.outbox
    }

    /// Stops reading. What is already queued is still written.
    pub fn close(&self) {
        self.0.outbox.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.0.outbox.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.0.outbox.closed.cancelled().await;
    }

    /// Waits until the other side has stopped sending. It may still be reading the answers to its last requests.
    pub async fn hung_up(&self) {
        self.0.outbox.closed.run_until_cancelled(self.0.hung_up.cancelled()).await;
    }

    /// Queues a notification. A full queue stops the reading, unless a reply is due that would then never come.
    async fn receive(&self, incoming: Incoming) {
        self.0.unread.lock().push_back(incoming);
        self.0.arrived.notify_one();
        while self.0.unread.lock().len() >= UNREAD_NOTIFICATIONS && self.0.calls.lock().is_empty() {
            self.0.relieved.notified().await;
        }
    }
}
