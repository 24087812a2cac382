//! A task's own folder.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::output::MARKER;

/// The real path of a folder that exists.
pub fn folder(path: &Path) -> Result<PathBuf> {
    let real = path.canonicalize().with_context(|| format!("cannot use {}", path.display()))?;
    ensure!(real.is_dir(), "{} is no folder", path.display());
    Ok(real)
}

pub fn template(path: &Path) -> Result<PathBuf> {
    let real = folder(path)?;
    ensure!(
        !real.join(".git").is_file(),
        "{} is a linked worktree or a submodule, whose copies would share one index; use a clone",
        path.display()
    );
    Ok(real)
}

/// Makes a workspace anew. What is there is from a try that never got a session. `output` is never copied.
pub fn prepare(workspace: &Path, template: Option<&Path>, output: &Path) -> Result<()> {
    let cleared = if workspace.exists() { fs::remove_dir_all(workspace) } else { Ok(()) };
    let made = cleared.and_then(|()| fs::create_dir_all(workspace));
    made.with_context(|| format!("cannot make {}", workspace.display()))?;
    template.map_or(Ok(()), |template| copy_into(template, workspace, output))
}

fn copy_into(from: &Path, to: &Path, output: &Path) -> Result<()> {
    let failed = |path: &Path| format!("cannot copy {}", path.display());
    for entry in fs::read_dir(from).with_context(|| failed(from))? {
        let entry = entry.with_context(|| failed(from))?;
        let (source, copy) = (entry.path(), to.join(entry.file_name()));
        let facts = entry.metadata().with_context(|| failed(&source))?;
        if !facts.is_dir() {
            copy_file(&source, &copy, &facts).with_context(|| failed(&source))?;
        } else if source != output && !source.join(MARKER).exists() {
            fs::create_dir(&copy).with_context(|| failed(&source))?;
            copy_into(&source, &copy, output)?;
            fs::set_permissions(&copy, facts.permissions()).with_context(|| failed(&source))?;
        }
    }
    Ok(())
}

/// Leaves out sockets, pipes and devices.
fn copy_file(source: &Path, copy: &Path, facts: &fs::Metadata) -> io::Result<()> {
    if facts.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(source)?, copy)?;
    } else if facts.is_file() {
        fs::copy(source, copy)?;
        // Build tools go by it.
        File::open(copy)?.set_modified(facts.modified()?)?;
    }
    Ok(())
}
