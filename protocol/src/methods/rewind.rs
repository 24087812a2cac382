//! What a session did to its workspace, and going back on it. Paths are relative to the workspace.

words! {
    #[derive(Default)]
    pub enum RewindScope {
        #[default]
        Both,
        Files,
        Conversation,
    }

    pub enum FileChangeKind { Added, Modified, Deleted }

    pub enum FileKind { File, Link, Directory }

    pub enum SkipReason {
        /// An ignore file excludes it.
        Ignored,
        TooLarge,
        /// The sandbox hides it, or its name says that it holds keys.
        Secret,
        Unreadable,
        /// A socket, a FIFO or a device.
        Special,
        /// `.git` or the like.
        Repository,
    }
}

wire! {
    /// The turns of a session, each a point to go back to.
    pub struct SessionTurns {
        pub session_id: String,
    }

    pub struct Turns {
        pub turns: Vec<TurnInfo>,
    }

    pub struct TurnInfo {
        pub turn: u32,
        /// Of its `turn/start`.
        pub seq: u64,
        pub time: u64,
        /// The text that opened it.
        pub prompt: String,
        pub changed_files: u64,
        /// Why its changes to files are not known.
        pub no_checkpoint: Option<String>,
    }

    /// What a session's tools and commands changed.
    #[derive(Default)]
    pub struct SessionDiff {
        pub session_id: String,
        /// Absent: the first.
        pub from_turn: Option<u32>,
        /// Absent: the last.
        pub through_turn: Option<u32>,
    }

    #[derive(Default)]
    pub struct Diff {
        pub changes: Vec<FileChange>,
        /// What checkpoints leave out, whether it changed or not: the first 1,000.
        pub skipped: Vec<SkippedFile>,
        /// Turns without a checkpoint, and files that hold somebody else's changes too.
        pub warnings: Vec<String>,
    }

    /// Goes back to before a turn. Without `apply` it only says what it would do.
    #[derive(Default)]
    pub struct SessionRewind {
        pub session_id: String,
        /// Absent: the last.
        pub turn: Option<u32>,
        #[serde(default)]
        pub scope: RewindScope,
        #[serde(default)]
        pub apply: bool,
        /// Restores conflicts too, and passes over turns without a checkpoint.
        #[serde(default)]
        pub force: bool,
    }

    /// Takes back the files of the last rewind that was made in this session, or that made it. Without `apply` it only
    /// says what it would do.
    #[derive(Default)]
    pub struct SessionRewindUndo {
        pub session_id: String,
        #[serde(default)]
        pub apply: bool,
        /// Restores conflicts too.
        #[serde(default)]
        pub force: bool,
    }

    pub struct Rewound {
        /// Where to go on: a new fork if the conversation was rewound, and after an undo the session that was rewound.
        pub session_id: String,
        pub turn: u32,
        /// The text that opened that turn, to edit and send again.
        pub prompt: String,
        pub applied: bool,
        /// From the files as they are to the files as they will be.
        pub changes: Vec<FileChange>,
        /// Left alone.
        pub conflicts: Vec<Conflict>,
        pub skipped: Vec<SkippedFile>,
        pub warnings: Vec<String>,
    }

    pub struct FileChange {
        pub path: String,
        pub change: FileChangeKind,
        /// What it is afterwards or, if deleted, what it was.
        pub kind: FileKind,
        pub added_lines: u64,
        pub removed_lines: u64,
        /// As git writes it, headers included. Absent for a directory, a secret, and past 8 MiB of patches in all.
        pub patch: Option<String>,
    }

    pub struct Conflict {
        pub path: String,
        pub reason: String,
    }

    pub struct SkippedFile {
        /// That of a directory ends in a slash.
        pub path: String,
        pub reason: SkipReason,
    }
}
