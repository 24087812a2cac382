//! `spill-policy`: of a large result the model gets the start and the end, and a file with all of it.

use std::sync::Arc;

use dshd_kernel::{Next, Plugin};
use dshd_protocol::Block;
use dshd_seams::{
    fs::{Code, Fs},
    history::estimate_tokens,
    sandbox::Policy,
    tools::{Output, PostExecute},
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    max_inline_tokens: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_inline_tokens: 12500 }
    }
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("spill-policy", &[], |ctx, config: Config| async move {
        // Outermost, so that it bounds what other listeners add, and stores nothing that they take out.
        ctx.listen().prepend(true).around(move |event, next| spill(config.max_inline_tokens, event, next))?;
        Ok(())
    })
}

async fn spill(max_tokens: usize, event: PostExecute, next: Next<PostExecute>) -> Output {
    let call = event.call.clone();
    let mut output = next.run(event).await;
    let texts =
        output.content.iter().filter_map(|block| if let Block::Text { text } = block { Some(&**text) } else { None });
    let text = texts.collect::<Vec<_>>().join("\n");
    // `read` is how a spilled result is read, and a program that calls a tool wants all of the result.
    if estimate_tokens(&text) <= max_tokens as u64 || call.name == "read" || call.id != call.root_id {
        return output;
    }
    let stored = match call.session.ctx().get::<dyn Fs>() {
        Some(fs) => fs.stash(Policy::of(&call.session), text.clone()).await,
        None => Err(Code::Io.error("no plugin provides `fs`")),
    };
    let whereabouts = match stored {
        Ok(path) => format!("Full formatted result stored at: {path}. Use read or grep on it."),
        Err(error) => format!("They could not be stored: {error}."),
    };
    // The notice counts too. A token is four bytes of ASCII, and three of other text.
    let room = max_tokens.saturating_sub(estimate_tokens(&whereabouts) as usize + 16);
    let half = room * if text.is_ascii() { 4 } else { 3 } / 2;
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len().saturating_sub(half)));
    let excerpt =
        format!("{}\n[...]\n{}\n\n(Omitted {} bytes. {whereabouts})", &text[..head], &text[tail..], tail - head);
    output.content.retain(|block| !matches!(block, Block::Text { .. }));
    output.content.insert(0, Block::text(excerpt));
    output
}
