//! Methods that read logs. None takes a lock or loads a session.

use crate::{Attachment, Event, Header, notifications::Status};

wire! {
    /// Replays, then goes live with no gap or repeat.
    pub struct SessionSubscribe {
        pub session_id: String,
        /// -1: from the start. Absent: from now.
        pub after_seq: Option<i64>,
    }

    pub struct Subscribed {
        /// The last event of the replay; -1 if the log has none.
        pub through_seq: i64,
        pub status: Status,
        /// As in `session.status`.
        #[serde(default, skip_serializing_if = "crate::is_false")]
        pub outstanding: bool,
    }

    pub struct SessionUnsubscribe {
        pub session_id: String,
    }

    /// One page of events, oldest first: those after `afterSeq`, or else the last ones before `beforeSeq`.
    #[derive(Default)]
    pub struct SessionHistory {
        pub session_id: String,
        pub after_seq: Option<i64>,
        pub before_seq: Option<u64>,
        /// 500 unless given, at most 10,000. A page also ends at about 8 MiB.
        pub limit: Option<usize>,
    }

    pub struct HistoryPage {
        pub header: Header,
        pub events: Vec<Event>,
        /// There are further events in the direction of paging.
        pub has_more: bool,
    }

    pub struct SessionGet {
        pub session_id: String,
    }

    /// Sessions, the most recently changed first.
    #[derive(Default)]
    pub struct SessionList {
        /// Only those of this workspace.
        pub cwd: Option<String>,
        /// Only the children and forks of this session.
        pub parent_session: Option<String>,
        /// Only those whose id starts with this.
        pub id_prefix: Option<String>,
        pub cursor: Option<String>,
        /// 100 unless given, at most 1,000.
        pub limit: Option<usize>,
    }

    pub struct SessionPage {
        pub sessions: Vec<SessionInfo>,
        pub next_cursor: Option<String>,
    }

    pub struct SessionInfo {
        pub session_id: String,
        pub cwd: String,
        pub title: Option<String>,
        pub created_at: u64,
        pub updated_at: u64,
        pub status: Status,
        pub parent_session: Option<String>,
        pub origin: Option<String>,
        pub model: Option<String>,
        /// Why the log cannot be read in full.
        pub damage: Option<String>,
    }

    /// Finds words in the messages of any session, compacted ones included.
    #[derive(Default)]
    pub struct SessionSearch {
        /// Words that must all occur. No character is an operator.
        pub query: String,
        pub session_id: Option<String>,
        pub cwd: Option<String>,
        /// 20 unless given, at most 200.
        pub limit: Option<usize>,
    }

    pub struct SearchResults {
        pub matches: Vec<SearchMatch>,
    }

    pub struct SearchMatch {
        pub session_id: String,
        pub title: Option<String>,
        pub seq: u64,
        pub snippet: String,
    }

    /// Asks for `session.changed` about every session.
    pub struct SessionWatch {}

    /// The image that a message refers to.
    pub struct AttachmentGet {
        pub attachment: Attachment,
    }

    pub struct AttachmentData {
        /// In base64.
        pub data: String,
    }

    /// Reads a whole log, and checks its checksums, sequence numbers and request digests.
    pub struct LogVerify {
        pub session_id: String,
    }

    pub struct LogReport {
        pub events: u64,
        pub requests: u64,
        /// Empty for a sound log.
        pub problems: Vec<String>,
    }

    /// Stores a log of JSON lines, as `dsh log cat --json` prints it, under its own id. Its plugins and permissions
    /// come with it, so this is for logs of your own.
    pub struct LogRestore {
        /// On the daemon's machine.
        pub path: String,
    }

    pub struct LogRestored {
        pub session_id: String,
    }

    /// Salvages what can be read into a new session. The original is not changed.
    pub struct LogRepair {
        pub session_id: String,
    }

    pub struct LogRepaired {
        pub session_id: String,
        pub salvaged_events: u64,
        pub problems: Vec<String>,
    }
}
