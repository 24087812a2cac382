//! The `fs` of a remote session. Each operation is one call.

use std::{path::PathBuf, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use dshd_seams::{async_trait, fs::*, sandbox::Policy};
use serde::de::DeserializeOwned;

use crate::{
    machine::{Machine, Trouble},
    wire::{Call, FileCall},
};

pub struct Files(pub Arc<Machine>);

impl Files {
    async fn call<T: DeserializeOwned>(&self, policy: Arc<Policy>, call: FileCall) -> Result<T> {
        self.0.call(Call::Files(policy.terms(), call)).await.unwrap_or_else(|trouble| match trouble {
            Trouble::Refused(why) => Err(Code::Io.error(why)),
            Trouble::Unknown(why) => Err(Code::OutcomeUnknown.error(why)),
        })
    }
}

#[async_trait]
impl Fs for Files {
    fn is_remote(&self) -> bool {
        true
    }

    async fn read(&self, policy: Arc<Policy>, request: Read) -> Result<Window> {
        self.call(policy, FileCall::Read(request)).await
    }

    async fn change(&self, policy: Arc<Policy>, request: Change) -> Result<Changed> {
        self.call(policy, FileCall::Change(request)).await
    }

    async fn glob(&self, policy: Arc<Policy>, request: Search) -> Result<Found<String>> {
        self.call(policy, FileCall::Glob(request)).await
    }

    async fn grep(&self, policy: Arc<Policy>, request: Search) -> Result<Found<FileMatches>> {
        self.call(policy, FileCall::Grep(request)).await
    }

    async fn stat(&self, policy: Arc<Policy>, paths: Vec<PathBuf>) -> Result<Vec<Option<Entry>>> {
        self.call(policy, FileCall::Stat(paths)).await
    }

    async fn list(&self, policy: Arc<Policy>, paths: Vec<PathBuf>) -> Result<Vec<Vec<String>>> {
        self.call(policy, FileCall::List(paths)).await
    }

    async fn load(&self, policy: Arc<Policy>, paths: Vec<PathBuf>, max_bytes: usize) -> Result<Vec<Result<String>>> {
        self.call(policy, FileCall::Load(paths, max_bytes)).await
    }

    async fn bytes(&self, policy: Arc<Policy>, path: PathBuf, max_bytes: usize) -> Result<Vec<u8>> {
        let text: String = self.call(policy, FileCall::Bytes(path, max_bytes)).await?;
        BASE64_STANDARD.decode(text).map_err(|error| Code::Io.error(error))
    }

    async fn stash(&self, policy: Arc<Policy>, text: String) -> Result<String> {
        self.call(policy, FileCall::Stash(text)).await
    }
}
