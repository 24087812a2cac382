//! Hands the URL, which holds the token, to its owner and to nothing that a confined command can read.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    process::Stdio,
};

use dshd_protocol::{Env, paths};

/// Its files last as long as it does.
pub struct Link {
    url: String,
    path: PathBuf,
}

/// In the daemon's own folder, which the sandbox hides.
pub fn path(env: &Env, port: u16) -> PathBuf {
    paths::state(&paths::home(env)).join(format!("web/{port}.url"))
}

impl Link {
    pub fn save(env: &Env, port: u16, url: String) -> io::Result<Self> {
        let link = Self { url, path: path(env, port) };
        DirBuilder::new().recursive(true).mode(0o700).create(link.path.parent().unwrap_or(&link.path))?;
        write(&link.path, &format!("{}\n", link.url))?;
        let redirect = format!(r#"<meta http-equiv="refresh" content="0;url={}">"#, link.url);
        write(&link.redirect(), &format!("<!doctype html><title>dshd</title>{redirect}\n"))?;
        Ok(link)
    }

    /// A file or the journal would keep the token where others can read it.
    pub fn print(&self) -> io::Result<()> {
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?;
        let is_journal = std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", output.dev(), output.ino()));
        match self.url.split_once('?').filter(|_| output.is_file() || is_journal) {
            Some((bare, _)) => writeln!(io::stdout(), "dsh web: {bare} (its token is in {})", self.path.display()),
            None => writeln!(io::stdout(), "dsh web: {}", self.url),
        }
    }

    /// The browser is given a file that leads to the URL, since any process can read its arguments.
    pub fn open(&self, env: &Env) {
        let desktop = env.get("DISPLAY").or(env.get("WAYLAND_DISPLAY")).map(|_| "xdg-open");
        let Some(program) = env.get("BROWSER").or(desktop) else { return };
        let mut command = tokio::process::Command::new(program);
        command.arg(self.redirect()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // In a group of its own, a browser outlives the Ctrl-C that ends this server.
        if let Err(error) = command.process_group(0).spawn() {
            eprintln!("dsh: cannot run {program}: {error}; open the URL yourself");
        }
    }

    fn redirect(&self) -> PathBuf {
        self.path.with_extension("html")
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = (fs::remove_file(&self.path), fs::remove_file(self.redirect()));
    }
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(text.as_bytes())
}
