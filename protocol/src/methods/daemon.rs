//! Methods about the connection, the daemon and its configuration.

use std::sync::Arc;

use crate::{
    Env,
    events::{ModelChoice, SessionTree},
};

words! {
    pub enum PluginState { Pending, Loading, Active, Unloading, Failed, Disabled }

    pub enum Health { Ok, Warning, Failed }
}

wire! {
    /// Comes first. It may be repeated; new values apply to sessions opened afterwards.
    #[derive(Default)]
    pub struct Initialize {
        pub protocol_version: Option<u32>,
        pub client: Option<Program>,
        #[serde(default)]
        pub capabilities: Capabilities,
        /// For sessions that name none. Absent: the daemon's own.
        pub profile: Option<String>,
        #[serde(flatten)]
        pub defaults: Settings,
    }

    pub struct Program {
        pub name: String,
        pub version: Option<String>,
    }

    #[derive(Copy, Default)]
    pub struct Capabilities {
        /// This client answers approvals and questions, so its sessions wait for them.
        #[serde(default)]
        pub approvals: bool,
    }

    /// What a session starts with.
    #[derive(Default)]
    pub struct Settings {
        /// Absent: the daemon's. Never written to disk.
        pub env: Option<Arc<Env>>,
        /// Variables to set on top of that environment. Never written to disk.
        pub extra_env: Option<Env>,
        pub cwd: Option<String>,
        /// Patch files, applied after the daemon's own layers.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub patch_files: Vec<String>,
        /// Patch entries that come after those files. Unlike a session's own patch, they are never written to disk.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub overlay: Vec<serde_json::Value>,
        #[serde(flatten)]
        pub model: ModelChoice,
    }

    pub struct Initialized {
        pub protocol_version: u32,
        pub server_info: Program,
    }

    /// Ends a private runtime. On the shared daemon it ends only this connection's subscriptions.
    pub struct Shutdown {}

    /// The OpenRPC document of this protocol. Needs no `initialize`.
    pub struct Discover {}

    /// Needs no `initialize`, and keeps its shape in every protocol version.
    pub struct DaemonStatus {}

    pub struct DaemonInfo {
        pub pid: u32,
        pub version: String,
        pub protocol_version: u32,
        pub started_at: u64,
        pub home: String,
        pub socket: Option<String>,
        pub connections: usize,
        pub loaded_sessions: usize,
        pub running_sessions: usize,
    }

    /// Stops the daemon once its turns have drained. Needs no `initialize`, and keeps its shape in every version.
    pub struct DaemonStop {}

    /// Probes config, sandbox, key and endpoint as a new session would find them.
    #[derive(Default)]
    pub struct Doctor {
        #[serde(flatten)]
        pub tree: SessionTree,
    }

    pub struct Diagnosis {
        pub checks: Vec<Check>,
    }

    pub struct Check {
        pub name: String,
        pub health: Health,
        /// What was found and, unless all is well, the way out.
        pub detail: String,
    }

    /// The rows that a new session would get, each with the layers that set it.
    #[derive(Default)]
    pub struct ConfigDump {
        #[serde(flatten)]
        pub tree: SessionTree,
        /// Leaves out the user's layers.
        #[serde(default)]
        pub bundles_only: bool,
    }

    pub struct ConfigDumped {
        pub yaml: String,
        pub warnings: Vec<String>,
    }

    /// The live tree of a session or, without one, the tree that a new session would get.
    #[derive(Default)]
    pub struct PluginList {
        pub session_id: Option<String>,
    }

    pub struct Plugins {
        pub plugins: Vec<PluginInfo>,
    }

    pub struct PluginInfo {
        pub id: String,
        pub name: String,
        pub state: PluginState,
        pub fiber: Option<u64>,
        pub group: Option<String>,
        /// The row is the daemon's own, so no session can switch it off.
        #[serde(default, skip_serializing_if = "crate::is_false")]
        pub daemon: bool,
        /// The layer and line that inserted the row, then each that changed it.
        pub layers: Vec<String>,
        pub provides: Vec<String>,
        pub injects: Vec<String>,
        pub waiting_for: Vec<String>,
        pub error: Option<String>,
    }
}
