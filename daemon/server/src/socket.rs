//! The shared daemon's socket. A lock file beside it decides which of several starting daemons gets it.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use listenfd::ListenFd;
use nix::unistd::geteuid;
use tokio::net::{UnixListener, UnixStream};

/// How long a daemon that is stopping may keep the lock.
const HANDOVER: Duration = Duration::from_secs(30);

pub struct Socket {
    listener: UnixListener,
    /// The file to remove at the end. One that systemd made stays, so that the next client starts the daemon again.
    own: Option<PathBuf>,
}

/// A socket that systemd listens on for us.
pub struct Inherited {
    listener: std::os::unix::net::UnixListener,
    pub path: PathBuf,
}

impl Inherited {
    /// Call it before any thread starts, since it removes `LISTEN_FDS` from the environment.
    pub fn take() -> Result<Option<Self>> {
        let listener = ListenFd::from_env().take_unix_listener(0).context("ListenStream must be a path")?;
        let Some(listener) = listener else { return Ok(None) };
        let path = listener.local_addr()?.as_pathname().context("ListenStream must be a path")?.into();
        listener.set_nonblocking(true)?;
        Ok(Some(Self { listener, path }))
    }
}

impl Socket {
    pub fn adopt(inherited: Inherited) -> Result<Self> {
        Ok(Self { listener: UnixListener::from_std(inherited.listener)?, own: None })
    }
    /// Returns the socket, and the lock, which is to be kept until the process ends.
    pub async fn bind(path: &Path) -> Result<(Self, File)> {
        let directory = path.parent().context("the socket path has no directory")?;
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let owner = fs::metadata(directory)?.uid();
        ensure!(owner == geteuid().as_raw() || owner == 0, "{} belongs to another user", directory.display());

        let lock = File::options().append(true).create(true).mode(0o600).open(path.with_added_extension("lock"))?;
        let deadline = Instant::now() + HANDOVER;
        while lock.try_lock().is_err() {
            ensure!(UnixStream::connect(path).await.is_err(), "a daemon is already running there");
            ensure!(Instant::now() < deadline, "another daemon holds the lock but does not answer; end that process");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        match fs::symlink_metadata(path) {
            Ok(stale) if stale.file_type().is_socket() => fs::remove_file(path)?,
            Ok(_) => bail!("that is not a socket; move the file, or choose another path"),
            Err(_) => {}
        }
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok((Self { listener, own: Some(path.into()) }, lock))
    }

    /// The next connection from this same user.
    pub async fn accept(&self) -> UnixStream {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == geteuid().as_raw()) => {
                    return stream;
                }
                Ok(_) => tracing::warn!("refused a connection from another user"),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.own.as_ref().map(fs::remove_file);
    }
}
