//! The methods. Each is its params type, which names its result type.

mod commands;
mod config;
mod daemon;
mod guests;
mod history;
mod ledger;
mod models;
mod planning;
mod replay;
mod rewind;
mod session;
mod spent;

pub use commands::*;
pub use config::*;
pub use daemon::*;
pub use guests::*;
pub use history::*;
pub use ledger::*;
pub use models::*;
pub use planning::*;
pub use replay::*;
pub use rewind::*;
use schemars::{Schema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
pub use session::*;
pub use spent::*;

pub trait Method: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;
    type Result: Serialize + DeserializeOwned + Clone + Send + 'static;
}

wire! {
    #[derive(Default)]
    pub struct Empty {}
}

macro_rules! methods {
    ($($name:literal: $params:ty => $result:ty,)*) => {
        $(impl Method for $params {
            const NAME: &'static str = $name;
            type Result = $result;
        })*

        /// Each method with the schemas of its params and its result.
        pub fn table(generator: &mut SchemaGenerator) -> Vec<(&'static str, Schema, Schema)> {
            vec![$(($name, generator.subschema_for::<$params>(), generator.subschema_for::<$result>())),*]
        }
    };
}

methods! {
    "initialize": Initialize => Initialized,
    "shutdown": Shutdown => Empty,
    "rpc.discover": Discover => Value,
    "daemon/status": DaemonStatus => DaemonInfo,
    "daemon/stop": DaemonStop => Empty,
    "daemon/doctor": Doctor => Diagnosis,
    "config/dump": ConfigDump => ConfigDumped,
    "config/schema": ConfigSchema => Value,
    "profile/create": ProfileCreate => ProfileCreated,
    "provider/list": ProviderList => Providers,
    "credential/set": CredentialSet => CredentialSaved,
    "plugin/list": PluginList => Plugins,
    "plugin/mount": PluginMount => TreeChanged,
    "plugin/unmount": PluginUnmount => TreeChanged,
    "plugin/enable": PluginEnable => TreeChanged,
    "plugin/install": PluginInstall => Saved,
    "plugin/uninstall": PluginUninstall => Saved,
    "session/create": SessionCreate => SessionOpened,
    "session/resume": SessionResume => Resumed,
    "session/fork": SessionFork => SessionOpened,
    "session/close": SessionClose => Empty,
    "session/delete": SessionDelete => Empty,
    "session/prompt": SessionPrompt => Prompted,
    "session/cancel": SessionCancel => Empty,
    "session/configure": SessionConfigure => Empty,
    "session/plan": SessionPlan => Empty,
    "session/options": SessionOptions => Options,
    "session/rename": SessionRename => Empty,
    "session/working-directory/get": WorkingDirectoryGet => WorkingDirectory,
    "session/working-directory/set": WorkingDirectorySet => WorkingDirectory,
    "session/files": SessionFiles => FileList,
    "session/subscribe": SessionSubscribe => Subscribed,
    "session/unsubscribe": SessionUnsubscribe => Empty,
    "session/history": SessionHistory => HistoryPage,
    "session/get": SessionGet => SessionInfo,
    "session/list": SessionList => SessionPage,
    "session/search": SessionSearch => SearchResults,
    "session/watch": SessionWatch => Empty,
    "session/turns": SessionTurns => Turns,
    "session/diff": SessionDiff => Diff,
    "session/rewind": SessionRewind => Rewound,
    "session/rewind/undo": SessionRewindUndo => Rewound,
    "session/replay": SessionReplay => Replayed,
    "session/compare": SessionCompare => Compared,
    "session/export": SessionExport => Exported,
    "session/import": SessionImport => SessionOpened,
    "attachment/get": AttachmentGet => AttachmentData,
    "command/list": CommandList => CommandInfos,
    "command/run": CommandRun => CommandAccepted,
    "plugin/attach": PluginAttach => Empty,
    "plugin/detach": PluginDetach => Empty,
    "plugin/request": PluginRequest => Value,
    "approval/list": ApprovalList => Inbox,
    "approval/respond": ApprovalRespond => Empty,
    "question/respond": QuestionRespond => Empty,
    "usage/report": UsageReport => UsageTable,
    "usage/session": UsageSession => SessionUsage,
    "budget/get": BudgetGet => Budgets,
    "budget/set": BudgetSet => Empty,
    "log/request": LogRequest => SentRequest,
    "log/verify": LogVerify => LogReport,
    "log/restore": LogRestore => LogRestored,
    "log/repair": LogRepair => LogRepaired,
}
