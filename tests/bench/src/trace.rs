//! Finds which functions of a program run, in all its threads and in the processes that it starts, confined or not.
//! Each function gets a breakpoint that is taken out when it is hit.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, Command},
};

use nix::{
    sys::{
        ptrace::{self, Options},
        signal::Signal,
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

const BREAKPOINT: u8 = 0xCC;

/// Runs `command` while `drive` talks to it. Gives those of the link-time addresses `functions` that were reached.
pub fn reached(mut command: Command, functions: &[u64], drive: impl FnOnce(Child) + Send) -> HashSet<u64> {
    let program = fs::canonicalize(command.get_program()).unwrap();
    // SAFETY: the closure makes one system call.
    let child = unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) }.spawn().unwrap();
    let first = Pid::from_raw(child.id() as i32);
    waitpid(first, None).unwrap();
    let follow = Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    ptrace::setoptions(first, follow | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_EXITKILL).unwrap();
    let (originals, mut reached) = (plant(first, functions), HashSet::new());
    ptrace::cont(first, None).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| drive(child));
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL)) {
            let mut passed = None;
            match status {
                WaitStatus::Stopped(pid, Signal::SIGTRAP) => reached.extend(take_out(pid, &originals)),
                WaitStatus::Stopped(_, signal) => passed = Some(signal).filter(|signal| *signal != Signal::SIGSTOP),
                WaitStatus::PtraceEvent(pid, _, libc::PTRACE_EVENT_EXEC)
                    if fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|started| started == program) =>
                {
                    plant(pid, functions);
                }
                _ => {}
            }
            // It may have ended.
            let _ = ptrace::cont(status.pid().unwrap(), passed);
        }
    });
    reached
}

/// Gives the bytes that the breakpoints replace.
fn plant(pid: Pid, functions: &[u64]) -> HashMap<u64, [u8; 1]> {
    let (memory, base) = memory(pid).unwrap();
    let replace = |&function: &u64| {
        let mut original = [0];
        memory.read_exact_at(&mut original, base + function).unwrap();
        memory.write_all_at(&[BREAKPOINT], base + function).unwrap();
        (function, original)
    };
    functions.iter().map(replace).collect()
}

fn take_out(pid: Pid, originals: &HashMap<u64, [u8; 1]>) -> Option<u64> {
    let ((memory, base), mut registers) = (memory(pid)?, ptrace::getregs(pid).ok()?);
    registers.rip -= 1;
    memory.write_all_at(&originals[&(registers.rip - base)], registers.rip).ok()?;
    ptrace::setregs(pid, registers).ok().map(|()| registers.rip - base)
}

/// A process's memory, and where its program begins there.
fn memory(pid: Pid) -> Option<(File, u64)> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
    let base = u64::from_str_radix(maps.split_once('-')?.0, 16).ok()?;
    Some((File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).ok()?, base))
}
