//! Vets the system calls that an older kernel, or one without namespaces, cannot judge itself.
//!
//! A command could change its memory or descriptors between a check and the call. So the broker copies the arguments
//! and makes the call itself, under the same Landlock rules; it lets a call go on only if registers alone decide it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use libc::{c_long, seccomp_notif};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::socket::{UnixAddr, connect, setsockopt, sockopt};
use nix::unistd::{Pid, getpgid};
use parking_lot::Mutex;

use super::{Gaps, Plan, file_time_now, seccomp};
use crate::process::children;

const SIGNALS: [c_long; 5] =
    [libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];
/// Has this number on every architecture.
const SYS_FCHMODAT2: c_long = 452;
#[cfg(target_arch = "x86_64")]
const CHMODS: [c_long; 4] = [libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2, libc::SYS_chmod];
#[cfg(not(target_arch = "x86_64"))]
const CHMODS: [c_long; 3] = [libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2];

struct Broker {
    plan: Plan,
    gaps: Gaps,
    born: SystemTime,
    calls: OwnedFd,
    /// The inodes of the TCP sockets on which commands listen.
    listeners: Mutex<HashSet<u64>>,
}

enum Verdict {
    Made,
    Proceed,
}

/// Whether this process may take a copy of a child's socket. Docker's default profile and strict Yama forbid it.
pub fn can_borrow_sockets() -> bool {
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    !matches!(yama.trim(), "2" | "3") && borrow(Pid::this(), 0).is_ok()
}

/// Starts the broker if there is a gap for it to close.
pub fn start(plan: &Plan, gaps: Gaps, local_sockets: bool) -> io::Result<()> {
    let mut numbers = Vec::new();
    numbers.extend((local_sockets && (gaps.unix_sockets || gaps.network)).then_some(libc::SYS_connect));
    numbers.extend((local_sockets && gaps.network).then_some(libc::SYS_listen));
    numbers.extend(SIGNALS.iter().filter(|_| gaps.signals));
    numbers.extend(CHMODS.iter().filter(|_| gaps.attributes));
    if numbers.is_empty() {
        return Ok(());
    }
    // The thread starts first, so that the filter does not catch its own calls.
    let (handover, broker) = mpsc::channel::<Arc<Broker>>();
    std::thread::Builder::new().spawn(move || broker.recv().map(Broker::serve))?;
    let (seconds, nanos) = file_time_now();
    let born = SystemTime::UNIX_EPOCH + Duration::new(seconds as u64, nanos as u32);
    let broker =
        Broker { plan: plan.clone(), gaps, born, calls: seccomp::hand_over(&numbers)?, listeners: Mutex::default() };
    handover.send(Arc::new(broker)).map_err(|_| io::Error::other("the broker has ended"))
}

