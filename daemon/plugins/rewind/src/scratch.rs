//! A private copy of a workspace, and a session that is held inside it.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use dshd_kernel::Next;
use dshd_protocol::{
    Error, ErrorKind, Header,
    events::{SandboxMode, SandboxModeChanged},
    methods::{SkipReason, SkippedFile},
};
use dshd_seams::{
    CancellationToken, SessionRef, blocking,
    fs::Fs,
    relocate,
    sandbox::SandboxPolicy,
    tools::{Call, Execute},
};
use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use crate::{
    files::{self, Change, Kind, MAX_DEPTH, Node, locate, open_at, patch, restore::Restore, scan, tree},
    store::{Checkpoints, Id, Objects, refusal},
};

pub const REPLAY: &str = "replay";
pub const COMPARE: &str = "compare";
/// How much of what checkpoints skip is copied from the workspace as it is now. Each entry counts 4 KiB more.
const MAX_BORROWED_BYTES: u64 = 2 << 30;

pub fn is_scratch(header: &Header) -> bool {
    matches!(header.origin.as_deref(), Some(REPLAY | COMPARE))
}

pub struct Scratch {
    store: Arc<Checkpoints>,
    /// The workspace whose shelf has the contents.
    source: String,
    pub path: String,
    stamps: PathBuf,
    directory: Mutex<Option<tempfile::TempDir>>,
}

impl Scratch {
    /// Empty, and named as the workspace `like` is.
    pub fn new(store: &Arc<Checkpoints>, source: &str, like: &str) -> Result<Self, Error> {
        let make = || {
            let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let directory = tempfile::Builder::new().prefix("dshd-copy-").permissions(permissions).tempdir()?;
            let name = Path::new(like).file_name().filter(|name| !files::is_repository(name) && *name != "stamps");
            let path = directory.path().canonicalize()?.join(name.unwrap_or("workspace".as_ref()));
            std::fs::create_dir(&path)?;
            Ok(Self {
                store: store.clone(),
                source: source.into(),
                path: files::name(&path),
                stamps: path.with_file_name("stamps"),
                directory: Some(directory).into(),
            })
        };
        make().map_err(|error: io::Error| ErrorKind::Storage.error(format!("cannot make a scratch copy: {error}")))
    }

    /// Runs `work` with the store's contents and the copy's present tree.
    pub async fn inspect<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Objects, Id, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (root, stamps) = (PathBuf::from(&self.path), self.stamps.clone());
        let done = self.store.with(&self.source, move |store, shelf| {
            let mut objects = shelf.objects()?;
            let present = store.snapshot(&objects, (&root, &stamps), &[], &CancellationToken::new())?;
            objects.commit()?;
            work(&objects, present, &root)
        });
        done.await.map_err(refusal)
    }

    /// Makes the copy hold `target`: all of it, or only these paths.
    pub async fn check_out(&self, target: Id, only: Option<Vec<PathBuf>>) -> Result<(), Error> {
        self.inspect(move |objects, present, root| {
            let wanted: Option<std::collections::HashSet<_>> =
                only.as_ref().map(|paths| paths.iter().flat_map(|path| path.ancestors()).collect());
            let mut changes = tree::compare(objects, Some(present), Some(target))?;
            changes.retain(|it| it.is_known() && wanted.as_ref().is_none_or(|wanted| wanted.contains(&*it.path)));
            let failures = Restore::new(objects, root, None)?.apply(&changes);
            // A directory stays if it holds what checkpoints skip.
            match failures.into_iter().find(|(_, error)| error.kind() != io::ErrorKind::DirectoryNotEmpty) {
                Some((path, error)) => Err(io::Error::other(format!("cannot copy {}: {error}", path.display()))),
                None => Ok(()),
            }
        })
        .await
    }

    /// Fills the copy with `start`. With `secrets`, which are left out, it also borrows what that skipped, such as
    /// `.git` and installed packages, from the workspace as it is now. Gives what is still missing.
    pub async fn fill(&self, start: Id, secrets: Option<Vec<String>>) -> Result<Vec<SkippedFile>, Error> {
        self.check_out(start, None).await?;
        let skipped =
            self.store.with(&self.source, move |_, shelf| tree::select(&shelf.objects()?, start, Node::is_skipped));
        let mut skipped = skipped.await.map_err(refusal)?;
        let (from, to, store) = (PathBuf::from(&self.source), PathBuf::from(&self.path), self.store.root.clone());
        skipped.sort_by_key(|(path, node)| (node.kind != Kind::Skipped(SkipReason::Repository), path.clone()));
        Ok(blocking(move || {
            let own = || Some(store.canonicalize().ok()?.strip_prefix(from.canonicalize().ok()?).ok()?.to_owned());
            let hidden = secrets.map(|secrets| secrets.into_iter().map(PathBuf::from).chain(own()).collect());
            let mut loan = hidden.map(|hidden| Loan { hidden, room: MAX_BORROWED_BYTES });
            skipped.retain(|(path, node)| loan.as_mut().is_none_or(|loan| loan.take(&from, &to, path, *node).is_err()));
            skipped.iter().filter_map(|(path, node)| patch::name_skipped(path, *node)).take(1000).collect()
        })
        .await)
    }

    /// Holds a session and its subagents to the copy, and points their calls there. Gives the widest mode they may have.
    pub fn confine(&self, session: &SessionRef, recorded_in: Vec<String>) -> Result<SandboxMode, Error> {
        let (ctx, path) = (session.ctx(), self.path.clone());
        let unfit = |why: &str| ErrorKind::Unavailable.error(format!("this tree cannot run in a scratch copy: {why}"));
        if ctx.get::<dyn Fs>().is_some_and(|fs| fs.is_remote()) {
            return Err(unfit("its files are on another machine"));
        }
        let policy = ctx.get::<dyn SandboxPolicy>().map(|policy| policy.initial(session.env(), path.as_ref()));
        let original = Path::new(&self.source).canonicalize().unwrap_or_else(|_| self.source.clone().into());
        let opens_original = |root: &PathBuf| original.starts_with(root) || root.starts_with(&original);
        let is_moved = |root: &Path| root != Path::new(&path);
        if policy
            .as_ref()
            .is_some_and(|policy| is_moved(&policy.workspace) || policy.writable.iter().any(opens_original))
        {
            return Err(unfit("`workspaceRoot` or `writable` of its sandbox would open the original workspace"));
        }
        let widest = policy.map_or(SandboxMode::ReadOnly, |policy| policy.mode.min(SandboxMode::WorkspaceWrite));
        limit(session, None, widest);
        let held = ctx.listen().global(true).prepend(true).around(move |mut execute: Execute, next: Next<Execute>| {
            if execute.call.session.header().cwd == path {
                let moved = |json: String, from: &String| relocate::in_json(&json, from, &path);
                let json = recorded_in.iter().fold(execute.call.arguments.to_string(), moved);
                let mut arguments = serde_json::from_str(&json).unwrap_or_else(|_| execute.call.arguments.clone());
                // A fork inherits what the user allowed for the session, which was for the real workspace.
                if arguments["sandbox_permissions"] == "danger-full-access" {
                    arguments["sandbox_permissions"] = serde_json::Value::Null;
                }
                execute.call = Arc::new(Call { arguments, ..Call::clone(&execute.call) });
            }
            next.run(execute)
        });
        held.map(|_| widest).map_err(|error| ErrorKind::ShuttingDown.error(error))
    }

    /// Removes the copy or, with `keep`, gives its path.
    pub async fn dispose(&self, keep: bool) -> Option<String> {
        let directory = self.directory.lock().take()?;
        if keep {
            drop(directory.keep());
            return Some(self.path.clone());
        }
        if let Err(error) = blocking(move || directory.close()).await {
            tracing::warn!("cannot remove a scratch copy: {error}");
        }
        None
    }
}

