//! Finds keys in the environment and in files. Only the names asked for are read, and nothing is exported, so a file in
//! a workspace can neither move an endpoint nor reach a command.

mod save;

use std::{
    collections::HashMap,
    fs::File,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use dshd_kernel::{Ctx, Fault, NoConfig};
use dshd_protocol::{Env, Error, ErrorKind, events::Failure};
use dshd_seams::{
    blocking,
    credentials::{Credential, Credentials, ExposeSecret, SecretString},
    runtime::Runtime,
};
use serde::Deserialize;

const STORE: &str = ".credentials.yaml";
const MAX_BYTES: u64 = 16 << 20;

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    ctx.provide::<dyn Credentials>(Arc::new(Local { home: ctx.service::<Runtime>()?.home.clone() }))?;
    Ok(())
}

struct Local {
    home: PathBuf,
}

type Keys = HashMap<String, Option<String>>;
/// Errors name a line but never quote it, since it may hold a key.
type Parse = fn(&Path, &str, &[String]) -> Result<Keys, String>;

#[async_trait]
impl Credentials for Local {
    async fn find(&self, env: &Env, workspace: &Path, names: &[&str]) -> Result<Option<Credential>, Failure> {
        let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
        if let Some(found) = first(&names, "the environment", |name| env.get(name)) {
            return Ok(Some(found));
        }
        let files: [(PathBuf, Parse); 3] = [
            (self.home.join(STORE), parse_store),
            (workspace.join(".env"), parse_dotenv),
            (self.home.join(".env"), parse_dotenv),
        ];
        blocking(move || {
            // A folder called .env is usually a Python environment, and a pipe would block.
            for (path, parse) in files.iter().filter(|(path, _)| path.is_file()) {
                let source = path.display().to_string();
                let keys = read(path).and_then(|text| parse(path, &text, &names));
                let keys =
                    keys.map_err(|problem| Failure::new("INVALID_CREDENTIAL", format!("{source}: {problem}")))?;
                if let Some(found) = first(&names, &source, |name| keys.get(name)?.as_deref()) {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        })
        .await
    }

    async fn save(&self, name: &str, secret: SecretString) -> Result<PathBuf, Error> {
        let (home, name) = (self.home.clone(), name.to_owned());
        let saved = blocking(move || save::store(&home, &name, secret.expose_secret())).await;
        saved.map_err(|problem| ErrorKind::Storage.error(problem))
    }
}

fn first<'a>(names: &[String], source: &str, get: impl Fn(&str) -> Option<&'a str>) -> Option<Credential> {
    names.iter().find_map(|name| {
        let secret = get(name).map(str::trim).filter(|secret| !secret.is_empty())?;
        Some(Credential { name: name.clone(), secret: secret.into(), source: source.into() })
    })
}

fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let size = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if size.map_err(|error| format!("cannot be read: {error}"))? as u64 > MAX_BYTES {
        return Err("a file of keys may be at most 16 MiB".into());
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err("this is not Unicode text; save it as UTF-8".into());
    }
    Ok(text.into())
}

fn parse_store(path: &Path, text: &str, _: &[String]) -> Result<Keys, String> {
    #[derive(Deserialize)]
    struct Store {
        refs: Option<Keys>,
    }
    if path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0) {
        return Err("other users can open this file; run `chmod 600` on it".into());
    }
    let store = serde_saphyr::from_str::<Option<Store>>(text).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        format!("line {line} is not valid; the file should look like `{{version: 1, refs: {{NAME: key}}}}`")
    })?;
    Ok(store.and_then(|store| store.refs).unwrap_or_default())
}

/// A project's `.env` may be in any dialect, so only the lines that set a wanted name have to parse.
fn parse_dotenv(_: &Path, text: &str, names: &[String]) -> Result<Keys, String> {
    let mut keys = Keys::new();
    for (line, number) in text.lines().zip(1..) {
        let name = line.split_once('=').and_then(|(left, _)| left.split_whitespace().last());
        let Some(name) = name.filter(|name| names.iter().any(|wanted| wanted == name)) else { continue };
        if line.trim_start().starts_with('#') {
            continue;
        }
        // The parser would fill in `$NAME` from the daemon's own environment.
        let literal = line.replace('$', "\0");
        let value = match dotenvy::from_read_iter(literal.as_bytes()).next() {
            Some(Ok((_, value))) if !value.contains('\0') => value,
            _ => return Err(format!("line {number} is not valid; write `{name}=` and the key itself, on one line")),
        };
        keys.insert(name.into(), Some(value));
    }
    Ok(keys)
}