impl Broker {
    fn serve(self: Arc<Self>) {
        loop {
            // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
            let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: it is the structure that this request fills.
            if unsafe { libc::ioctl(self.calls.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } != 0 {
                continue;
            }
            let outcome = match c_long::from(call.data.nr) {
                libc::SYS_connect => match self.connect(call) {
                    Ok(()) => continue,
                    Err(error) => Err(error),
                },
                libc::SYS_listen => self.listen(&call),
                number if CHMODS.contains(&number) => self.chmod(&call),
                _ => vet_signal(&call),
            };
            self.answer(&call, outcome);
        }
    }

    fn answer(&self, call: &seccomp_notif, outcome: io::Result<Verdict>) {
        let (error, flags) = match outcome {
            Ok(Verdict::Made) => (0, 0),
            Ok(Verdict::Proceed) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (-error.raw_os_error().unwrap_or(libc::EPERM), 0),
        };
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: it is the structure that this request reads.
        unsafe { libc::ioctl(self.calls.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }

    /// Answers by itself unless it fails, because a blocking socket needs a thread of its own.
    fn connect(self: &Arc<Self>, call: seccomp_notif) -> io::Result<()> {
        let [fd, pointer, length, ..] = call.data.args;
        let socket = borrow(process_of(call.pid)?, fd)?;
        let address = read_memory(&call, pointer, (length as u32 as usize).min(size_of::<libc::sockaddr_storage>()))?;
        let blocks = fcntl(&socket, FcntlArg::F_GETFL)? & libc::O_NONBLOCK == 0;
        let broker = self.clone();
        let finish = move || broker.answer(&call, broker.connect_to(&call, &socket, &address).map(|()| Verdict::Made));
        if blocks {
            std::thread::Builder::new().spawn(finish)?;
        } else {
            finish();
        }
        Ok(())
    }

    fn connect_to(&self, call: &seccomp_notif, socket: &OwnedFd, address: &[u8]) -> io::Result<()> {
        let (family, rest) = address.split_first_chunk().ok_or(Errno::EINVAL)?;
        match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_UNIX if rest.first().is_some_and(|first| *first != 0) => {
                // A socket that is older than the sandbox is the host's, wherever it lies.
                let (file, real) = open_as(call, libc::AT_FDCWD, until_nul(rest), 0)?;
                if self.plan.root_of(&real).is_none() || file.metadata()?.created().is_ok_and(|at| at < self.born) {
                    return Err(Errno::EACCES.into());
                }
                return Ok(connect(socket.as_raw_fd(), &UnixAddr::new(&path_to(&file))?)?);
            }
            libc::AF_UNIX if self.gaps.abstract_sockets => return Err(Errno::EPERM.into()),
            libc::AF_INET if self.gaps.network => self.vet_peer::<4>(rest, 2)?,
            libc::AF_INET6 if self.gaps.network => self.vet_peer::<16>(rest, 6)?,
            _ => (),
        }
        // SAFETY: the kernel reads no more of the address than its length.
        Errno::result(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) })?;
        Ok(())
    }

    /// Lets commands reach each other on loopback, and nothing else there or beyond. `address` begins with the port.
    fn vet_peer<const N: usize>(&self, address: &[u8], ip_offset: usize) -> Result<(), Errno>
    where
        IpAddr: From<[u8; N]>,
    {
        let ip = address.get(ip_offset..).and_then(<[u8]>::first_chunk).ok_or(Errno::EINVAL)?;
        let ip = IpAddr::from(*ip).to_canonical();
        if !ip.is_loopback() && !ip.is_unspecified() {
            return Err(Errno::ENETUNREACH);
        }
        let listening = listeners_on(u16::from_be_bytes([address[0], address[1]]));
        let ours = !listening.is_empty() && listening.is_subset(&self.listeners.lock());
        if ours { Ok(()) } else { Err(Errno::ECONNREFUSED) }
    }

    /// Keeps a TCP server on loopback, whatever address it asked for, and notes it as ours.
    fn listen(&self, call: &seccomp_notif) -> io::Result<Verdict> {
        let socket = TcpListener::from(borrow(process_of(call.pid)?, call.data.args[0])?);
        if socket.local_addr().is_ok() {
            if nix::sys::socket::getsockopt(&socket, sockopt::BindToDevice)? != "lo" {
                setsockopt(&socket, sockopt::BindToDevice, &"lo".into())?;
            }
            self.listeners.lock().insert(nix::sys::stat::fstat(&socket)?.st_ino);
        }
        // SAFETY: the call takes no pointer.
        Errno::result(unsafe { libc::listen(socket.as_raw_fd(), call.data.args[1] as i32) })?;
        Ok(Verdict::Made)
    }

    fn chmod(&self, call: &seccomp_notif) -> io::Result<Verdict> {
        let [a, b, c, d, ..] = call.data.args;
        let (dir, path, mode, flags) = match c_long::from(call.data.nr) {
            libc::SYS_fchmod => (a as i32, None, b, 0),
            libc::SYS_fchmodat => (a as i32, Some(b), c, 0),
            SYS_FCHMODAT2 => (a as i32, Some(b), c, d as i32),
            _ => (libc::AT_FDCWD, Some(a), b, 0),
        };
        let path = path.map_or(Ok(Vec::new()), |path| read_memory(call, path, libc::PATH_MAX as usize))?;
        let no_follow = if flags & libc::AT_SYMLINK_NOFOLLOW != 0 { libc::O_NOFOLLOW } else { 0 };
        let (file, real) = open_as(call, dir, until_nul(&path), no_follow)?;
        if self.plan.root_of(&real).is_none() && !real.starts_with("/dev/shm") && file.metadata()?.nlink() > 0 {
            return Err(Errno::EACCES.into());
        }
        fs::set_permissions(path_to(&file), Permissions::from_mode(mode as u32))?;
        Ok(Verdict::Made)
    }
}

