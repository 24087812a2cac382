//! The session log's lines: one [`Header`], then [`Event`]s.

mod agent;
mod commands;
mod context;
mod delegation;
mod jobs;
mod ledger;
mod planning;
mod plugins;
mod policy;
mod session;

pub use agent::*;
pub use commands::*;
pub use context::*;
pub use delegation::*;
pub use jobs::*;
pub use ledger::*;
pub use planning::*;
pub use plugins::*;
pub use policy::*;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
pub use session::*;

use crate::is_false;

/// The version of our log format, named in each header.
pub const FORMAT_VERSION: u32 = 1;

/// The `data` of one type of event.
pub trait EventData: Serialize + DeserializeOwned {
    const TYPE: &'static str;
}

wire! {
    /// The first line of a log.
    #[serde(tag = "type", rename = "session")]
    pub struct Header {
        /// Always `dshd`.
        pub format: String,
        pub version: u32,
        pub id: String,
        pub created_at: u64,
        /// The workspace. It does not move with the working directory.
        pub cwd: String,
        /// The session that this one was forked from, salvaged from or started by.
        pub parent_session: Option<String>,
        /// `subagent`, `fork`, `repair`, `import`, `replay` or `compare`.
        pub origin: Option<String>,
        /// The log begins with events copied from its parent.
        #[serde(default)]
        pub is_seeded: bool,
        #[serde(default)]
        pub delegation_depth: u32,
    }

    pub struct Event {
        #[serde(rename = "type")]
        pub kind: String,
        /// Counts from 0 without gaps, and is never reused.
        pub seq: u64,
        /// Milliseconds since the Unix epoch.
        pub time: u64,
        pub data: Box<RawValue>,
        /// Present on exactly the events that the model sees.
        pub surface_op: Option<SurfaceOp>,
        /// The events that this one answers or hides.
        pub source_event_seqs: Option<Vec<u64>>,
        /// Purely informational.
        #[serde(default, skip_serializing_if = "is_false")]
        pub ignorable: bool,
    }
}

/// How an event changes the model's history.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SurfaceOp {
    Append,
    #[serde(untagged)]
    Replace(Replace),
}

wire! {
    /// Takes the place of the messages from `startSeq` to `endSeq`, by their position in the history.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(tag = "op", rename = "replace")]
    pub struct Replace {
        pub start_seq: u64,
        pub end_seq: u64,
    }
}

impl Header {
    pub fn new(id: String, cwd: String) -> Self {
        Self {
            format: "dshd".into(),
            version: FORMAT_VERSION,
            id,
            created_at: crate::now(),
            cwd,
            parent_session: None,
            origin: None,
            is_seeded: false,
            delegation_depth: 0,
        }
    }

    /// The session whose subagent this is.
    pub fn delegator(&self) -> Option<&str> {
        self.parent_session.as_deref().filter(|_| self.delegation_depth > 0)
    }
}

impl Event {
    /// An event that has no place in a log yet: appending gives it its `seq` and `time`.
    pub fn new<E: EventData>(data: &E) -> Self {
        Self::custom(E::TYPE, serde_json::value::to_raw_value(data).expect("event data is plain JSON"))
    }

    pub fn custom(kind: &str, data: Box<RawValue>) -> Self {
        Self { kind: kind.into(), seq: 0, time: 0, data, surface_op: None, source_event_seqs: None, ignorable: false }
    }

    pub fn surface(self, op: SurfaceOp) -> Self {
        Self { surface_op: Some(op), ..self }
    }

    pub fn citing(self, seqs: Vec<u64>) -> Self {
        Self { source_event_seqs: Some(seqs), ..self }
    }

    pub fn is<E: EventData>(&self) -> bool {
        self.kind == E::TYPE
    }

    /// The data, if this is a well-formed event of that type.
    pub fn get<E: EventData>(&self) -> Option<E> {
        self.is::<E>().then(|| serde_json::from_str(self.data.get()).ok())?
    }
}

macro_rules! vocabulary {
    ($($name:literal => $data:ty,)*) => {
        $(impl EventData for $data {
            const TYPE: &'static str = $name;
        })*

        impl Event {
            /// Refuses data that does not fit its type, if that is one of ours.
            pub fn check(&self) -> serde_json::Result<()> {
                match self.kind.as_str() {
                    $($name => serde_json::from_str::<$data>(self.data.get()).map(drop),)*
                    _ => Ok(()),
                }
            }
        }

        /// Each event type with the schema of its data. Plugins may log other types too.
        pub fn vocabulary(generator: &mut SchemaGenerator) -> Vec<(&'static str, Schema)> {
            vec![$(($name, generator.subschema_for::<$data>())),*]
        }
    };
}

vocabulary! {
    "system/message" => SystemMessage,
    "user/message" => UserMessage,
    "assistant/message" => AssistantMessage,
    "assistant/partial" => AssistantPartial,
    "assistant/attempt" => AssistantAttempt,
    "tool/call" => ToolCall,
    "tool/result" => ToolResult,
    "turn/start" => TurnStart,
    "turn/end" => TurnEnd,
    "step/start" => StepStart,
    "step/end" => StepEnd,
    "agent/inbox/spliced" => InboxSpliced,
    "request/header" => RequestHeaderChanged,
    "request/context" => RequestContext,
    "request/parts" => RequestParts,
    "request/digest" => RequestDigest,
    "llm/usage" => LlmUsage,
    "budget/change" => BudgetChanged,
    "llm/retry" => LlmRetry,
    "llm/retry-started" => LlmRetryStarted,
    "session/tree" => SessionTree,
    "session/model" => ModelChoice,
    "session/title" => SessionTitle,
    "session/end-seed" => SessionEndSeed,
    "session/imported" => SessionImported,
    "working-directory/change" => WorkingDirectoryChange,
    "compaction/start" => CompactionStart,
    "compaction/summary" => CompactionSummary,
    "compaction/end" => CompactionEnd,
    "compaction/prune" => CompactionPrune,
    "todo/write" => TodoWrite,
    "plan/mode" => PlanMode,
    "goal/change" => GoalChange,
    "command/run" => CommandStarted,
    "command/done" => CommandDone,
    "tool/ptc-dispatch-start" => DispatchStart,
    "tool/ptc-dispatch" => Dispatch,
    "subagent/catalog" => SubagentCatalog,
    "subagent/call" => SubagentCall,
    "subagent/descriptor" => SubagentDescriptor,
    "subagent/activity" => SubagentActivity,
    "tool-workflow/run-start" => WorkflowRunStart,
    "tool-workflow/run-end" => WorkflowRunEnd,
    "tool-workflow/agent-start" => WorkflowAgentStart,
    "tool-workflow/agent-end" => WorkflowAgentEnd,
    "hook/result" => HookResult,
    "plugin/tool-call" => PluginToolCall,
    "plugin/tool-result" => PluginToolResult,
    "cordis/define" => PackageDefined,
    "cordis/run" => PackageRun,
    "cordis/stop" => PluginStopped,
    "cordis/undefine" => PluginUndefined,
    "job/registered" => JobRegistered,
    "job/settled" => JobSettled,
    "permission/preset" => PermissionPreset,
    "sandbox/mode" => SandboxModeChanged,
    "approval/policy" => ApprovalPolicyChanged,
    "approval/asked" => ApprovalAsked,
    "approval/decided" => ApprovalDecided,
    "question/asked" => QuestionAsked,
    "question/answered" => QuestionAnswered,
}
