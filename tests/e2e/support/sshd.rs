//! A real sshd of the test's own, on loopback, which lets the user who runs the tests in.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{DSHD, Process, Run, World};

/// The host `far` in the ssh config at `config`.
pub struct Sshd {
    pub config: PathBuf,
    _process: Process,
}

impl World {
    /// Logins get this world's environment, with the binaries on the PATH.
    pub fn sshd(&self) -> Sshd {
        let mut env = self.env.clone();
        env.insert("PATH".into(), format!("{}:{}", Path::new(DSHD).parent().unwrap().display(), env["PATH"]));
        let [host, user, known, config] =
            ["host-key", "user-key", "known-hosts", "ssh-config"].map(|it| self.root.join(it));
        for key in [&host, &user] {
            Run::of(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(key)).ok();
        }
        // Only root's sshd needs it, and only root can make it.
        let _ = fs::create_dir_all("/run/sshd");
        let env: Vec<_> = env.into_iter().map(|(name, value)| format!("\"{name}={value}\"")).collect();
        let options = [
            format!("AuthorizedKeysFile={}.pub", user.display()),
            format!("SetEnv={}", env.join(" ")),
            "ListenAddress=127.0.0.1".into(),
            "StrictModes=no".into(),
            "PasswordAuthentication=no".into(),
            "KbdInteractiveAuthentication=no".into(),
            "PermitUserRC=no".into(),
            "PidFile=none".into(),
        ];
        // Another test may take the port between our look and sshd's bind.
        let mut said = String::new();
        for _ in 0..10 {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
            let mut command = Command::new("/usr/sbin/sshd");
            command.args(["-D", "-e", "-f", "/dev/null", "-p", &port, "-h"]).arg(&host);
            command.args(options.iter().flat_map(|option| ["-o", option])).stdin(Stdio::null()).stderr(Stdio::piped());
            let mut process = Process(command.spawn().expect("install openssh-server"));
            let mut log = BufReader::new(process.0.stderr.take().unwrap());
            while !said.contains("Server listening") && log.read_line(&mut said).unwrap() > 0 {}
            if said.contains("Server listening") {
                std::thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
                self.put(&known, format!("[127.0.0.1]:{port} {}", self.read(host.with_extension("pub"))));
                let (user, known) = (user.display(), known.display());
                let settings =
                    format!("IdentityFile {user}\nIdentitiesOnly yes\nUserKnownHostsFile {known}\nBatchMode yes");
                self.put(&config, format!("Host *\nHostName 127.0.0.1\nPort {port}\n{settings}\n"));
                return Sshd { config, _process: process };
            }
        }
        panic!("sshd did not start:\n{said}");
    }
}

/// The ids of the processes below `root` that have this name.
pub fn descendants(root: u32, name: &str) -> Vec<u32> {
    let (mut family, mut at) = (vec![root], 0);
    while let Some(pid) = family.get(at) {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let lists: String = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
        family.extend(lists.split_whitespace().map(|pid| pid.parse::<u32>().unwrap()));
        at += 1;
    }
    family.retain(|pid| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim() == name));
    family
}
