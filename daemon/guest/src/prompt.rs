//! What a guest adds to the prompt and to the slash commands.

use std::sync::Arc;

use dshd_kernel::Fault;
use dshd_seams::{
    commands::{Command, Commands},
    prompt::{Assembly, Part, Rendered, SystemPrompt},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Answer, Error, Result,
    bridge::{Frame, PATIENCE, Request, within},
    returned,
    session::agent,
};

/// Holds a part's place in the order until the guest has given its text, which the registry cannot wait for.
const PLACEHOLDER: &str = "\0";

#[derive(Deserialize)]
struct Params {
    name: String,
    #[serde(default)]
    order: i32,
    text: Option<String>,
    handler: Option<String>,
}

pub fn section(request: Request) -> Result<Answer> {
    part(request, false)
}

pub fn context(request: Request) -> Result<Answer> {
    part(request, true)
}

fn part(request: Request, is_context: bool) -> Result<Answer> {
    let (Params { name, order, text, handler }, bridge) = (request.parse()?, request.bridge);
    // A name of its own keeps a confined guest from replacing the user's sections.
    let name = if bridge.is_confined() { format!("{}/{name}", bridge.name()) } else { name };
    let (prompt, ctx) = (bridge.service::<dyn SystemPrompt>()?, &bridge.ctx);
    let add = |text: &str| {
        let part = Part::fixed(&name, order, text);
        if is_context { prompt.context(ctx, part) } else { prompt.section(ctx, part) }
    };
    let Some(handler) = handler else {
        return bridge.keep([add(&text.ok_or_else(|| Error::new("`text` must be a string or a function"))?)?]);
    };
    let own = Arc::new((bridge.clone(), name.clone(), handler));
    let filler = ctx.listen().prepend(true).around(move |mut assembly: Assembly, rest| {
        let own = own.clone();
        async move {
            let ((bridge, name, handler), args) = (&*own, vec![json!({"agent": agent(&assembly.session)})]);
            let parts = if is_context { &mut assembly.contexts } else { &mut assembly.sections };
            if let Some(at) = parts.iter().position(|part| part.name == *name && part.text == PLACEHOLDER) {
                let text = within(PATIENCE, bridge.call(handler, args)).await.and_then(|text| returned(&text));
                let text: Option<String> =
                    text.map_err(|error| bridge.blame(&format!("`{name}`"), error)).ok().flatten();
                let filled = text.filter(|text| !text.is_empty()).map(|text| Rendered {
                    name: name.clone(),
                    text,
                    plugin: bridge.name().into(),
                });
                parts.splice(at..=at, filled);
            }
            rest.run(assembly).await
        }
    })?;
    let part = add(PLACEHOLDER).inspect_err(|_| filler.release())?;
    bridge.keep([filler, part])
}

pub fn command(request: Request) -> Result<Answer> {
    #[derive(Deserialize)]
    struct Params {
        name: String,
        description: String,
        hint: Option<String>,
        handler: String,
    }
    let (Params { name, description, hint, handler }, bridge) = (request.parse()?, request.bridge);
    let own = bridge.clone();
    let mut command = Command::new(&name, &description, move |invocation| {
        let (bridge, handler) = (own.clone(), handler.clone());
        async move {
            let args = vec![json!({"agent": agent(&invocation.session), "args": invocation.args})];
            let text = bridge.call_in(Frame::until(&invocation.cancel), &handler, args).await?;
            Ok::<_, Fault>(returned::<Option<String>>(&text)?.unwrap_or_default())
        }
    });
    command.info.hint = hint;
    bridge.keep([bridge.service::<dyn Commands>()?.register(&bridge.ctx, command)?])
}
