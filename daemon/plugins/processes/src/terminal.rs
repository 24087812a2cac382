//! `tool-terminal`: interactive shells on a pseudo-terminal, for programs that need one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use dshd_kernel::{NoConfig, Plugin};
use dshd_seams::{
    async_trait,
    files::absolute,
    jobs::Jobs,
    sandbox::Policy,
    shell::{Script, Shell},
    subprocess::{Child, Exit, Process, Status, Streams},
    tools::{Call, Output, Tool, ToolError, Tools},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::{
    console::{Console, Screen, ending, exceeds, marked},
    parameters,
};

const PROMPT: &str = "dsh$ ";
const MAX_OPEN: usize = 8;
const MAX_OUTPUT: usize = 32_000;
/// A program that has been silent this long is probably waiting for input.
const SILENCE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(30);
const SIGNALS: [(&str, i32); 5] = [
    ("SIGINT", libc::SIGINT),
    ("SIGTERM", libc::SIGTERM),
    ("SIGKILL", libc::SIGKILL),
    ("SIGTSTP", libc::SIGTSTP),
    ("SIGHUP", libc::SIGHUP),
];

type Result<T = Output> = std::result::Result<T, ToolError>;

#[derive(Default)]
struct Table(Mutex<(usize, BTreeMap<String, Arc<Terminal>>)>);

struct Terminal {
    console: Console,
    name: String,
    policy: Arc<Policy>,
}

/// The arguments of all six tools; each reads its own.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    #[serde(rename = "sessionId")]
    id: String,
    name: Option<String>,
    cwd: Option<String>,
    text: String,
    submit: Option<bool>,
    run_in_background: Option<bool>,
    offset: Option<usize>,
    count: Option<usize>,
    signal: String,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("tool-terminal", &["tools", "shell"], |ctx, _: NoConfig| async move {
        let [text, flag, number] = ["string", "boolean", "integer"].map(|kind| json!({"type": kind}));
        let names = SIGNALS.map(|(name, _)| name);
        let opening = parameters(json!({"type": {"enum": ["shell"]}, "name": text, "cwd": text}), &["type"]);
        let sending = json!({"sessionId": text, "text": text, "submit": flag, "run_in_background": flag});
        let reading = json!({"sessionId": text, "offset": number, "count": number});
        let signalling = json!({"sessionId": text, "signal": {"enum": names}});
        let typing =
            "Type into a terminal, with Enter unless submit is false. Returns at the prompt or after 2 s of silence.";
        let tools = [
            Tool::new("terminal_open", "Open a bash on a terminal, for interactive programs.", opening, open),
            Tool::new("terminal_send", typing, parameters(sending, &["sessionId", "text"]), send),
            Tool::new(
                "terminal_read",
                "Read count lines of a terminal, ending offset lines before the last.",
                parameters(reading, &["sessionId"]),
                read,
            )
            .read_only(),
            Tool::new(
                "terminal_signal",
                "Signal a terminal's foreground program.",
                parameters(signalling, &["sessionId", "signal"]),
                signal,
            ),
            Tool::new("terminal_list", "List the open terminals.", parameters(json!({}), &[]), list).read_only(),
            Tool::new(
                "terminal_close",
                "End a terminal and what runs in it.",
                parameters(json!({"sessionId": text}), &["sessionId"]),
                close,
            ),
        ];
        for tool in tools {
            ctx.service::<dyn Tools>()?.register(&ctx, tool)?;
        }
        Ok(())
    })
}

fn find(call: &Call, id: &str) -> Result<Arc<Terminal>> {
    let found = call.session.local::<Table>().0.lock().1.get(id).cloned();
    found.ok_or_else(|| ToolError::new(format!("there is no terminal {id:?}; terminal_list names those that are open")))
}

async fn open(call: Arc<Call>, Arguments { name, cwd, .. }: Arguments) -> Result {
    let (session, table) = (call.session.clone(), call.session.local::<Table>());
    if table.0.lock().1.len() >= MAX_OPEN {
        return Err(ToolError::new(format!("{MAX_OPEN} terminals are open already; close one first")));
    }
    let shell = session.ctx().get::<dyn Shell>().ok_or_else(|| ToolError::new("no plugin provides `shell`"))?;
    let text = format!("PS1='{PROMPT}' HISTFILE= exec bash --noprofile --norc -i");
    let cwd = absolute(&session, cwd.as_deref().filter(|dir| !dir.is_empty()).unwrap_or("."))?;
    let script = Script { text, cwd, policy: Policy::of(&session), session };
    let child = shell.start(&script, Streams::Terminal { rows: 50, columns: 200 }).await.map_err(ToolError::new)?;
    let terminal = Arc::new(Terminal {
        console: Console::new(child),
        name: name.unwrap_or("shell".into()),
        policy: script.policy,
    });
    let _ = tokio::time::timeout(PATIENCE, terminal.console.until(|screen| is_at_prompt(screen, 0))).await;
    let (count, open) = &mut *table.0.lock();
    *count += 1;
    open.insert(format!("pty-{count}"), terminal.clone());
    Ok(Output::text(format!(
        "started terminal session pty-{count} [type: shell]\n{}",
        terminal.console.screen.borrow().text(0, MAX_OUTPUT)
    )))
}

fn is_at_prompt(screen: &Screen, from: usize) -> bool {
    screen.since(from).ends_with(PROMPT.as_bytes())
}

