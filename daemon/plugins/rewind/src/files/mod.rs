//! Between a directory and the trees that stand for it. All of it blocks.

mod ignored;
pub mod patch;
pub mod restore;
pub mod scan;
mod stamps;
pub mod tree;

use std::{
    ffi::OsStr,
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::fs::{self, Mode, OFlags};
pub use tree::{Change, Kind, Node};

/// Each level holds a descriptor and a stack frame.
pub const MAX_DEPTH: usize = 200;
const REPOSITORIES: [&str; 4] = [".git", ".hg", ".svn", ".jj"];
const SECRET_NAMES: [&str; 16] = [
    ".aws",
    ".credentials.yaml",
    ".envrc",
    ".git-credentials",
    ".gnupg",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".ssh",
    "credentials.json",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "secrets.json",
];
const SECRET_ENDINGS: [&str; 9] = [".env", ".jks", ".key", ".keystore", ".p12", ".pem", ".pfx", ".tfstate", ".tfvars"];
const SAMPLE_ENDINGS: [&str; 3] = [".example", ".sample", ".template"];

pub fn is_repository(name: &OsStr) -> bool {
    REPOSITORIES.iter().any(|store| name.eq_ignore_ascii_case(store))
}

/// Whether the name says that it holds keys. Such a file is restored, but never shown or exported.
pub fn is_secret(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    SECRET_NAMES.contains(&&*name)
        || ends_in(&SECRET_ENDINGS)
        || (name.starts_with(".env.") && !ends_in(&SAMPLE_ENDINGS))
}

pub fn name(path: &Path) -> String {
    path.to_string_lossy().into()
}

/// Opens one name without following a link or waiting.
pub fn open_at(directory: impl AsFd, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    let always = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags | always, Mode::from_raw_mode(0o600))?)
}

/// The directory of a relative path, reached through no link, and the name in it.
pub fn locate(root: impl AsFd, path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (mut names, mut directory) = (path.iter(), open_at(root, ".".as_ref(), OFlags::DIRECTORY)?);
    let last = names.next_back().ok_or(io::ErrorKind::InvalidInput)?;
    for name in names {
        directory = open_at(&directory, name, OFlags::DIRECTORY)?;
    }
    Ok((directory, last))
}
