//! Where a plugin comes from: a file, a folder or a git repository.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use dshd_protocol::{Env, paths};

const ENTRIES: [&str; 4] = ["index.ts", "index.mts", "index.js", "index.mjs"];

pub fn is_git_url(source: &str) -> bool {
    source.contains("://") || source.starts_with("git@")
}

/// The name that a path or URL suggests.
pub fn name_of(source: &str) -> Result<String> {
    let path = if is_git_url(source) { source.split('#').next().unwrap_or(source).into() } else { real(source)? };
    let is_file = path.is_file() || path.extension().is_some_and(|extension| extension == "git");
    let name = if is_file { path.file_stem() } else { path.file_name() };
    let name = name.filter(|name| *name != "index").or_else(|| path.parent()?.file_name());
    Ok(name.unwrap_or_default().to_string_lossy().into())
}

pub fn real(path: &str) -> Result<PathBuf> {
    fs::canonicalize(path).with_context(|| format!("{path} is neither a file, a folder nor a git URL"))
}

/// What a row names: the script itself, a folder's entry script, or the folder of a bundle.
pub fn entry(path: &Path) -> Result<PathBuf> {
    if path.is_file() {
        return Ok(path.into());
    }
    let file = path.join("package.json");
    let manifest = fs::read(&file).ok().map(|bytes| serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0));
    let manifest: serde_json::Value =
        manifest.transpose().with_context(|| file.display().to_string())?.unwrap_or_default();
    if manifest.pointer("/dsh/bundle/patch").is_some() {
        return Ok(path.into());
    }
    let mut scripts = manifest["main"].as_str().into_iter().chain(ENTRIES).map(|name| path.join(name));
    let script = scripts.find(|script| script.is_file()).map(|script| script.components().collect());
    script.with_context(|| format!("{} has no {}, and no `main` in a package.json", path.display(), ENTRIES.join(", ")))
}

/// Where the plugin `id` is cloned to.
pub fn checkout(id: &str) -> PathBuf {
    paths::home(&Env::current()).join("plugins").join(id)
}

/// Clones `URL` or `URL#BRANCH-OR-TAG`. Git may ask for credentials on the terminal.
pub fn clone(source: &str, into: &Path) -> Result<()> {
    ensure!(!into.exists(), "{} exists already; add that folder, or choose another --id", into.display());
    let (url, branch) = source.split_once('#').map_or((source, None), |(url, branch)| (url, Some(branch)));
    let mut git = Command::new("git");
    git.args(["-c", "advice.detachedHead=false", "clone", "--quiet", "--depth=1"]);
    git.args(branch.map(|branch| format!("--branch={branch}"))).args(["--", url]).arg(into);
    if !git.status().context("cannot run git; install it, or add a folder")?.success() {
        bail!("git could not clone the plugin");
    }
    Ok(())
}

/// Whether a checkout holds nothing that its origin does not: no changed or added file, no stash and no commit.
pub fn is_pristine(checkout: &Path) -> bool {
    let git = |args: &[&str]| {
        let output = Command::new("git").arg("-C").arg(checkout).args(args).stderr(Stdio::null()).output();
        output.ok().filter(|output| output.status.success()).map(|output| output.stdout)
    };
    // The clone is one commit deep, and this file names that commit.
    fs::read(checkout.join(".git/shallow")).is_ok_and(|cloned| git(&["rev-list", "--all"]) == Some(cloned))
        && git(&["status", "--porcelain", "--ignored"]).is_some_and(|changes| changes.is_empty())
}