async fn send(call: Arc<Call>, Arguments { id, text, submit, run_in_background, .. }: Arguments) -> Result {
    let terminal = find(&call, &id)?;
    if exceeds(&terminal.policy, &Policy::of(&call.session)) {
        return Err(ToolError::new(format!(
            "{id} was opened under a wider sandbox than the session has now; open another"
        )));
    }
    let jobs = match run_in_background {
        Some(true) => Some(
            call.session
                .ctx()
                .get::<dyn Jobs>()
                .ok_or_else(|| ToolError::new("this session has no background jobs"))?,
        ),
        _ => None,
    };
    jobs.iter().try_for_each(|jobs| jobs.has_room(&call.session))?;
    let (console, from) = (&terminal.console, terminal.console.screen.borrow().end());
    console.write(&if submit == Some(false) { text.clone() } else { format!("{text}\r") }).await?;
    if let Some(jobs) = jobs {
        return Ok(Output::text(format!(
            "started background job {}",
            jobs.adopt(&call, "terminal", &text, until_prompt(terminal, from))
        )));
    }
    let settled = async {
        loop {
            let seen = console.screen.borrow().end();
            if console.screen.borrow().exit.is_some() || is_at_prompt(&console.screen.borrow(), from) {
                return "stdin_read";
            } else if tokio::time::timeout(SILENCE, console.until(|screen| screen.end() > seen)).await.is_err() {
                return "silence";
            }
        }
    };
    let wait =
        call.cancel.run_until_cancelled(tokio::time::timeout(PATIENCE, settled)).await.and_then(|wait| wait.ok());
    let output = console.screen.borrow().text(from, MAX_OUTPUT);
    Ok(Output::text(marked(output, &format!("[wait: {}]\n[session: {}]", wait.unwrap_or("timeout"), terminal.state()))))
}

/// A command that was typed into a terminal, as a program of its own: it ends when the prompt is back.
fn until_prompt(terminal: Arc<Terminal>, from: usize) -> Child {
    struct Typed(Arc<Terminal>, tokio::sync::watch::Receiver<bool>);

    #[async_trait]
    impl Process for Typed {
        fn signal(&self, signal: i32) {
            if !*self.1.borrow() {
                self.0.console.process.signal(signal);
            }
        }

        fn stop(&self) {
            self.signal(libc::SIGKILL);
        }

        fn resize(&self, _: u16, _: u16) -> std::io::Result<()> {
            Ok(())
        }

        async fn wait(&self) -> Exit {
            let _ = self.1.clone().wait_for(|has_ended| *has_ended).await;
            // The shell keeps the command's own status to itself.
            self.0.console.screen.borrow().exit.clone().unwrap_or(Exit { status: Status::Code(0), undone: Vec::new() })
        }
    }

    let ((mut sink, output), (end, ended)) = (tokio::io::duplex(1 << 16), tokio::sync::watch::channel(false));
    let process = Box::new(Typed(terminal.clone(), ended));
    tokio::spawn(async move {
        let (mut seen, mut is_over) = (from, false);
        while !is_over {
            terminal.console.until(|screen| screen.end() > seen).await;
            let new = {
                let screen = terminal.console.screen.borrow();
                is_over = screen.exit.is_some() || is_at_prompt(&screen, from);
                screen.since(std::mem::replace(&mut seen, screen.end())).to_vec()
            };
            is_over |= sink.write_all(&new).await.is_err();
        }
        end.send_replace(true);
    });
    Child { stdin: None, stdout: Some(Box::new(output)), stderr: None, process }
}

async fn read(call: Arc<Call>, Arguments { id, offset, count, .. }: Arguments) -> Result {
    let text = find(&call, &id)?.console.screen.borrow().text(0, usize::MAX);
    let lines: Vec<_> = text.lines().collect();
    let end = lines.len().saturating_sub(offset.unwrap_or(0));
    let start = end.saturating_sub(count.unwrap_or(200));
    Ok(Output::text(marked(lines[start..end].join("\n"), &format!("[lines: {start}-{end} of {}]", lines.len()))))
}

async fn signal(call: Arc<Call>, Arguments { id, signal, .. }: Arguments) -> Result {
    let known = SIGNALS.iter().find(|(name, _)| *name == signal);
    let (_, number) = known
        .ok_or_else(|| ToolError::invalid_args(format!("signal must be one of {:?}", SIGNALS.map(|(name, _)| name))))?;
    let console = &find(&call, &id)?.console;
    let from = console.screen.borrow().end();
    console.process.signal(*number);
    // The next `send` would take the prompt that this brings back for the end of its own command.
    let back = tokio::time::timeout(SILENCE, console.until(|screen| is_at_prompt(screen, from)));
    call.cancel.run_until_cancelled(back).await;
    Ok(Output::text(format!("sent {signal} to {id}")))
}

async fn list(call: Arc<Call>, _: Arguments) -> Result {
    let table = call.session.local::<Table>();
    let lines: Vec<_> = table.0.lock().1.iter().map(|(id, it)| format!("{id} [{}] {}", it.name, it.state())).collect();
    Ok(Output::text(if lines.is_empty() { "(no terminals)".into() } else { lines.join("\n") }))
}

async fn close(call: Arc<Call>, Arguments { id, .. }: Arguments) -> Result {
    let terminal = find(&call, &id)?;
    call.session.local::<Table>().0.lock().1.remove(&id);
    // Each program of an interactive shell has a process group of its own, which stopping the shell would miss.
    terminal.console.process.signal(libc::SIGKILL);
    terminal.console.process.stop();
    terminal.console.until(|_| false).await;
    Ok(Output::text(format!("closed terminal session {id}")))
}

impl Terminal {
    fn state(&self) -> String {
        self.console.screen.borrow().exit.as_ref().map_or("running".into(), |exit| format!("exited, {}", ending(exit)))
    }
}
