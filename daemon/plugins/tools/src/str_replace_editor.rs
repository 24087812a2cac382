//! `tool-str-replace-editor`: viewing and changing files in one tool, for models that were trained on it.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use dshd_kernel::{NoConfig, Plugin};
use dshd_seams::{
    fs::{Action, Code, Observed, Read, Search},
    sandbox::{Escalation, Policy},
    tools::{Call, Output, Tool, ToolError, Tools},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    files::{absolute, explain, fs},
    fs::{change, diffs},
};

const MAX_CHARS: usize = 16_000;
const MAX_FILE: usize = 16 << 20;
const CLIPPED: &str = "<response clipped><NOTE>Ask for a narrower view_range or path.</NOTE>";

#[derive(Deserialize)]
struct Arguments {
    command: Command,
    path: String,
    file_text: Option<String>,
    old_str: Option<String>,
    new_str: Option<String>,
    insert_line: Option<usize>,
    view_range: Option<(usize, i64)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    View,
    Create,
    StrReplace,
    Insert,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("tool-str-replace-editor", &["tools", "fs"], |ctx, _: NoConfig| async move {
        let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
        let properties = json!({
            "command": {"enum": ["view", "create", "str_replace", "insert"]},
            "path": text, "file_text": text, "old_str": text, "new_str": text, "insert_line": number,
            "view_range": {"type": "array", "items": number},
        });
        let description = "view a file (view_range: first and last line, -1 for the end) or a directory; create a new \
            file; str_replace text that occurs once; or insert new_str after insert_line. View a file before changing it.";
        let parameters = json!({"type": "object", "properties": properties, "required": ["command", "path"]});
        ctx.service::<dyn Tools>()?.register(&ctx, Tool::new("str_replace_editor", description, parameters, run))?;
        Ok(())
    })
}

async fn run(call: Arc<Call>, arguments: Arguments) -> Result<Output, ToolError> {
    let Arguments { command, path, file_text, old_str, new_str, insert_line, view_range } = arguments;
    let (session, missing) = (&call.session, |name| ToolError::invalid_args(format!("this command needs `{name}`")));
    let (path, fs, policy) = (absolute(session, &path)?, fs(session)?, Policy::of(session));
    let entry = fs.stat(policy.clone(), vec![path.clone()]).await?.remove(0);
    let action = match command {
        Command::View if entry.as_ref().is_some_and(|entry| entry.is_dir) => return list(&call, &path).await,
        Command::View => return view(&call, &path, view_range.unwrap_or((1, -1))).await,
        Command::Create if entry.is_some() => {
            return Err(ToolError::new(format!("{} exists already, and create never overwrites", path.display())));
        }
        Command::Create => Action::Write { content: file_text.ok_or(missing("file_text"))? },
        Command::StrReplace => {
            let old = old_str.filter(|old| !old.is_empty()).ok_or(missing("old_str"))?;
            Action::Edit { old, new: new_str.unwrap_or_default(), all: false }
        }
        Command::Insert => {
            let text = fs.load(policy, vec![path.clone()], MAX_FILE).await?.remove(0)?;
            insertion(text, insert_line.ok_or(missing("insert_line"))?, new_str.ok_or(missing("new_str"))?)?
        }
    };
    let changed = change(&call, &path, action, &Escalation::default()).await?;
    let verb = if changed.before.is_some() { "Edited" } else { "Created" };
    Ok(Output::text(format!("{verb} {}.", path.display())).meta(json!({"path": path, "diffs": diffs(&path, &changed)})))
}

/// An edit of the whole text, so that the provider keeps the encoding and the line endings.
fn insertion(text: String, after: usize, new: String) -> Result<Action, ToolError> {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    if text.len() >= MAX_FILE {
        return Err(Code::TooLarge.error("insert takes files of up to 16 MiB; use str_replace").into());
    } else if after > lines.len() {
        return Err(ToolError::new(format!("insert_line must be from 0 to {}", lines.len())));
    }
    let (head, tail, new) = (lines[..after].concat(), lines[after..].concat(), new.trim_suffix('\n'));
    let content =
        if head.is_empty() || head.ends_with('\n') { format!("{head}{new}\n{tail}") } else { format!("{head}\n{new}") };
    Ok(if text.is_empty() { Action::Write { content } } else { Action::Edit { old: text, new: content, all: false } })
}

async fn view(call: &Call, path: &Path, (first, last): (usize, i64)) -> Result<Output, ToolError> {
    if first == 0 || (last != -1 && last < first as i64) {
        return Err(ToolError::invalid_args("view_range is [first, last], counted from 1; last may be -1"));
    }
    let (session, policy) = (&call.session, Policy::of(&call.session));
    let max_lines = usize::try_from(last).map_or(MAX_CHARS, |last| last + 1 - first);
    let request =
        Read { path: path.into(), offset: first, max_lines, max_bytes: MAX_CHARS, max_line_chars: MAX_CHARS / 2 };
    let window = fs(session)?.read(policy.clone(), request).await.map_err(|it| explain(session, &policy, it, false))?;
    session.ctx().emit(&Observed { session: session.clone(), real: window.real.clone(), version: window.version });
    let lines: String = window.lines.iter().map(|line| format!("{:6}  {}\n", line.number, line.text)).collect();
    let is_clipped = window.capped || window.lines.iter().any(|line| line.cut);
    Ok(Output::text(format!(
        "{}, with line numbers:\n{lines}{}",
        path.display(),
        if is_clipped { CLIPPED } else { "" }
    )))
}

async fn list(call: &Call, path: &Path) -> Result<Output, ToolError> {
    let (pattern, time) = ("*".into(), Duration::from_secs(10));
    let search = Search { path: path.into(), cwd: path.into(), pattern, include: None, max_line_bytes: 0, time };
    let found = fs(&call.session)?.glob(Policy::of(&call.session), search).await?;
    let mut entries = BTreeSet::new();
    for file in &found.items {
        let names: Vec<_> = file.split('/').collect();
        let shown = (1..=names.len().min(2)).take_while(|depth| !names[depth - 1].starts_with('.'));
        entries.extend(shown.map(|depth| (names[..depth].join("/"), if depth == names.len() { 'f' } else { 'd' })));
    }
    let text: String = entries.iter().map(|(name, kind)| format!("{kind}\t{}\n", path.join(name).display())).collect();
    let end = text.floor_char_boundary(MAX_CHARS);
    let is_clipped = end < text.len() || found.items.len() < found.total;
    Ok(Output::text(format!(
        "{}, two levels deep, without hidden and ignored files:\n{}{}",
        path.display(),
        &text[..end],
        if is_clipped { CLIPPED } else { "" }
    )))
}
