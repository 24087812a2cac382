//! Running a session again in a scratch copy of its workspace, and moving one between machines.

use serde_json::Value;

use super::{FileChange, SkippedFile, Spent};
use crate::events::{EndReason, ModelChoice};

words! {
    pub enum DivergenceKind {
        /// A tool gave another result.
        Result,
        /// The turn left other files behind.
        Files,
        /// The turn ended early.
        Turn,
    }
}

wire! {
    /// Runs the recorded answers against real tools, up to the first divergence. No model is asked.
    #[derive(Default)]
    pub struct SessionReplay {
        pub session_id: String,
        /// Regular expressions for the parts of results that may differ, such as timings.
        #[serde(default)]
        pub ignore: Vec<String>,
        /// More tools to run for real.
        #[serde(default)]
        pub run_tools: Vec<String>,
        /// Leaves the scratch copy and the replay's own session in place.
        #[serde(default)]
        pub keep: bool,
    }

    #[derive(Default)]
    pub struct Replayed {
        pub turns: u32,
        /// The calls that ran for real.
        pub tool_calls: u64,
        /// The tools whose results were taken from the recording.
        pub recorded_tools: Vec<String>,
        /// Absent: all went as recorded.
        pub divergence: Option<Divergence>,
        /// What the scratch copy lacked.
        pub skipped: Vec<SkippedFile>,
        /// With `keep`.
        pub session_id: Option<String>,
        /// With `keep`.
        pub workspace: Option<String>,
    }

    pub struct Divergence {
        pub kind: DivergenceKind,
        pub turn: u32,
        /// Of the recorded `tool/result`, or else `turn/start`.
        pub seq: u64,
        pub tool: Option<String>,
        pub arguments: Option<String>,
        /// A unified diff from what was recorded to what happened, or why the turn ended.
        pub detail: String,
    }

    /// Writes a session and its checkpoints to one new file on the daemon's machine.
    #[derive(Default)]
    pub struct SessionExport {
        pub session_id: String,
        pub path: String,
    }

    pub struct Exported {
        pub path: String,
        pub bytes: u64,
        pub events: u64,
        /// The files that were left out as secrets.
        pub withheld: Vec<String>,
        pub warnings: Vec<String>,
    }

    /// Reads such a file into a new session of this client's workspace, without its plugins and permissions.
    pub struct SessionImport {
        pub path: String,
    }

    /// Forks a history under two plugin trees, and runs one turn under each in its own copy of the workspace.
    #[derive(Default)]
    pub struct SessionCompare {
        pub session_id: String,
        /// Exactly two.
        pub variants: Vec<Variant>,
        /// The turn to run again. Absent: the last or, with `prompt`, a new one.
        pub turn: Option<u32>,
        /// Absent: that of the turn.
        pub prompt: Option<String>,
        /// Leaves the copies in place.
        #[serde(default)]
        pub keep: bool,
    }

    /// Layers on top of the session's tree, and parts of the model to override.
    #[derive(Default)]
    pub struct Variant {
        #[serde(default)]
        pub patch_files: Vec<String>,
        #[serde(default)]
        pub patch: Vec<Value>,
        #[serde(flatten)]
        pub model: ModelChoice,
    }

    pub struct Compared {
        pub turn: u32,
        pub prompt: String,
        pub runs: Vec<VariantRun>,
        pub currency: Option<String>,
        /// A unified diff between the two first requests: model, tools and system prompt.
        pub request_diff: String,
        /// What the copies lacked.
        pub skipped: Vec<SkippedFile>,
    }

    /// The counts cover subagents too.
    pub struct VariantRun {
        /// The fork, whose log stays.
        pub session_id: String,
        /// With `keep`.
        pub workspace: Option<String>,
        pub model: Option<String>,
        pub reason: Option<EndReason>,
        pub answer: String,
        pub requests: u64,
        pub steps: u64,
        /// The name of each call, in order.
        pub tool_calls: Vec<String>,
        /// Tokens and cost, as `usage/session` gives them. Absent if no plugin serves that.
        pub spent: Option<Spent>,
        pub duration_ms: u64,
        pub changes: Vec<FileChange>,
        pub warnings: Vec<String>,
    }
}
