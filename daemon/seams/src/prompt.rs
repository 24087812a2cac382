//! The system prompt and the runtime context.

use std::sync::Arc;

use async_trait::async_trait;
use dshd_kernel::{Ctx, Effect, Error};
use dshd_protocol::ToolSchema;

use crate::SessionRef;

services!("systemPrompt" => dyn SystemPrompt);

#[async_trait]
pub trait SystemPrompt: Send + Sync + 'static {
    /// Adds to the system prompt. A change breaks the provider's cache, so keep it the same for a whole session.
    fn section(&self, ctx: &Ctx, part: Part) -> Result<Effect, Error>;

    /// Adds to the runtime context, which is sent as a new message whenever it changes.
    fn context(&self, ctx: &Ctx, part: Part) -> Result<Effect, Error>;

    /// Runs the [`Assembly`] waterfall.
    async fn assemble(&self, session: &SessionRef, model: &str) -> Assembly;
}

/// Parts are sorted by `order`, then by name.
#[derive(Clone)]
pub struct Part {
    pub name: String,
    pub order: i32,
    /// Called at every step, so it must be quick. `None` leaves the part out.
    pub text: Arc<Text>,
    /// Who supplies it. Empty: the row that registers it.
    pub plugin: String,
}

pub type Text = dyn Fn(&SessionRef) -> Option<String> + Send + Sync;

impl Part {
    pub fn new(name: &str, order: i32, text: impl Fn(&SessionRef) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { name: name.into(), order, text: Arc::new(text), plugin: String::new() }
    }

    pub fn fixed(name: &str, order: i32, text: impl Into<String>) -> Self {
        let text = text.into();
        Self::new(name, order, move |_| Some(text.clone()))
    }
}

/// All that a request carries besides the conversation.
pub struct Assembly {
    pub session: SessionRef,
    pub sections: Vec<Rendered>,
    pub contexts: Vec<Rendered>,
    pub tools: Vec<Arc<ToolSchema>>,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Rendered {
    pub name: String,
    pub text: String,
    /// The row that supplied it.
    #[serde(default)]
    pub plugin: String,
}

event!(Waterfall "system-prompt/assemble": Assembly, Output = Assembly);
