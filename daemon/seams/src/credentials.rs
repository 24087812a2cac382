//! Keys for outside services.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use dshd_protocol::{Env, Error, ErrorKind, events::Failure};
pub use secrecy::{ExposeSecret, SecretString};

services!("credentials" => dyn Credentials);

#[async_trait]
pub trait Credentials: Send + Sync + 'static {
    /// Looks for any of `names`. The most trusted source that has one decides, and within it the earliest name.
    async fn find(&self, env: &Env, workspace: &Path, names: &[&str]) -> Result<Option<Credential>, Failure>;

    /// Keeps a key for later, and says in which file.
    async fn save(&self, _name: &str, _secret: SecretString) -> Result<PathBuf, Error> {
        Err(ErrorKind::Unavailable.error("the plugin that provides `credentials` does not store keys"))
    }
}

#[derive(Debug, Clone)]
pub struct Credential {
    pub name: String,
    pub secret: SecretString,
    /// Where it was found, in words for the user.
    pub source: String,
}