/// A signal may go only to the keeper's descendants.
fn vet_signal(call: &seccomp_notif) -> io::Result<Verdict> {
    let (sender, mut target) = (process_of(call.pid)?, call.data.args[0] as i32);
    if c_long::from(call.data.nr) == libc::SYS_tkill {
        target = process_of(target as u32)?.as_raw();
    }
    if sender == Pid::this() || target == 0 || target == sender.as_raw() {
        return Ok(Verdict::Proceed);
    }
    let mut pending = children(Pid::this());
    while let Some(pid) = pending.pop() {
        if pid.as_raw() == target || (target < -1 && getpgid(Some(pid)).is_ok_and(|group| -group.as_raw() == target)) {
            return Ok(Verdict::Proceed);
        }
        pending.extend(children(pid));
    }
    nix::sys::signal::kill(Pid::from_raw(target), None)?;
    Err(Errno::EPERM.into())
}

fn listeners_on(port: u16) -> HashSet<u64> {
    const LISTEN: &str = "0A";
    let port = format!(":{port:04X}");
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|table| File::open(table).ok());
    // Each table has its listeners first.
    let rows = tables.flat_map(|table| {
        let rows = BufReader::new(table).lines().map_while(Result::ok).skip(1);
        rows.take_while(|row| row.split_whitespace().nth(3) == Some(LISTEN))
    });
    let inode = |row: String| {
        let mut fields = row.split_whitespace();
        fields.nth(1).filter(|local| local.ends_with(&port)).and(fields.nth(7))?.parse().ok()
    };
    rows.filter_map(inode).collect()
}

fn process_of(thread: u32) -> io::Result<Pid> {
    let status = fs::read_to_string(format!("/proc/{thread}/status")).unwrap_or_default();
    let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    Ok(Pid::from_raw(pid.ok_or(Errno::ESRCH)?))
}

fn borrow(process: Pid, fd: u64) -> io::Result<OwnedFd> {
    // SAFETY: neither call takes a pointer, and each makes the descriptor that it returns.
    unsafe {
        let handle = Errno::result(libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0))?;
        let handle = OwnedFd::from_raw_fd(handle as i32);
        let copy = Errno::result(libc::syscall(libc::SYS_pidfd_getfd, handle.as_raw_fd(), fd as i32, 0))?;
        Ok(OwnedFd::from_raw_fd(copy as i32))
    }
}

/// Reads less than `limit` where the caller's memory ends.
fn read_memory(call: &seccomp_notif, pointer: u64, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; limit];
    let read =
        File::open(format!("/proc/{}/mem", call.pid))?.read_at(&mut bytes, pointer).map_err(|_| Errno::EFAULT)?;
    bytes.truncate(read);
    Ok(bytes)
}

fn until_nul(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes.split(|byte| *byte == 0).next().unwrap_or_default()))
}

/// Finds the file that `path` means to the caller, from its descriptor `dir`, and gives its real path too.
fn open_as(call: &seccomp_notif, dir: i32, path: &Path, flags: i32) -> io::Result<(File, PathBuf)> {
    let caller = PathBuf::from(format!("/proc/{}", call.pid));
    let start = if dir == libc::AT_FDCWD { caller.join("cwd") } else { caller.join(format!("fd/{dir}")) };
    let (path, flags) = match path.strip_prefix("/proc/self") {
        Ok(own) => (caller.join(own), flags),
        Err(_) if path.is_empty() => (start, 0),
        Err(_) => (start.join(path), flags),
    };
    let file = OpenOptions::new().read(true).custom_flags(libc::O_PATH | flags).open(path)?;
    let real = path_to(&file).read_link()?;
    Ok((file, real))
}

fn path_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
