//! Following a session: its last page first, then what is new, and earlier pages when they are looked at.

use std::collections::HashSet;

use dshd_protocol::{
    Block, ErrorKind, Event, Message, VERSION, events::*, methods::*, new_id, notifications::*, peer::Incoming,
};

use super::App;
use crate::{
    facts::Facts,
    render::{DIM, WARN},
    transcript::Transcript,
};

/// Events in a page that is shown, and in one that is only searched for facts.
const PAGE: usize = 200;
const SCAN_PAGE: usize = 5000;

#[derive(Default)]
pub struct Session {
    /// Empty while the first one is being picked.
    pub id: String,
    pub cwd: String,
    pub transcript: Transcript,
    pub facts: Facts,
    pub commands: Vec<CommandInfo>,
    /// Prompts that the model has yet to see.
    pub waiting: Vec<(Queue, Message)>,
    /// Approvals and questions that were shown or answered.
    pub known_asks: HashSet<String>,
    /// This client made it and nothing was said in it, so it is not kept.
    pub is_unused: bool,
    /// Absent until the last page has come.
    next_seq: Option<u64>,
    /// Where the page before those shown ends. Absent if there is none, or it is on its way.
    earlier: Option<u64>,
    turn_began: Option<u64>,
    command_began: Option<u64>,
}

impl Session {
    pub fn busy_since(&self) -> Option<u64> {
        self.turn_began.or(self.command_began)
    }

    fn apply(&mut self, event: &Event) {
        self.next_seq = Some(event.seq + 1);
        self.transcript.event(event);
        self.facts.note(event);
        if event.is::<TurnStart>() || event.is::<StepStart>() {
            self.turn_began.get_or_insert(event.time);
        } else if event.is::<TurnEnd>() {
            self.turn_began = None;
        } else if event.is::<CommandStarted>() {
            (self.command_began, self.is_unused) = (Some(event.time), false);
        } else if event.is::<CommandDone>() || event.is::<SessionEndSeed>() {
            self.command_began = None;
        } else if let Some(UserMessage(message)) = event.get() {
            self.waiting.retain(|(_, waiting)| waiting.id != message.id);
        } else if let Some(InboxSpliced { target, inserted, discarded, .. }) = event.get() {
            self.is_unused = false;
            self.waiting.retain(|(queue, _)| !discarded || *queue != target);
            self.waiting.extend(inserted.into_iter().filter(|new| new.source.kind == "user").map(|new| (target, new)));
        }
    }

    /// The page from its first step on, so that no result is parted from its call. The rest comes with the next page.
    fn whole_steps<'a>(&mut self, page: &'a HistoryPage) -> &'a [Event] {
        let first_step = page.events.iter().position(Event::is::<StepStart>).filter(|_| page.has_more);
        let events = &page.events[first_step.unwrap_or(0)..];
        self.earlier = events.first().filter(|_| page.has_more).map(|event| event.seq);
        events
    }
}

impl App {
    pub(super) fn create(&mut self) {
        self.switch(format!("session-{}", new_id()));
        self.session.is_unused = true;
        let place = self.remote_host().map_or_else(|| format!("in {}", self.session.cwd), |host| format!("on {host}"));
        let greeting = format!("dsh {VERSION} {place}\n/help lists commands and keys.");
        self.session.transcript.notice(greeting, DIM);
        // Sent before any prompt, which would create the session too, but hide its warnings.
        self.call(SessionCreate { session_id: Some(self.session.id.clone()), ..Default::default() }, |app, _| {
            app.load();
            app.check_setup();
        });
    }

    pub(super) fn open(&mut self, id: String) {
        if id != self.session.id {
            self.switch(id);
            self.load();
        }
    }

    pub(super) fn leave(&mut self) {
        let session_id = self.session.id.clone();
        if self.session.is_unused {
            self.try_call(SessionDelete { session_id }, |_, _| {});
        } else {
            self.try_call(SessionUnsubscribe { session_id }, |_, _| {});
        }
    }

    /// Goes on after a new connection was made.
    pub(super) fn rejoin(&mut self) {
        self.unconfirmed.clone().into_iter().for_each(|prompt| self.send(prompt));
        match self.session.next_seq {
            Some(_) => self.subscribe(),
            None if self.session.id.is_empty() => {}
            None => self.load(),
        }
    }

