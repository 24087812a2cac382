//! The terminal client. It holds no state of a session but what the protocol tells it, so it can leave at any time.

mod app;
mod dialog;
mod editor;
mod facts;
mod item;
mod render;
mod screen;
mod transcript;

use std::time::Duration;

use anyhow::Result;
use app::{App, Request};
use dshd_client::Client;
use dshd_protocol::{events::ModelChoice, methods::Initialize};
use screen::Screen;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::{Instant, sleep_until},
};

const FRAME: Duration = Duration::from_millis(16);
/// How often the spinner turns.
const TICK: Duration = Duration::from_millis(100);

pub enum Start {
    New {
        prompt: Option<String>,
    },
    /// The session that the user picks gets this model and permission, as far as they are given.
    Pick {
        model: ModelChoice,
        permission: Option<String>,
    },
    Session(String),
}

/// The session that the user left.
pub struct Left {
    pub session_id: String,
    pub is_running: bool,
}

/// Runs until the user leaves. `client` is the shared daemon, and has been sent `hello`.
pub async fn run(client: Client, hello: Initialize, start: Start) -> Result<Option<Left>> {
    let (mut hangup, mut terminate) = (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    let (sender, mut tasks) = mpsc::unbounded_channel();
    let mut app = App::new(client, hello, sender);
    let mut screen = Screen::open(app.env.get("NO_COLOR").is_none())?;
    app.read_input();
    app.start(start);

    let (mut is_dirty, mut next_frame) = (true, Instant::now() + FRAME);
    loop {
        match app.request.take() {
            Some(Request::Quit) => break,
            Some(Request::Suspend) => screen.suspend()?,
            Some(Request::Redraw) => screen.forget()?,
            None => {}
        }
        if is_dirty && Instant::now() >= next_frame {
            let began = Instant::now();
            screen.draw(|frame| app.draw(frame))?;
            // Drawing gets at most a quarter of the time, so a slow terminal shows fewer frames and does not lag.
            (is_dirty, next_frame) = (false, Instant::now() + FRAME.max(3 * began.elapsed()));
        }
        let wake = if is_dirty { next_frame } else { next_frame + TICK };
        tokio::select! {
            biased;
            Some(task) = tasks.recv() => task(&mut app),
            incoming = app.client.next(), if app.is_connected => app.receive(incoming),
            () = sleep_until(wake), if is_dirty || app.is_animated() => {}
            _ = hangup.recv() => break,
            _ = terminate.recv() => break,
        }
        is_dirty = true;
    }
    drop(screen);
    Ok(app.finish().await)
}
