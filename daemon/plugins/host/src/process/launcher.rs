//! The launcher: a small process, one for each daemon, that forks keepers.
//!
//! Forking the daemon itself would be slow, unsafe beside its threads, and would copy its keys.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::reaper::Reaper;
use super::wire::{self, Event};
use super::{keeper, temp};
use crate::confine::{Failure, Identity, Plan};

const FLAG: &str = "--launcher";
const CLEANUP_LIMIT: Duration = Duration::from_secs(1);

static RUNNING: Mutex<Option<(UnixStream, Child)>> = Mutex::new(None);
/// The daemon raises its own limit on open files. Commands get the one that it began with.
static FIRST_DESCRIPTOR_LIMIT: OnceLock<u64> = OnceLock::new();

/// Dropping it waits, briefly, until every command has ended and the temporary directories are gone.
#[must_use]
pub struct Cleanup(());

impl Drop for Cleanup {
    fn drop(&mut self) {
        let Some((mut socket, mut child)) = RUNNING.lock().take() else { return };
        super::pool::clear();
        let _ = (socket.shutdown(Shutdown::Write), socket.set_read_timeout(Some(CLEANUP_LIMIT)));
        if socket.read(&mut [0]).is_ok() {
            let _ = child.wait();
        }
    }
}

/// Becomes the launcher, never to return, if this process was started as one. Every program that mounts this crate's
/// plugins calls it first thing in `main`, and keeps the result until its end.
pub fn launcher_main() -> Cleanup {
    let mut args = std::env::args_os().skip(1);
    if args.next().is_none_or(|first| first != FLAG) {
        // Each running session holds a few descriptors, in a daemon and in a worker alike.
        if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = (FIRST_DESCRIPTOR_LIMIT.set(soft), setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
        }
        return Cleanup(());
    }
    let limit = args.next().and_then(|limit| limit.to_str()?.parse().ok());
    let outcome = serve(limit, args.next().unwrap_or_default().as_ref());
    std::process::exit(outcome.is_err().into());
}

/// Has a keeper forked, and returns the socket to it.
pub fn request_keeper(plan: Option<&Plan>) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let (frame, fds) = (wire::frame(&plan)?, [OwnedFd::from(theirs)]);
    let send = |mut socket: &UnixStream| socket.write_all(&frame[wire::send_head(socket, &frame, &fds)?..]);
    let mut running = RUNNING.lock();
    if let Some((socket, child)) = &mut *running {
        if send(socket).is_ok() {
            return Ok(ours);
        }
        let _ = (child.kill(), child.wait());
    }
    send(&running.insert(start()?).0)?;
    Ok(ours)
}

/// The launcher also removes the temporary directories in the end, so it must run if they exist.
pub fn ensure_running() -> io::Result<()> {
    let mut running = RUNNING.lock();
    if running.is_none() {
        *running = Some(start()?);
    }
    Ok(())
}

fn start() -> io::Result<(UnixStream, Child)> {
    let (ours, theirs) = UnixStream::pair()?;
    let limit = FIRST_DESCRIPTOR_LIMIT.get().map_or("-".into(), u64::to_string);
    let mut command = Command::new("/proc/self/exe");
    command.arg0("dshd").args([FLAG, &limit]).arg(temp::base()).env_clear().current_dir("/");
    Ok((ours, command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
}

fn serve(descriptor_limit: Option<u64>, temp: &std::path::Path) -> io::Result<()> {
    start_afresh(descriptor_limit)?;
    let daemon = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(io::stdout())?;
    let (reaper, identity, mut keepers) = (Reaper::new()?, Identity::current(), HashSet::new());
    loop {
        if reaper.sleep(&daemon, None) {
            let Ok((plan, mut fds)) = wire::receive::<Option<Plan>>(&daemon) else { break };
            let Some(socket) = fds.pop().map(UnixStream::from) else { continue };
            match fork(plan.as_ref().map_or(0, Plan::clone_flags)) {
                Ok(Some(keeper)) => drop(keepers.insert(keeper)),
                Ok(None) => {
                    drop(daemon);
                    std::process::exit(keeper::run(&socket, plan, identity).is_err().into());
                }
                Err(error) => {
                    let cause =
                        if error == Errno::ENOSPC { "a user.max_*_namespaces limit is reached" } else { error.desc() };
                    let failure = Failure::Namespaces(format!("cannot create them: {cause}"));
                    let _ = wire::emit(&socket, &[Event::Ready(Err(failure))]);
                }
            }
        }
        // A stopped keeper would enforce no timeout.
        while let Ok(WaitStatus::Stopped(pid, _)) = waitid(Id::All, WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG) {
            let _ = kill(pid, Signal::SIGCONT);
        }
        // A keeper that was killed leaves its commands to us.
        let mut orphans = false;
        reaper.reap(|pid, status| orphans |= !keepers.remove(&pid) || status != 0);
        if orphans {
            reaper.kill_children(|pid| keepers.contains(&pid));
        }
    }
    // The daemon is gone. Each keeper has noticed too, and is ending its commands.
    for keeper in keepers {
        let _ = waitpid(keeper, None);
    }
    reaper.kill_descendants();
    temp::remove(temp)
}

/// Sheds what the daemon inherited, so that commands get none of it: terminal, descriptors and ignored signals.
fn start_afresh(descriptor_limit: Option<u64>) -> io::Result<()> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"dshd-launcher")?;
    // SAFETY: nothing in this new process owns a descriptor yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        let open = std::fs::read_dir("/proc/self/fd")?.flatten().filter_map(|fd| fd.file_name().to_str()?.parse().ok());
        for fd in open.filter(|fd| *fd > 2).collect::<Vec<i32>>() {
            // SAFETY: as above.
            unsafe { libc::close(fd) };
        }
    }
    for ignorable in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
        // SAFETY: the default action is no handler.
        unsafe { signal(ignorable, SigHandler::SigDfl) }?;
    }
    SigSet::empty().thread_set_mask()?;
    if let Some(soft) = descriptor_limit {
        setrlimit(Resource::RLIMIT_NOFILE, soft, getrlimit(Resource::RLIMIT_NOFILE)?.1)?;
    }
    Ok(())
}

/// `fork`, with the child born in new namespaces. It gets `None`.
fn fork(flags: i32) -> nix::Result<Option<Pid>> {
    // SAFETY: the launcher has one thread, so the child's copy of memory holds no lock.
    let pid = Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0, 0, 0, 0) })?;
    Ok((pid != 0).then(|| Pid::from_raw(pid as i32)))
}
