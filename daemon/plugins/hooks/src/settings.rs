//! The `hooks` table of a settings file. Both agents use one shape: event, then matcher, then handlers.

use std::{collections::BTreeMap, time::Duration};

use dshd_protocol::ssh::quote;
use regex_automata::meta::Regex;
use serde::Deserialize;
use serde_json::Value;

const EVENTS: [&str; 9] = [
    "SessionStart",
    "SubagentStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "Stop",
    "SubagentStop",
];

pub struct Hook {
    pub event: &'static str,
    /// A shell script.
    pub command: String,
    pub timeout: Option<Duration>,
    /// Nothing waits for it, so it decides nothing.
    pub is_async: bool,
    matcher: Option<Regex>,
    /// From `if`: a tool, and a pattern for its command or path.
    condition: Option<(String, Regex)>,
}

#[derive(Deserialize)]
struct Group {
    matcher: Option<String>,
    hooks: Vec<Handler>,
}

#[derive(Deserialize)]
struct Handler {
    #[serde(rename = "type")]
    kind: String,
    command: Option<String>,
    args: Option<Vec<String>>,
    /// In seconds.
    timeout: Option<f64>,
    #[serde(default, rename = "async")]
    is_async: bool,
    #[serde(rename = "if")]
    condition: Option<String>,
}

/// Each hook, or why it will not run.
pub fn parse(table: &Value) -> Vec<Result<Hook, String>> {
    let events = match serde_path_to_error::deserialize::<_, Option<BTreeMap<String, Value>>>(table) {
        Ok(events) => events.unwrap_or_default(),
        Err(error) => return vec![Err(format!("`hooks`: {error}"))],
    };
    // Codex keeps its own records under `state`.
    let events = events.into_iter().filter(|(name, _)| name != "state");
    events.flat_map(|(name, groups)| event(&name, &groups).unwrap_or_else(|problem| vec![Err(problem)])).collect()
}

fn event(name: &str, groups: &Value) -> Result<Vec<Result<Hook, String>>, String> {
    let event = EVENTS.into_iter().find(|event| event.eq_ignore_ascii_case(name));
    let event = event.ok_or_else(|| format!("the event `{name}` is not supported"))?;
    let groups: Vec<Group> = serde_path_to_error::deserialize(groups).map_err(|error| format!("`{name}`: {error}"))?;
    let hooks = groups.iter().flat_map(|group| group.hooks.iter().map(|handler| hook(event, group, handler)));
    Ok(hooks.map(|hook| hook.map_err(|problem| format!("a `{name}` hook {problem}"))).collect())
}

fn hook(event: &'static str, group: &Group, handler: &Handler) -> Result<Hook, String> {
    if handler.kind != "command" {
        return Err(format!("is of type `{}`, and only `command` is supported", handler.kind));
    }
    let command = handler.command.as_ref().ok_or("has no `command`")?;
    let command = match &handler.args {
        Some(args) => {
            [command].into_iter().chain(args).map(|word| word_with_places(word)).collect::<Vec<_>>().join(" ")
        }
        None => command.clone(),
    };
    let regex = |source: &str| Regex::new(source).map_err(|_| format!("has the invalid pattern {source:?}"));
    let matcher = group.matcher.as_deref().filter(|matcher| !["", "*"].contains(matcher)).map(|matcher| {
        let is_list = matcher.chars().all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c));
        if is_list { regex(&format!("^({})$", matcher.replace(',', "|").replace(' ', ""))) } else { regex(matcher) }
    });
    let condition = handler.condition.as_deref().map(|rule| {
        let (tool, glob) = rule.strip_suffix(')').and_then(|rule| rule.split_once('(')).unwrap_or((rule, "*"));
        let escape = |c| if c == '*' { ".*".into() } else { format!("\\x{{{:x}}}", c as u32) };
        let pattern: String = glob.replace(":*", "*").chars().map(escape).collect();
        // It may match any command of a list, or the end of a path.
        regex(&format!(r"(?s)(^|[\s;&|(/]){pattern}($|[\s;&|)])")).map(|pattern| (tool.to_owned(), pattern))
    });
    Ok(Hook {
        event,
        command,
        timeout: handler.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        is_async: handler.is_async,
        matcher: matcher.transpose()?,
        condition: condition.transpose()?,
    })
}

impl Hook {
    /// `names` are what the tool or the cause is called; an event that has none ignores matchers.
    pub fn matches(&self, names: &[String], tool_input: &Value) -> bool {
        let subject =
            ["command", "file_path", "url"].iter().find_map(|key| tool_input[key].as_str()).unwrap_or_default();
        self.matcher.as_ref().is_none_or(|matcher| names.is_empty() || names.iter().any(|name| matcher.is_match(name)))
            && self.condition.as_ref().is_none_or(|(tool, pattern)| names.contains(tool) && pattern.is_match(subject))
    }
}

/// One shell word, in which only Claude Code's placeholders are expanded.
fn word_with_places(word: &str) -> String {
    let expand = |word: String, name| word.replace(&format!("${{{name}}}"), &format!("'\"${name}\"'"));
    ["CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT"].into_iter().fold(quote(word), expand)
}
