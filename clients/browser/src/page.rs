//! The page's files. All but `index.html` are gzipped, and named by their content.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use hyper::body::Bytes;

pub const INDEX: &str = "index.html";

type Files = &'static [(&'static str, &'static [u8])];

/// Or why there are none.
static EMBEDDED: Result<Files, &str> = include!(concat!(env!("OUT_DIR"), "/page.rs"));

pub enum Page {
    Embedded(Files),
    Directory(PathBuf),
}

impl Page {
    pub fn find(directory: Option<PathBuf>) -> Result<Self> {
        let Some(directory) = directory else {
            return EMBEDDED.map(Self::Embedded).map_err(|why| {
                anyhow!(
                    "this dsh was built without its page, because {why}\nThe page needs Node.js 26 or later, npm \
                     and its registry. With those, install dsh again; in a checkout, first `cargo clean -p dshd-browser`."
                )
            });
        };
        let advice = "`npm ci && npm run build` in clients/web makes one, in dist";
        ensure!(directory.join(INDEX).is_file(), "{} holds no page; {advice}", directory.display());
        Ok(Self::Directory(directory))
    }

    pub fn file(&self, name: &str) -> Option<Bytes> {
        match self {
            Self::Embedded(files) => files.iter().find(|(it, _)| *it == name).map(|(_, bytes)| Bytes::from(*bytes)),
            Self::Directory(_) if name.contains('/') => None,
            Self::Directory(directory) => std::fs::read(directory.join(name)).ok().map(Bytes::from),
        }
    }
}

pub fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}
