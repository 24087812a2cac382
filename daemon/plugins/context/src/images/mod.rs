//! How images enter a conversation: in a prompt (`prompt-images`), or by `read_image` (`tool-read-image`).

mod collect;
pub mod offload;
pub mod store;

use std::{io, sync::Arc};

use base64::prelude::*;
use dshd_kernel::{Ctx, Fault, Next, NoConfig};
use dshd_protocol::{Attachment, Block, Error, ErrorKind};
use dshd_seams::{
    SessionRef,
    agent::Input,
    attachments::{Attachments, MAX_IMAGE_BYTES},
    blocking,
    files::{absolute, explain, fs},
    llm::Llm,
    sandbox::Policy,
    tools::{Call, Output, Tool, ToolError, Tools},
};
use serde::Deserialize;
use serde_json::json;

/// Above this many in a request, Anthropic takes only smaller images.
const MAX_PER_PROMPT: usize = 20;

#[derive(Clone)]
struct Intake {
    store: Arc<dyn Attachments>,
    llm: Arc<dyn Llm>,
}

#[derive(Deserialize)]
struct Arguments {
    file_path: String,
}

pub async fn prompts(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let intake = Intake { store: ctx.service()?, llm: ctx.service()? };
    ctx.around(move |mut input: Input, next: Next<Input>| {
        let intake = intake.clone();
        async move {
            intake.admit(&mut input).await?;
            next.run(input).await
        }
    })?;
    Ok(())
}

pub async fn tool(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let intake = Intake { store: ctx.service()?, llm: ctx.service()? };
    let parameters =
        json!({"type": "object", "properties": {"file_path": {"type": "string"}}, "required": ["file_path"]});
    let description = "Look at a PNG, JPEG, WebP or GIF file.";
    let tool =
        Tool::new("read_image", description, parameters, move |call, arguments| intake.clone().read(call, arguments));
    ctx.service::<dyn Tools>()?.register(&ctx, tool.read_only())?;
    Ok(())
}

fn is_image(block: &Block) -> bool {
    match block {
        Block::Other(fields) => fields.get("type").is_some_and(|kind| kind == "image"),
        block => matches!(block, Block::Image { .. }),
    }
}

impl Intake {
    /// A model that cannot be resolved fails its turn with a better message than could be given here.
    async fn check_sight(&self, session: &SessionRef) -> Result<(), String> {
        match self.llm.resolve(session, session.latest().unwrap_or_default()).await {
            Ok(model) if !model.takes_images => Err(format!(
                "model \"{}\" is not known to take images; if it does, list it in its route's `models` with `input: [text, image]`",
                model.config.model
            )),
            _ => Ok(()),
        }
    }

    async fn admit(&self, Input { session, message }: &mut Input) -> Result<(), Error> {
        let invalid = |problem: String| ErrorKind::InvalidParams.error(problem);
        match message.content.iter().filter(|block| is_image(block)).count() {
            0 => return Ok(()),
            1..=MAX_PER_PROMPT => self.check_sight(session).await.map_err(invalid)?,
            _ => return Err(invalid(format!("a prompt may hold at most {MAX_PER_PROMPT} images"))),
        }
        for (at, block) in message.content.iter_mut().enumerate().filter(|(_, block)| is_image(block)) {
            let (store, given) = (self.store.clone(), std::mem::replace(block, Block::text("")));
            let attachment = blocking(move || store.save(bytes(&*store, given)?)).await.map_err(|error| {
                let is_input = matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound);
                let kind = if is_input { ErrorKind::InvalidParams } else { ErrorKind::Storage };
                kind.error(format!("contentBlocks[{at}]: {error}"))
            })?;
            *block = Block::Image { attachment };
        }
        Ok(())
    }

    async fn read(self, call: Arc<Call>, Arguments { file_path }: Arguments) -> Result<Output, ToolError> {
        let session = &call.session;
        self.check_sight(session).await.map_err(ToolError::new)?;
        let (path, policy) = (absolute(session, &file_path)?, Policy::of(session));
        let bytes = fs(session)?.bytes(policy.clone(), path.clone(), MAX_IMAGE_BYTES).await;
        let bytes = bytes.map_err(|error| explain(session, &policy, error, false))?;
        let path = path.display();
        let saved = blocking(move || self.store.save(bytes)).await;
        let attachment = saved.map_err(|error| ToolError::new(format!("{path}: {error}")))?;
        let Attachment { media_type, width, height, bytes, .. } = &attachment;
        let about = format!("{media_type} image, {width}x{height} px, {bytes} bytes");
        let mut output =
            Output::text(format!("<path>{path}</path>\n<type>image</type>\n<content>\n{about}\n</content>"));
        output.content.push(Block::Image { attachment });
        Ok(output)
    }
}

/// A client sends an image itself, or names one that is stored.
fn bytes(store: &dyn Attachments, block: Block) -> io::Result<Vec<u8>> {
    let data = match &block {
        Block::Image { attachment } => return store.load(attachment),
        Block::Other(fields) => fields.get("data").and_then(|data| data.as_str()),
        _ => None,
    };
    let data = data.ok_or_else(|| store::invalid("an image block needs `data`, in base64"))?;
    let unwrapped: Vec<_> = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    BASE64_STANDARD
        .decode(unwrapped)
        .map_err(|error| store::invalid(format!("`data` is not canonical base64: {error}")))
}