/// Sets the session's mode to `wanted`, or leaves it, but in either case to no more than `widest`.
pub fn limit(session: &SessionRef, wanted: Option<SandboxMode>, widest: SandboxMode) {
    let current = session.latest().map(|changed: SandboxModeChanged| changed.mode);
    let mode = wanted.or(current).map_or(widest, |mode| mode.min(widest));
    if current != Some(mode) {
        session.log(&SandboxModeChanged { mode });
    }
}

/// The changes between two trees whose both sides are known.
pub fn known_changes(objects: &Objects, old: Id, new: Id) -> io::Result<Vec<Change>> {
    Ok(tree::compare(objects, Some(old), Some(new))?.into_iter().filter(Change::is_known).collect())
}

/// Copies from the real workspace, following no link.
struct Loan {
    hidden: Vec<PathBuf>,
    room: u64,
}

impl Loan {
    fn take(&mut self, from: &Path, to: &Path, path: &Path, node: Node) -> io::Result<()> {
        // A `.git` that is a file leads to the real repository, which commands could then write to.
        let is_pointer = node.kind == Kind::Skipped(SkipReason::Repository) && node.mode == 0;
        if is_pointer || node.kind == Kind::Skipped(SkipReason::Secret) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let (from, to, room) = (locate(File::open(from)?, path)?.0, locate(File::open(to)?, path)?.0, self.room);
        // It is measured first, so that it comes whole or not at all.
        let measured = self.copy(&from, None, path);
        self.room = room;
        measured.and_then(|()| self.copy(&from, Some(&to), path))
    }

    fn copy(&mut self, from: &OwnedFd, to: Option<&OwnedFd>, path: &Path) -> io::Result<()> {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        let stat = fs::statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
        self.room = self.room.checked_sub(stat.st_size as u64 + 4096).ok_or(io::ErrorKind::FileTooLarge)?;
        match (FileType::from_raw_mode(stat.st_mode), to) {
            _ if self.hidden.iter().any(|hidden| hidden == path) || path.iter().count() > MAX_DEPTH => {}
            (FileType::Directory, _) => {
                let inner = open_at(from, name, OFlags::DIRECTORY)?;
                to.map(|to| fs::mkdirat(to, name, Mode::from_raw_mode(stat.st_mode | 0o700))).transpose()?;
                let made = to.map(|to| open_at(to, name, OFlags::DIRECTORY)).transpose()?;
                for entry in scan::list(&inner)? {
                    self.copy(&inner, made.as_ref(), &path.join(entry))?;
                }
            }
            (FileType::Symlink, Some(to)) => fs::symlinkat(fs::readlinkat(from, name, Vec::new())?, to, name)?,
            (FileType::RegularFile, Some(to)) => {
                let mut source = File::from(open_at(from, name, OFlags::RDONLY)?);
                let mut copy = File::from(open_at(to, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
                io::copy(&mut source, &mut copy)?;
                fs::fchmod(&copy, Mode::from_raw_mode(stat.st_mode & 0o777))?;
                // Its time stays old, so a build tool takes it for outdated and not for fresh.
                copy.set_modified(source.metadata()?.modified()?)?;
            }
            _ => {}
        }
        Ok(())
    }
}
