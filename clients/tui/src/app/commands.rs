//! Slash commands: the daemon's, and those that are about this client or map to a method.

use dshd_client::age;
use dshd_protocol::{ErrorKind, events::ModelChoice, methods::*, notifications::Status};

use super::{App, Request};
use crate::{
    dialog::{Choice, Dialog, Mode},
    editor::Editor,
    render::{DIM, PLAIN},
};

/// Name, what may follow it, and what it does. A command of the daemon with the same name wins.
const OWN: [(&str, &str, &str); 16] = [
    ("compare", "PATCH [PATCH]", "Run the last turn again under two plugin trees"),
    ("diff", "[TURN]", "Show what this session changed"),
    ("effort", "LEVEL", "Set how hard the model thinks: off, low, high or max"),
    ("export", "FILE", "Write this session and its checkpoints to a file"),
    ("fork", "", "Go on in a copy of this session"),
    ("help", "", "List commands and keys"),
    ("import", "FILE", "Open an exported session"),
    ("login", "", "Set up a key or a local server"),
    ("model", "[PROVIDER] MODEL", "Change the model"),
    ("new", "", "Start a new session"),
    ("permissions", "[PRESET]", "Change what the agent may do without asking"),
    ("quit", "", "Leave; a running turn goes on"),
    ("rename", "TITLE", "Give this session a title"),
    ("replay", "", "Run the recorded answers again in a scratch copy"),
    ("resume", "", "Pick another session"),
    ("rewind", "[TURN|undo]", "Take back turns: the files, the conversation, or both"),
];

const KEYS: [(&str, &str); 9] = [
    ("enter", "Send; during a turn, steer it"),
    ("tab", "Complete; during a turn, queue for after it"),
    ("ctrl+j, alt+enter", "New line"),
    ("up, down", "Earlier prompts"),
    ("esc", "Cancel the turn"),
    ("ctrl+o", "Unfold or fold reasoning and tool output"),
    ("pgup, pgdn, wheel", "Scroll; hold shift to select text"),
    ("ctrl+c", "Clear the editor, else cancel, else leave"),
    ("ctrl+d", "Leave; a running turn goes on"),
];

const PRESETS: [(&str, &str); 3] = [
    ("read-only", "Change nothing without asking"),
    ("workspace-write", "Change files in the workspace"),
    ("danger-full-access", "No sandbox"),
];

impl App {
    /// Each command as its usage and its description, sorted.
    pub(super) fn commands(&self) -> Vec<Choice> {
        let theirs = self.session.commands.iter();
        let theirs = theirs.map(|it| (it.name.as_str(), it.hint.as_deref().unwrap_or(""), it.description.as_str()));
        let mut all: Vec<_> = theirs.collect();
        all.extend(OWN);
        all.sort_by_key(|(name, ..)| *name);
        all.dedup_by_key(|(name, ..)| *name);
        all.into_iter().map(|(name, hint, about)| Choice::new(format!("/{name} {hint}"), about)).collect()
    }

