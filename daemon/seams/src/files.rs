//! What the plugins that work with files share.

use std::{path::PathBuf, sync::Arc};

use crate::{
    SessionRef,
    fs::{Code, Fs, FsError},
    remote::Remote,
    sandbox::Policy,
    tools::ToolError,
};

/// The provider nearest to the session, so that a session's own patch can move its files.
pub fn fs(session: &SessionRef) -> Result<Arc<dyn Fs>, FsError> {
    session.ctx().get().ok_or_else(|| Code::Io.error("no plugin provides `fs`; enable the row `fs-sandbox`"))
}

/// For a session whose files are elsewhere: this machine's, where the user's own instructions and settings are.
pub fn own_files(session: &SessionRef) -> Option<Arc<dyn Fs>> {
    session.ctx().get::<dyn Remote>()?.own_files()
}

/// Makes a path absolute as a shell would. `..` stays, since only the file system knows where it leads.
pub fn absolute(session: &SessionRef, path: &str) -> Result<PathBuf, ToolError> {
    if path.trim().is_empty() || path.contains('\0') {
        return Err(ToolError::new("the path must not be blank or hold a NUL"));
    }
    let in_home = if path == "~" { Some("") } else { path.strip_prefix("~/") };
    let home = || match session.ctx().get::<dyn Remote>() {
        Some(remote) => remote.home(),
        None => session.env().get("HOME").map(String::from),
    };
    let joined = match in_home.and_then(|rest| Some((rest, home()?))) {
        Some((rest, home)) => session.cwd().join(home).join(rest),
        None => session.cwd().join(path),
    };
    let mut tidy: PathBuf = joined.components().collect();
    if path.ends_with('/') {
        tidy.push("");
    }
    Ok(tidy)
}

/// The real path of a directory that the session may enter.
pub async fn directory(session: &SessionRef, path: &str) -> Result<String, ToolError> {
    let path = absolute(session, path)?;
    let entry = fs(session)?.stat(Policy::of(session), vec![path.clone()]).await?.pop().flatten();
    let missing =
        || ToolError::new(format!("directory does not exist or is closed by the sandbox: {}", path.display()));
    Ok(entry.filter(|entry| entry.is_dir).ok_or_else(missing)?.real)
}

/// Marks a denial. The way to escalate is offered only by a tool that can.
pub fn explain(session: &SessionRef, policy: &Policy, mut error: FsError, can_escalate: bool) -> ToolError {
    if error.code == Code::SandboxDenied {
        let notice = policy.file_notice(&**session);
        error.message.extend(notice.lines().take(if can_escalate { usize::MAX } else { 1 }).flat_map(|it| ["\n", it]));
    }
    error.into()
}
