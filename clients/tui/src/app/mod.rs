//! The client's state. Nothing here waits: an answer or a key comes back as a [`Task`].

mod asks;
mod commands;
mod completion;
mod input;
mod past;
mod session;
mod setup;
mod view;

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use dshd_client::{Client, daemon};
use dshd_protocol::{Env, Error, ErrorKind, Method, methods::*, paths};
use tokio::sync::mpsc::UnboundedSender;

use self::{completion::Completion, session::Session};
use crate::{
    Left, Start,
    dialog::{Dialog, Reply},
    editor::{Editor, History},
    render::BAD,
};

const RECONNECT_EVERY: Duration = Duration::from_millis(200);
const REDIAL_EVERY: Duration = Duration::from_secs(3);
/// How long leaving waits for the daemon to take the last requests.
const LEAVE_LIMIT: Duration = Duration::from_secs(2);

pub type Task = Box<dyn FnOnce(&mut App) + Send>;
type Then = Box<dyn FnOnce(&mut App, Option<Reply>)>;

/// What only the owner of the screen can do.
pub enum Request {
    Quit,
    Suspend,
    Redraw,
}

/// A dialog, and what is done with its reply.
struct Open {
    /// The approval or question that it stands for, which another client may answer first.
    ask: Option<String>,
    dialog: Dialog,
    then: Then,
}

pub struct App {
    pub client: Client,
    pub is_connected: bool,
    pub env: Arc<Env>,
    pub request: Option<Request>,
    hello: Initialize,
    tasks: UnboundedSender<Task>,
    session: Session,
    /// Prompts that the daemon has not confirmed. Their ids make it harmless to send them again.
    unconfirmed: Vec<SessionPrompt>,
    dialogs: VecDeque<Open>,
    editor: Editor,
    history: History,
    completion: Completion,
    last_typed: Option<Instant>,
    /// The last key was a Ctrl+C with nothing to stop.
    is_leaving: bool,
    is_unfolded: bool,
    /// Rows that a page key scrolls by.
    page: isize,
}

impl App {
    pub fn new(client: Client, hello: Initialize, tasks: UnboundedSender<Task>) -> Self {
        let env = hello.defaults.env.clone().unwrap_or_default();
        Self {
            client,
            is_connected: true,
            history: History::new(paths::state(&paths::home(&env)).join("history.jsonl")),
            env,
            request: None,
            hello,
            tasks,
            session: Session::default(),
            unconfirmed: Vec::new(),
            dialogs: VecDeque::new(),
            editor: Editor::default(),
            completion: Completion::default(),
            last_typed: None,
            is_leaving: false,
            is_unfolded: false,
            page: 1,
        }
    }

    pub fn start(&mut self, start: Start) {
        match start {
            Start::New { prompt } => {
                self.create();
                prompt.into_iter().for_each(|text| self.prompt(text, Delivery::Queue));
            }
            Start::Pick { model, permission } => self.pick(model, permission),
            Start::Session(id) => self.open(id),
        }
    }

    pub fn is_animated(&self) -> bool {
        self.session.busy_since().is_some() || self.dialogs.iter().any(|open| open.ask.is_some())
    }

    pub async fn finish(mut self) -> Option<Left> {
        let left = Left { session_id: self.session.id.clone(), is_running: self.session.busy_since().is_some() };
        let is_kept = !self.session.is_unused && !left.session_id.is_empty();
        self.leave();
        // Requests about one session are answered in order.
        let last = SessionUnsubscribe { session_id: left.session_id.clone() };
        let _ = tokio::time::timeout(LEAVE_LIMIT, self.client.call(&last)).await;
        is_kept.then_some(left)
    }

    fn later<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut App, T) + Send + 'static,
    ) {
        let tasks = self.tasks.clone();
        tokio::spawn(async move {
            let result = work.await;
            let _ = tasks.send(Box::new(move |app: &mut App| then(app, result)));
        });
    }

    /// The answer is dropped if the user has gone to another session by then.
    fn try_call<M: Method>(&self, params: M, then: impl FnOnce(&mut App, Result<M::Result, Error>) + Send + 'static) {
        let session = self.session.id.clone();
        self.later(self.client.request::<M, M::Result>(M::NAME, params), move |app, result| {
            if app.session.id == session {
                then(app, result);
            }
        });
    }

    /// Shows a failure.
    fn call<M: Method>(&self, params: M, then: impl FnOnce(&mut App, M::Result) + Send + 'static) {
        self.try_call(params, |app, result| match result {
            Ok(result) => then(app, result),
            Err(error) if error.kind == ErrorKind::AlreadyDecided => {}
            Err(error) => app.complain(error),
        });
    }

    fn complain(&mut self, problem: impl ToString) {
        self.session.transcript.notice(problem.to_string(), BAD);
    }

    fn show(&mut self, dialog: Dialog, then: impl FnOnce(&mut App, Option<Reply>) + 'static) {
        self.dialogs.push_front(Open { ask: None, dialog, then: Box::new(then) });
    }

    /// Waits for a daemon but starts none, since the user may have stopped it on purpose.
    fn reconnect(&mut self) {
        self.is_connected = false;
        self.dialogs.retain(|open| open.ask.is_none());
        let (env, hello) = (self.env.clone(), self.hello.clone());
        let pause = if self.remote_host().is_some() { REDIAL_EVERY } else { RECONNECT_EVERY };
        let connect = async move {
            loop {
                tokio::time::sleep(pause).await;
                let Some(client) = Client::again(&env).await else { continue };
                if client.request::<_, Initialized>(Initialize::NAME, hello.clone()).await.is_ok() {
                    return client;
                }
            }
        };
        self.later(connect, |app, client| {
            (app.client, app.is_connected) = (client, true);
            app.rejoin();
        });
    }

    /// The daemon's machine, unless it is this one.
    fn remote_host(&self) -> Option<String> {
        dshd_client::remote::Remote::of(&self.env).map(|remote| remote.host)
    }

    fn start_daemon(&self) {
        // There, each try to reconnect starts one.
        if self.remote_host().is_some() {
            return;
        }
        let env = self.env.clone();
        self.later(async move { daemon::connect_or_start(&env).await.err() }, |app, error| {
            error.into_iter().for_each(|error| app.complain(error));
        });
    }
}
