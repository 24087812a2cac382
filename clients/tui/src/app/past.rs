//! `/rewind`, `/diff`, `/replay`, `/compare`, `/export` and `/import`.

use dshd_client::past::{self, count};
use dshd_protocol::methods::*;

use super::App;
use crate::{
    dialog::{Choice, Dialog, Mode},
    editor::Editor,
    render::*,
};

/// A dialog lays out all of its body, so a longer patch is cut.
const MAX_PATCH_LINES: usize = 5000;

impl App {
    /// Returns whether the words fit the command.
    pub(super) fn past_command(&mut self, name: &str, rest: &str) -> bool {
        let (session_id, words) = (self.session.id.clone(), Vec::from_iter(rest.split_whitespace().map(String::from)));
        let turn = rest.parse().ok();
        match name {
            "rewind" if rest.is_empty() => self.pick_turn(),
            "rewind" if rest.eq_ignore_ascii_case("undo") => self.preview_undo(),
            "rewind" if turn.is_some() => self.preview(turn),
            "diff" if rest.is_empty() || turn.is_some() => self.diff(turn),
            "replay" if rest.is_empty() => {
                self.session.transcript.notice("Replaying in a scratch copy…", DIM);
                self.call(SessionReplay { session_id, ..Default::default() }, |app, it| app.print(past::replayed(&it)));
            }
            "compare" => {
                let Some((variants, names)) = past::variants(&words) else { return false };
                self.session.transcript.notice("Running the last turn again in two scratch copies…", DIM);
                self.call(SessionCompare { session_id, variants, ..Default::default() }, move |app, compared| {
                    app.print(past::compared(&compared, &names));
                });
            }
            "export" if !rest.is_empty() => self.call(SessionExport { session_id, path: rest.into() }, |app, it| {
                app.print(past::exported(&it));
            }),
            "import" if !rest.is_empty() => self.call(SessionImport { path: rest.into() }, |app, imported| {
                app.open(imported.session_id);
                imported.warnings.into_iter().for_each(|warning| app.session.transcript.notice(warning, WARN));
            }),
            _ => return false,
        }
        true
    }

    fn print(&mut self, lines: Vec<String>) {
        self.session.transcript.notice(lines.join("\n"), PLAIN);
    }

    fn diff(&self, turn: Option<u32>) {
        self.call(
            SessionDiff { session_id: self.session.id.clone(), from_turn: turn, through_turn: turn },
            |app, diff| {
                let mut lines = past::changes(&diff.changes);
                lines.extend(diff.warnings.into_iter().chain(past::skipped("Not covered", &diff.skipped)));
                let title = format!("{} changed", count(diff.changes.len(), "file"));
                app.show(
                    with_patch(title, lines, &diff.changes).choices(Mode::One, [Choice::new("Close", "")]),
                    |_, _| {},
                );
            },
        );
    }

    fn pick_turn(&self) {
        self.call(SessionTurns { session_id: self.session.id.clone() }, |app, Turns { mut turns }| {
            if turns.is_empty() {
                return app.complain("There is no turn to go back to.");
            }
            turns.reverse();
            let choice = |it: &TurnInfo| {
                Choice::new(format!("{}  {}", it.turn, past::first_line(&it.prompt)), past::turn_effect(it))
            };
            let dialog = Dialog::new("Go back to before").choices(Mode::Filter, turns.iter().map(choice));
            app.show(dialog.field(Editor::default(), "Type to filter"), move |app, reply| {
                reply.inspect(|reply| app.preview(Some(turns[reply.chosen[0]].turn)));
            });
        });
    }

    fn preview(&self, turn: Option<u32>) {
        let asked = SessionRewind { session_id: self.session.id.clone(), turn, ..Default::default() };
        self.try_call(asked.clone(), move |app, preview| {
            let mut scopes =
                vec![(RewindScope::Conversation, Choice::new("The conversation only", "Goes on in a fork"))];
            let title = format!("Rewind to before turn {}?", turn.unwrap_or(0));
            let dialog = match preview {
                Ok(preview) => {
                    scopes.insert(0, (RewindScope::Both, Choice::new("The files and the conversation", "")));
                    scopes.push((RewindScope::Files, Choice::new("The files only", "")));
                    with_patch(title, past::rewound(&preview), &preview.changes)
                }
                Err(error) if error.kind == dshd_protocol::ErrorKind::Unavailable => {
                    Dialog::new(title).text(error.message)
                }
                Err(error) => return app.complain(error),
            };
            let (scopes, choices): (Vec<_>, Vec<_>) = scopes.into_iter().unzip();
            app.show(dialog.choices(Mode::One, choices), move |app, reply| {
                let Some(scope) = reply.map(|reply| scopes[reply.chosen[0]]) else { return };
                app.call(SessionRewind { scope, apply: true, ..asked }, move |app, rewound| {
                    if scope != RewindScope::Files && app.editor.is_empty() {
                        app.editor.set(&rewound.prompt);
                    }
                    app.arrive(
                        format!("Rewound to before turn {}; /rewind undo takes it back.", rewound.turn),
                        rewound,
                    );
                });
            });
        });
    }

    fn preview_undo(&self) {
        let asked = SessionRewindUndo { session_id: self.session.id.clone(), ..Default::default() };
        self.call(asked.clone(), move |app, preview| {
            let title = format!("Undo the rewind to before turn {}?", preview.turn);
            let dialog = with_patch(title, past::rewound(&preview), &preview.changes);
            app.show(dialog.choices(Mode::One, [Choice::new("Undo it", "")]), move |app, reply| {
                if reply.is_some() {
                    app.call(SessionRewindUndo { apply: true, ..asked }, |app, it| {
                        app.arrive("Undid the rewind.".into(), it)
                    });
                }
            });
        });
    }

    /// The report waits for an answer about the other session, so that it stands below that one's history.
    fn arrive(&mut self, headline: String, rewound: Rewound) {
        self.open(rewound.session_id.clone());
        let behind = SessionHistory { session_id: rewound.session_id.clone(), limit: Some(1), ..Default::default() };
        self.try_call(behind, move |app, _| app.print([vec![headline], past::rewound(&rewound)].concat()));
    }
}

fn with_patch(title: String, lines: Vec<String>, changes: &[FileChange]) -> Dialog {
    let (text, patch) = ([span(lines.join("\n") + "\n", PLAIN)], past::patches(changes));
    Dialog::new(title).body(move |width| {
        let cut = patch.lines().nth(MAX_PATCH_LINES).map(|_| "… `dsh diff` shows more");
        [wrap(&text, &[], &[], width), code::diff(patch.lines().take(MAX_PATCH_LINES).chain(cut), "", width)].concat()
    })
}
