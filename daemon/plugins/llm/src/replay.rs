//! The `replay` provider: gives the answers of a recorded session, in order, with no key and no network.
//!
//! Its model is the recording: the id of a stored session, or the path of a log.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
    sync::Arc,
};

use async_trait::async_trait;
use dshd_kernel::{Ctx, Fault};
use dshd_protocol::{
    Block, EventData,
    events::{AssistantMessage, Failure, ModelChoice, ModelConfig, SessionImported},
};
use dshd_seams::{
    SessionRef, blocking,
    draft::Draft,
    llm::{Adapter, Llm, Model, Purpose, Reply, Request},
    relocate,
    store::Store,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{json, value::RawValue};

const PROVIDER: &str = "replay";
const MAX_LOG_BYTES: u64 = 1 << 30;
/// Nothing is sent anywhere, so nothing should ever be compacted.
const CONTEXT_WINDOW: u64 = 1 << 40;

#[derive(Deserialize, JsonSchema)]
pub struct Config {
    /// The id of the stored session to replay when no model is named.
    session: Option<String>,
    /// Or the path of a `.jsonl` or `.jsonl.zst` log. A relative one starts in the workspace.
    path: Option<String>,
}

pub async fn apply(ctx: Ctx, config: Config) -> Result<(), Fault> {
    ctx.service::<dyn Llm>()?.register(&ctx, PROVIDER, Arc::new(Replay { default: config.path.or(config.session) }))?;
    Ok(())
}

struct Replay {
    default: Option<String>,
}

#[derive(Default)]
struct Recording {
    name: String,
    workspace: String,
    answers: Vec<Vec<Block>>,
}

#[derive(Default)]
struct Loaded(Mutex<Arc<Recording>>);

#[async_trait]
impl Adapter for Replay {
    fn resolve(&self, choice: &ModelChoice) -> Result<Model, Failure> {
        let unnamed =
            || Failure::new("UNKNOWN_MODEL", "name what to replay: pass a session's id or a log's path as --model");
        let model = choice.model.clone().or(self.default.clone()).ok_or_else(unnamed)?;
        let config = ModelConfig { provider: PROVIDER.into(), model, max_tokens: None, reasoning_effort: None };
        Ok(Model { config, context_window: CONTEXT_WINDOW, takes_images: false })
    }

    async fn stream(&self, request: &Request, draft: &Draft) -> Result<Reply, Failure> {
        if let Purpose::Side(purpose) = request.purpose {
            return Err(Failure::new("INVALID_REQUEST", format!("a recording cannot answer a request for: {purpose}")));
        }
        let name = &request.prepared.header.config.model;
        let recording = load(&request.session, name).await?;
        // Each answer notes how far it got, so that a resumed or forked session goes on from there.
        let last = request.history.latest_from("model").map(|node| &node.message.source.fields);
        let state = last.filter(|source| source.get("model").is_some_and(|model| model == name));
        let played = state.and_then(|source| source.get("replayState")?["played"].as_u64()).unwrap_or(0) as usize;
        let mut answer = recording.answers.get(played).cloned().ok_or_else(|| {
            Failure::new("REPLAY_ENDED", format!("the recording {name} has no more answers; choose a model to go on"))
        })?;
        move_calls(&mut answer, &recording.workspace, &request.session.header().cwd);
        draft.edit(|blocks| *blocks = answer);
        Ok(Reply {
            replay_state: Some(json!({ "played": played + 1 })),
            usage: Some(Default::default()),
            truncated: false,
        })
    }

    fn is_free(&self) -> bool {
        true
    }
}

async fn load(session: &SessionRef, name: &str) -> Result<Arc<Recording>, Failure> {
    let loaded = session.local::<Loaded>();
    let known = loaded.0.lock().clone();
    if known.name == name {
        return Ok(known);
    }
    let mut recording = Recording { name: name.into(), ..Recording::default() };
    let (store, path) = (session.ctx().get::<dyn Store>(), session.origin().join(name));
    let read = blocking(move || {
        let is_path = [".jsonl", ".zst", ".zstd"].iter().any(|suffix| recording.name.ends_with(suffix));
        match store.filter(|_| !is_path) {
            Some(store) => recording.read_stored(&*store),
            None => recording.read_file(&path),
        }
        .map(|()| Arc::new(recording))
    });
    let recording =
        read.await.map_err(|error| Failure::new("INVALID_CONFIG", format!("cannot replay {name}: {error}")))?;
    *loaded.0.lock() = recording.clone();
    Ok(recording)
}

impl Recording {
    fn read_stored(&mut self, store: &dyn Store) -> Result<(), Fault> {
        let (header, mut reader) = store.read(&self.name, 0)?;
        self.workspace = header.cwd;
        while let Some(lines) = reader.next()? {
            lines.iter().try_for_each(|(_, line)| self.add(line))?;
        }
        Ok(())
    }

    fn read_file(&mut self, path: &Path) -> Result<(), Fault> {
        let file = File::open(path)?;
        let is_plain = path.extension().is_some_and(|extension| extension == "jsonl");
        let source: Box<dyn Read> = if is_plain { Box::new(file) } else { Box::new(zstd::Decoder::new(file)?) };
        let mut source = BufReader::new(source).take(MAX_LOG_BYTES);
        for (line, number) in (&mut source).lines().zip(1..) {
            match line.as_deref().map(|line| line.trim_start_matches('\u{feff}').trim()) {
                Ok("") => {}
                Ok(line) => self.add(line).map_err(|error| format!("line {number} is not an event ({error})"))?,
                // The log of a session that was open or killed ends within a frame.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                Err(error) => return Err(format!("line {number}: {error}").into()),
            }
        }
        if source.limit() == 0 { Err("a log to replay may be at most 1 GiB".into()) } else { Ok(()) }
    }

    fn add(&mut self, line: &str) -> serde_json::Result<()> {
        #[derive(Deserialize)]
        struct Line<'a> {
            #[serde(rename = "type")]
            kind: String,
            cwd: Option<String>,
            #[serde(borrow)]
            data: Option<&'a RawValue>,
        }
        let Line { kind, cwd, data } = serde_json::from_str(line)?;
        if let Some(cwd) = cwd {
            self.workspace = cwd;
        }
        if let Some(data) = data.filter(|_| kind == SessionImported::TYPE) {
            // Later turns ran in the importer's workspace, so the earlier ones are moved there.
            let recorded = serde_json::from_str::<SessionImported>(data.get())?.cwd;
            self.answers.iter_mut().for_each(|answer| move_calls(answer, &recorded, &self.workspace));
        }
        if let Some(data) = data.filter(|_| kind == AssistantMessage::TYPE) {
            self.answers.push(serde_json::from_str::<AssistantMessage>(data.get())?.message.content);
        }
        Ok(())
    }
}

/// Points the paths in an answer's calls to another workspace, so that a replay does not work on the recorded one.
fn move_calls(answer: &mut [Block], from: &str, to: &str) {
    for block in answer {
        if let Block::ToolCall { arguments, .. } = block {
            *arguments = relocate::in_json(arguments, from, to);
        }
    }
}
