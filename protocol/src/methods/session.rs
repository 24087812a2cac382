//! Methods that drive a session.

use serde_json::Value;

use super::Settings;
use crate::{
    Block, Event,
    events::{Answer, ModelChoice, ModelConfig, Outcome, SandboxMode, SessionTree, Todo},
};

words! {
    #[derive(Default)]
    pub enum Delivery {
        /// Gets a turn of its own, after those already queued.
        #[default]
        Queue,
        /// Joins the running turn at its next step, or starts one.
        Steer,
    }
}

wire! {
    #[derive(Default)]
    pub struct SessionCreate {
        pub session_id: Option<String>,
        #[serde(flatten)]
        pub tree: SessionTree,
        #[serde(flatten)]
        pub settings: Settings,
    }

    pub struct SessionOpened {
        pub session_id: String,
        /// Patch entries that were skipped and rows that did not start.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<String>,
    }

    /// Loads a stored session, closing a turn that a crash left open, and follows it from now.
    pub struct SessionResume {
        pub session_id: String,
    }

    pub struct Resumed {
        /// Patch entries that were skipped and rows that did not start.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<String>,
    }

    /// Copies a session's history into a new one.
    #[derive(Default)]
    pub struct SessionFork {
        pub session_id: String,
        /// The last event to copy. Absent: all, up to the end of the last finished turn.
        pub through_seq: Option<u64>,
        /// Replaces the session's own patch.
        pub patch: Option<Vec<Value>>,
    }

    /// Aborts a running turn and unloads the session. Its log stays.
    pub struct SessionClose {
        pub session_id: String,
    }

    /// Closes a session and removes its log, with its subagents, checkpoints and images. Forks stay.
    pub struct SessionDelete {
        pub session_id: String,
    }

    /// Answers once the message is durable. Creates an unknown session and loads a stored one.
    #[derive(Default)]
    pub struct SessionPrompt {
        pub session_id: String,
        pub content_blocks: Vec<Block>,
        #[serde(default)]
        pub delivery: Delivery,
        /// Makes a retry harmless: a session takes each id once.
        pub message_id: Option<String>,
    }

    pub struct Prompted {
        pub message_id: String,
    }

    /// Aborts the running turn and drops the prompts that wait behind it.
    #[derive(Default)]
    pub struct SessionCancel {
        pub session_id: String,
        /// Lets the waiting prompts run.
        #[serde(default)]
        pub keep_queued: bool,
    }

    /// Changes the model or the permission preset, from the next step on.
    #[derive(Default)]
    pub struct SessionConfigure {
        pub session_id: String,
        #[serde(flatten)]
        pub model: ModelChoice,
        /// `read-only`, `workspace-write`, `danger-full-access`, or a preset from the config.
        pub permission: Option<String>,
    }

    /// What `session/configure` has set, and could set.
    pub struct SessionOptions {
        pub session_id: String,
    }

    pub struct Options {
        pub sandbox_mode: SandboxMode,
        pub is_planning: bool,
        /// The to-do list as it stands.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub todos: Vec<Todo>,
        /// The model of the next request. Absent if there is none, as when no key is set.
        pub model: Option<ModelConfig>,
        pub context_window: Option<u64>,
        /// Those of the providers that have a key or a route.
        pub models: Vec<ModelName>,
        /// The reasoning efforts of `model`.
        pub efforts: Vec<String>,
    }

    pub struct ModelName {
        pub provider: String,
        pub model: String,
    }

    pub struct SessionRename {
        pub session_id: String,
        pub title: String,
    }

    pub struct WorkingDirectoryGet {
        pub session_id: String,
    }

    /// Moves the directory that relative paths start from. The sandbox's root stays.
    pub struct WorkingDirectorySet {
        pub session_id: String,
        pub path: String,
    }

    pub struct WorkingDirectory {
        pub cwd: String,
    }

    /// The files below the working directory that are not ignored, to complete an `@path` with.
    pub struct SessionFiles {
        pub session_id: String,
    }

    pub struct FileList {
        /// Relative, the newest first. Of a huge tree, a few megabytes of what was found in two seconds.
        pub paths: Vec<String>,
    }

    /// The approvals and questions that wait, in every session.
    pub struct ApprovalList {}

    pub struct Inbox {
        pub pending: Vec<Pending>,
    }

    pub struct Pending {
        pub session_id: String,
        /// An `approval/asked` or a `question/asked`.
        pub event: Event,
    }

    /// The first answer wins; a later one is an error.
    pub struct ApprovalRespond {
        pub session_id: String,
        pub approval_id: String,
        pub outcome: Outcome,
    }

    /// The first answer wins; a later one is an error.
    pub struct QuestionRespond {
        pub session_id: String,
        pub question_id: String,
        /// Absent: the user declines.
        pub answers: Option<Vec<Answer>>,
    }
}