    pub(super) fn prompt(&mut self, text: String, delivery: Delivery) {
        let (session_id, content_blocks) = (self.session.id.clone(), vec![Block::text(text)]);
        let prompt = SessionPrompt { session_id, content_blocks, delivery, message_id: Some(new_id()) };
        self.session.is_unused = false;
        self.unconfirmed.push(prompt.clone());
        self.send(prompt);
    }

    pub(super) fn load_earlier(&mut self) {
        let Some(end) = self.session.earlier.take_if(|_| self.is_connected) else { return };
        self.call(self.page_before(Some(end), PAGE), |app, page| {
            let mut earlier = Transcript::default();
            app.session.whole_steps(&page).iter().for_each(|event| earlier.event(event));
            app.session.transcript.prepend(earlier);
        });
    }

    /// `None` is the end of the connection.
    pub fn receive(&mut self, incoming: Option<Incoming>) {
        let Some(incoming) = incoming else { return self.reconnect() };
        if let Some(SessionDelta { session_id, delta }) = incoming.get() {
            if session_id == self.session.id && self.session.next_seq.is_some() {
                self.session.transcript.delta(delta);
            }
        } else if let Some(SessionEvent { session_id, event }) = incoming.get() {
            if session_id == self.session.id && self.session.next_seq == Some(event.seq) {
                self.session.apply(&event);
            }
            self.track_ask(session_id, &event);
        } else if let Some(SessionNotice { level, text, .. }) = incoming.get() {
            self.session.transcript.notice(text, if level == Level::Warning { WARN } else { DIM });
        } else if let Some(SessionError { message, .. }) = incoming.get() {
            self.session.turn_began = None;
            self.complain(message);
        }
    }

    fn switch(&mut self, id: String) {
        self.leave();
        self.dialogs.retain(|open| open.ask.is_none());
        self.completion = Default::default();
        self.session = Session { id, cwd: self.hello.defaults.cwd.clone().unwrap_or_default(), ..Session::default() };
    }

    fn page_before(&self, before_seq: Option<u64>, limit: usize) -> SessionHistory {
        SessionHistory { session_id: self.session.id.clone(), after_seq: None, before_seq, limit: Some(limit) }
    }

    fn load(&mut self) {
        self.call(self.page_before(None, PAGE), |app, page| {
            app.session.next_seq = Some(0);
            app.session.whole_steps(&page).iter().for_each(|event| app.session.apply(event));
            app.session.cwd = page.header.cwd;
            app.subscribe();
            app.session.earlier.into_iter().for_each(|end| app.scan(end));
        });
    }

    /// The sandbox mode or the to-do list may have been set long before the last page.
    fn scan(&self, end: u64) {
        self.call(self.page_before(Some(end), SCAN_PAGE), |app, page| {
            page.events.iter().rev().for_each(|event| app.session.facts.note(event));
            page.events.first().filter(|_| page.has_more).into_iter().for_each(|first| app.scan(first.seq));
        });
    }

    fn subscribe(&mut self) {
        let (session_id, after_seq) = (self.session.id.clone(), self.session.next_seq.map(|next| next as i64 - 1));
        // The daemon sends a streaming answer again from its start.
        self.session.transcript.drop_live();
        self.session.known_asks.clear();
        self.call(SessionSubscribe { session_id: session_id.clone(), after_seq }, |_, _| {});
        self.call(SessionResume { session_id: session_id.clone() }, |app, resumed| {
            resumed.warnings.into_iter().for_each(|warning| app.session.transcript.notice(warning, WARN));
            app.list_asks();
            app.try_call(CommandList { session_id }, |app, listed| {
                app.session.commands = listed.map(|listed| listed.commands).unwrap_or_default();
                app.complete();
            });
        });
    }

    fn send(&self, prompt: SessionPrompt) {
        let sent = self.client.request::<_, Prompted>(SessionPrompt::NAME, prompt.clone());
        self.later(sent, move |app, result| {
            if result.as_ref().is_err_and(|it| matches!(it.kind, ErrorKind::Disconnected | ErrorKind::ShuttingDown)) {
                return;
            }
            app.unconfirmed.retain(|other| other.message_id != prompt.message_id);
            if let Err(error) = result {
                app.complain(error);
                app.editor.insert(&Block::join(&prompt.content_blocks));
            }
        });
    }
}
