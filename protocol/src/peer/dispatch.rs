//! Reads frames, and hands each request to its jsonrpsee method.

use std::{borrow::Cow, collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, join_all, ready},
};
use jsonrpsee::{
    ConnectionId, Extensions, MethodCallback, MethodResponse, RpcModule,
    types::{ErrorObjectOwned, Id, Params},
};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    sync::{Semaphore, oneshot},
};

use super::{Incoming, Peer};
use crate::{Error, ErrorKind, Method};

pub const MAX_FRAME_BYTES: usize = 64 << 20;
/// For each connection, the members of batches included.
pub const MAX_IN_FLIGHT: usize = 16_384;
/// How long the requests of a peer that has stopped sending may take to finish.
const LINGER: Duration = Duration::from_secs(10);

type Handler<S> = Arc<dyn Fn(Arc<S>, Option<&str>) -> Result<Work, Error> + Send + Sync>;
type Work = BoxFuture<'static, Result<Box<RawValue>, Error>>;

/// The methods that one side serves. Each call gets the connection's state, an `S`.
pub struct Handlers<S> {
    module: RpcModule<()>,
    barriers: Vec<&'static str>,
    keeps_notifications: bool,
    is_ordered: bool,
    state: std::marker::PhantomData<fn(S)>,
}

impl<S> Default for Handlers<S> {
    fn default() -> Self {
        Self {
            module: RpcModule::new(()),
            barriers: Vec::new(),
            keeps_notifications: false,
            is_ordered: true,
            state: Default::default(),
        }
    }
}

impl<S: Send + Sync + 'static> Handlers<S> {
    pub fn on<M: Method, A>(&mut self, handler: impl Fn(Arc<S>, M) -> A + Clone + Send + Sync + 'static) -> &mut Self
    where
        A: Future<Output = Result<M::Result, Error>> + Send + 'static,
    {
        self.on_named(M::NAME, handler)
    }

    pub fn on_named<P, R, A>(
        &mut self,
        name: &'static str,
        handler: impl Fn(Arc<S>, P) -> A + Clone + Send + Sync + 'static,
    ) -> &mut Self
    where
        P: DeserializeOwned + Send,
        R: Serialize + 'static,
        A: Future<Output = Result<R, Error>> + Send + 'static,
    {
        self.register(
            name,
            Arc::new(move |state, params| {
                let work = handler(state, parse_params(params)?);
                Ok(Box::pin(
                    work.map(|result| to_raw_value(&result?).map_err(|error| ErrorKind::Internal.error(error))),
                ))
            }),
        )
    }

    /// Not generic over the method, so that jsonrpsee's code is in the binary once.
    fn register(&mut self, name: &'static str, handler: Handler<S>) -> &mut Self {
        let call = move |params: Params<'static>, _, extensions: Extensions| {
            let state = extensions.get::<Arc<S>>().expect("the read loop adds the state").clone();
            let work = handler(state, params.as_str());
            async move { work?.await.map_err(ErrorObjectOwned::from) }
        };
        self.module.register_async_method(name, call).expect("each method is registered once");
        self
    }

    /// Has `method` finish before any later frame is read.
    pub fn barrier(&mut self, method: &'static str) -> &mut Self {
        self.barriers.push(method);
        self
    }

    /// Lets requests about one session overtake each other.
    pub fn unordered(&mut self) -> &mut Self {
        self.is_ordered = false;
        self
    }

    /// Keeps the notifications that have no handler for [`Peer::next`], instead of dropping them.
    pub fn keep_notifications(&mut self) -> &mut Self {
        self.keeps_notifications = true;
        self
    }
}

/// Named params; absent ones count as `{}`.
pub fn parse_params<P: DeserializeOwned>(params: Option<&str>) -> Result<P, Error> {
    let params = params.unwrap_or("{}");
    if !params.starts_with('{') {
        return Err(ErrorKind::InvalidParams.error("params must be an object with named members"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(params))
        .map_err(|error| ErrorKind::InvalidParams.error(format!("invalid params: {error}")))
}

#[derive(Deserialize)]
struct Frame<'a> {
    #[serde(borrow, default, deserialize_with = "present")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<Cow<'a, str>>,
    params: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "present")]
    result: Option<&'a RawValue>,
    error: Option<ErrorObjectOwned>,
}