    /// Returns false if the line is to stay for correction.
    pub(super) fn command(&mut self, line: &str) -> bool {
        let (name, rest) = line[1..].split_once(char::is_whitespace).unwrap_or((&line[1..], ""));
        let (name, rest, session_id) = (name.to_lowercase(), rest.trim(), self.session.id.clone());
        let words: Vec<_> = rest.split_whitespace().collect();
        let choose = |app: &App, model| app.configure(model, None);
        match (name.as_str(), &words[..]) {
            _ if self.session.commands.iter().any(|command| command.name == name) => self.daemons_command(&name, rest),
            ("effort", [level]) => {
                choose(self, ModelChoice { reasoning_effort: Some(level.to_string()), ..Default::default() })
            }
            ("model", [provider @ .., model]) if provider.len() < 2 => {
                let provider = provider.first().map(|name| name.to_string());
                choose(self, ModelChoice { provider, model: Some(model.to_string()), ..Default::default() });
            }
            ("permissions", [preset]) => self.configure(ModelChoice::default(), Some(preset.to_string())),
            ("permissions", []) => {
                let choices = PRESETS.map(|(name, about)| Choice::new(name, about));
                self.show(Dialog::new("Permissions").choices(Mode::One, choices), |app, reply| {
                    if let Some(reply) = reply {
                        app.configure(ModelChoice::default(), Some(PRESETS[reply.chosen[0]].0.into()));
                    }
                });
            }
            ("rename", [_, ..]) => self.call(SessionRename { session_id, title: rest.into() }, |app, _| {
                app.session.transcript.notice("Renamed.", DIM);
            }),
            ("fork", []) => self.call(SessionFork { session_id, ..Default::default() }, |app, fork| {
                app.open(fork.session_id);
            }),
            ("help", _) => self.help(),
            ("login", []) => self.set_up("Keys are saved for later sessions too.".into()),
            ("new", []) => self.create(),
            ("resume", []) => self.pick(ModelChoice::default(), None),
            ("quit" | "exit", []) => self.request = Some(Request::Quit),
            _ if self.past_command(&name, rest) => {}
            _ => {
                if let Some((_, hint, _)) = OWN.iter().find(|(own, ..)| *own == name) {
                    self.complain(format!("Usage: /{name} {hint}"));
                    return false;
                }
                // The list may have yet to come, or be out of date.
                self.daemons_command(&name, rest);
            }
        }
        true
    }

    fn daemons_command(&self, name: &str, rest: &str) {
        let line = format!("/{name} {rest}").trim_end().to_owned();
        let unknown = format!("There is no /{name}; see /help. To send this as text, put a space before it.");
        self.try_call(CommandRun { session_id: self.session.id.clone(), line: line.clone() }, move |app, result| {
            if let Err(error) = result {
                app.complain(if error.kind == ErrorKind::NotFound { unknown } else { error.to_string() });
                app.editor.insert(&line);
            }
        });
    }

    /// Lists this workspace's sessions first.
    pub(super) fn pick(&mut self, model: ModelChoice, permission: Option<String>) {
        self.try_call(SessionList { limit: Some(1000), ..Default::default() }, |app, page| {
            let mut sessions = page.map(|page| page.sessions).unwrap_or_else(|error| {
                app.complain(error);
                Vec::new()
            });
            sessions.retain(|it| it.origin.as_deref() != Some("subagent") && it.session_id != app.session.id);
            sessions.sort_by_key(|info| info.cwd != app.session.cwd);
            let choices = sessions.iter().map(|info| {
                let state = if info.status == Status::Running { "running".into() } else { age(info.updated_at) };
                let place = if info.cwd == app.session.cwd { "" } else { info.cwd.as_str() };
                Choice::new(info.title.as_ref().unwrap_or(&info.session_id), format!("{state:8}  {place}"))
            });
            let title = if sessions.is_empty() { "There is no other session" } else { "Resume a session" };
            let dialog = Dialog::new(title).choices(Mode::Filter, choices).field(Editor::default(), "Type to filter");
            app.show(dialog, move |app, reply| match reply {
                Some(reply) => {
                    app.open(sessions.swap_remove(reply.chosen[0]).session_id);
                    if permission.is_some() || model != ModelChoice::default() {
                        app.configure(model, permission);
                    }
                }
                None if app.session.id.is_empty() => app.request = Some(Request::Quit),
                None => {}
            });
        });
    }

    fn configure(&self, model: ModelChoice, permission: Option<String>) {
        self.call(SessionConfigure { session_id: self.session.id.clone(), model, permission }, |_, _| {});
    }

    fn help(&mut self) {
        let row = |Choice { label, detail }: Choice| format!("{label:24} {detail}");
        let commands: Vec<_> = self.commands().into_iter().map(row).collect();
        let keys = KEYS.map(|(key, effect)| row(Choice::new(key, effect)));
        self.session.transcript.notice(format!("{}\n\n{}", commands.join("\n"), keys.join("\n")), PLAIN);
    }
}
