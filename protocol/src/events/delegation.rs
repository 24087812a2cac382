//! The events of subagents, workflows and code mode.

use serde_json::Value;

use super::ErrorCode;
use crate::Block;

words! {
    pub enum SubagentMode {
        /// It works in the background, reports to its parent, and takes further messages.
        Continuable,
        /// A workflow or a loop waits for its one answer.
        OneShot,
    }
}

wire! {
    /// In a parent's log: it started this child in the background.
    pub struct SubagentCatalog {
        pub child_id: String,
        pub label: String,
    }

    /// In a parent's log: it started this child for one answer.
    pub struct SubagentCall {
        pub child_id: String,
    }

    /// In a child's log: what kind of child it is.
    pub struct SubagentDescriptor {
        pub mode: SubagentMode,
        pub provider: String,
        pub label: String,
        /// Added to its system prompt.
        pub persona: Option<String>,
        pub tool_filter: Option<ToolFilter>,
    }

    #[derive(Default)]
    pub struct ToolFilter {
        /// Absent: every tool that is not denied.
        pub allow: Option<Vec<String>>,
        #[serde(default)]
        pub deny: Vec<String>,
    }

    /// The outside agent that stands behind this child used one of its own tools.
    pub struct SubagentActivity {
        pub tool: String,
        pub input: Value,
    }

    /// A program in `run_code` is about to call a tool.
    pub struct DispatchStart {
        pub root_call_id: String,
        pub parent_call_id: String,
        pub sub_call_id: String,
        pub name: String,
        pub arguments: Value,
    }

    /// That call has ended.
    pub struct Dispatch {
        #[serde(flatten)]
        pub call: DispatchStart,
        pub is_error: bool,
        pub content: Vec<Block>,
        pub error: Option<ErrorCode>,
        /// Left out for a tool that only reads, whose `content` says the same.
        pub meta: Option<Value>,
    }

    pub struct WorkflowRunStart {
        pub run_id: String,
        pub name: String,
    }

    pub struct WorkflowRunEnd {
        pub run_id: String,
        /// `completed`, `cancelled` or `error`.
        pub stop_reason: String,
    }

    pub struct WorkflowAgentStart {
        pub run_id: String,
        /// Counts the run's agents from 1.
        pub seq: u32,
        pub label: String,
        pub phase: Option<String>,
        pub child_id: String,
    }

    pub struct WorkflowAgentEnd {
        pub run_id: String,
        pub seq: u32,
        /// `completed`, `cancelled` or `failed`.
        pub outcome: String,
    }
}

impl ToolFilter {
    pub fn admits(&self, tool: &str) -> bool {
        let names = |list: &Vec<String>| list.iter().any(|name| name == tool);
        self.allow.as_ref().is_none_or(names) && !names(&self.deny)
    }
}