/// Tells a member that is null from one that is absent.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct About {
    session_id: String,
}

type Answer = BoxFuture<'static, Option<MethodResponse>>;

struct Reader<'a, S> {
    peer: &'a Peer,
    handlers: &'a Handlers<S>,
    state: Arc<S>,
    in_flight: Arc<Semaphore>,
    /// For each session, the end of the latest request about it.
    lanes: HashMap<String, Shared<oneshot::Receiver<()>>>,
}

pub(super) async fn read<S: Send + Sync + 'static>(
    peer: &Peer,
    source: impl AsyncRead + Unpin,
    handlers: &Handlers<S>,
    state: Arc<S>,
) {
    let in_flight = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
    let mut reader = Reader { peer, handlers, state, in_flight: in_flight.clone(), lanes: HashMap::new() };
    let mut source = BufReader::with_capacity(32 << 10, source);
    let mut skipping = false;
    loop {
        let mut line = Vec::new();
        let limit = if skipping { 1 << 16 } else { MAX_FRAME_BYTES as u64 + 1 };
        if !matches!((&mut source).take(limit).read_until(b'\n', &mut line).await, Ok(1..)) {
            break;
        }
        let is_cut = !line.ends_with(b"\n") && line.len() as u64 == limit;
        match (std::mem::replace(&mut skipping, is_cut), is_cut) {
            (false, false) => reader.line(&line).await,
            (false, true) => {
                reply(peer, Some(refusal(Id::Null, ErrorKind::FrameTooLarge, "a frame may be at most 64 MiB")))
            }
            (true, _) => {}
        }
        peer.outbox().room_for_reply().await;
    }
    // Nobody is left to answer our own calls, and a handler may be waiting for one.
    peer.0.calls.lock().clear();
    peer.0.hung_up.cancel();
    let _ = tokio::time::timeout(LINGER, in_flight.acquire_many(MAX_IN_FLIGHT as u32)).await;
}

impl<S: Send + Sync + 'static> Reader<'_, S> {
    async fn line(&mut self, line: &[u8]) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if line.starts_with(b"[") {
            return self.batch(line).await;
        }
        if !line.is_empty() {
            let (peer, work) = (self.peer.clone(), self.frame(line).await);
            if let Some((answer, permit)) = work {
                let is_running = permit.is_some();
                let finish = async move {
                    reply(&peer, answer.await);
                    drop(permit);
                };
                if is_running { drop(tokio::spawn(finish)) } else { finish.await }
            }
        }
    }

    async fn batch(&mut self, line: &[u8]) {
        let frames = match serde_json::from_slice::<Vec<&RawValue>>(line) {
            Ok(frames) if (1..=MAX_IN_FLIGHT).contains(&frames.len()) => frames,
            Ok(_) => {
                let message = format!("a batch holds 1 to {MAX_IN_FLIGHT} requests");
                return reply(self.peer, Some(refusal(Id::Null, ErrorKind::InvalidRequest, message)));
            }
            Err(error) => return reply(self.peer, Some(refusal(Id::Null, ErrorKind::ParseError, error))),
        };
        let (mut answers, mut permits) = (Vec::new(), Vec::new());
        for frame in frames {
            if let Some((answer, permit)) = self.frame(frame.get().as_bytes()).await {
                answers.push(tokio::spawn(answer));
                permits.push(permit);
            }
        }
        let peer = self.peer.clone();
        tokio::spawn(async move {
            let responses: Vec<_> = join_all(answers).await.into_iter().flatten().flatten().collect();
            let responses: Vec<_> = responses.iter().map(|response| response.as_json().get()).collect();
            if !responses.is_empty() {
                peer.outbox().push(format!("[{}]\n", responses.join(",")).as_bytes());
            }
            drop(permits);
        });
    }

    /// The answer to one frame, if it needs one. An answer that is still to be worked out comes with a permit.
    async fn frame(&mut self, bytes: &[u8]) -> Option<(Answer, Option<tokio::sync::OwnedSemaphorePermit>)> {
        let refuse = |id, kind, message: &str| Some((ready(Some(refusal(id, kind, message))).boxed(), None));
        let frame: Frame = match serde_json::from_slice(bytes) {
            Ok(frame) => frame,
            Err(error) if error.is_data() => return refuse(Id::Null, ErrorKind::InvalidRequest, &error.to_string()),
            Err(error) => return refuse(Id::Null, ErrorKind::ParseError, &format!("not JSON: {error}")),
        };
        let Ok(id) = frame.id.map(|id| serde_json::from_str::<Id>(id.get()).map(Id::into_owned)).transpose() else {
            return refuse(Id::Null, ErrorKind::InvalidRequest, "an id must be a string or a whole number from 0 up");
        };
        let Some(method) = frame.method else {
            let Some(reply) = frame.error.map(|error| Err(error.into())).or(frame.result.map(|r| Ok(r.to_owned())))
            else {
                return refuse(id.unwrap_or(Id::Null), ErrorKind::InvalidRequest, "a request needs a `method`");
            };
            let _ = self.peer.0.calls.lock().remove(id?.as_number()?)?.send(reply);
            return None;
        };
        let Some(MethodCallback::Async(call)) = self.handlers.module.method(&method).cloned() else {
            if id.is_none() && self.handlers.keeps_notifications {
                let params = frame.params.unwrap_or(RawValue::NULL).to_owned();
                self.peer.receive(Incoming { method: method.into(), params }).await;
                return None;
            }
            return refuse(
                id?,
                ErrorKind::MethodNotFound,
                &format!("unknown method `{method}`; `rpc.discover` lists them"),
            );
        };
        let Ok(permit) = self.in_flight.clone().try_acquire_owned() else {
            let message = format!("{MAX_IN_FLIGHT} requests are in flight; wait for answers, then try again");
            return refuse(id?, ErrorKind::Overloaded, &message);
        };

        let (done, finished) = oneshot::channel();
        let about = frame
            .params
            .filter(|_| self.handlers.is_ordered)
            .and_then(|params| serde_json::from_str::<About>(params.get()).ok());
        let previous = about.and_then(|about| self.lane(about.session_id, finished));
        let params = Params::new(frame.params.map(RawValue::get)).into_owned();
        let mut extensions = Extensions::new();
        extensions.insert(self.state.clone());
        let answer = async move {
            if let Some(previous) = previous {
                let _ = previous.await;
            }
            let given = id.clone().unwrap_or(Id::Null);
            let work = async { call(given.clone(), params, ConnectionId(0), usize::MAX, extensions).await };
            let response = AssertUnwindSafe(work).catch_unwind().await;
            drop(done);
            id.map(|id| {
                response.unwrap_or_else(|_| refusal(id, ErrorKind::Internal, "the handler panicked; see the log"))
            })
        };
        if self.handlers.barriers.contains(&&*method) {
            return Some((ready(answer.await).boxed(), None));
        }
        Some((answer.boxed(), Some(permit)))
    }

    /// Joins the session's lane, and returns the request ahead in it.
    fn lane(&mut self, session: String, finished: oneshot::Receiver<()>) -> Option<Shared<oneshot::Receiver<()>>> {
        if self.lanes.len() == self.lanes.capacity() {
            self.lanes.retain(|_, end| end.clone().now_or_never().is_none());
            self.lanes.reserve(self.lanes.len());
        }
        self.lanes.insert(session, finished.shared())
    }
}

fn refusal(id: Id, kind: ErrorKind, message: impl ToString) -> MethodResponse {
    MethodResponse::error(id, ErrorObjectOwned::from(kind.error(message)))
}

fn reply(peer: &Peer, response: Option<MethodResponse>) {
    if let Some(response) = response {
        peer.outbox().push(&[response.as_json().get().as_bytes(), b"\n"].concat());
    }
}
