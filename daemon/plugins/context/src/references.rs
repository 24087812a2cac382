//! `file-reference-local`: shows the model the files that a prompt names as `@path`, which saves it a step.

use std::{sync::Arc, time::Duration};

use dshd_kernel::{Ctx, Fault, Next};
use dshd_protocol::{
    Block, Error, ErrorKind, Message, Role, Source,
    events::SandboxMode,
    methods::{FileList, SessionFiles},
    new_id,
};
use dshd_seams::{
    SessionRef,
    agent::{PreStep, Step},
    fs::{Fs, Search},
    sandbox::Policy,
    session::serve,
    tools::{Call, Tools},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

/// A pasted log may hold any number of at signs.
const MAX_MENTIONS: usize = 200;
/// The session's next request waits behind a listing.
const LISTING_TIME: Duration = Duration::from_secs(2);
const PUNCTUATION: &str = ".,;:!?)]}'\"`";
/// These end a path by themselves, since Chinese has no spaces.
const WIDE_PUNCTUATION: &str = "，。；：！？、）」";
const IMAGES: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// For one prompt. The model is told to read further files itself.
    max_files: usize,
    /// Once this much text is attached, the same holds.
    max_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_files: 10, max_bytes: 32 << 10 }
    }
}

#[derive(Debug, PartialEq)]
struct Mention<'a> {
    path: &'a str,
    /// The first line and the last.
    lines: Option<(usize, usize)>,
}

pub async fn apply(ctx: Ctx, config: Config) -> Result<(), Fault> {
    let tools = ctx.service::<dyn Tools>()?;
    ctx.listen().prepend(true).around(move |mut event: PreStep, next: Next<PreStep>| {
        let tools = tools.clone();
        async move {
            let prompts = event.messages.iter().filter(|message| message.source.kind == "user");
            let text = prompts.map(Message::text).collect::<Vec<_>>().join("\n");
            event.messages.extend(attach(config, &*tools, &event.step, mentions(&text)).await);
            next.run(event).await
        }
    })?;
    serve(&ctx, list)?;
    Ok(())
}

/// A prompt may be pasted from anywhere, so in every mode it reaches no secret and nothing outside the workspace.
fn policy(session: &SessionRef) -> Arc<Policy> {
    Arc::new(Policy { mode: SandboxMode::ReadOnly, ..Policy::clone(&Policy::of(session)) })
}

async fn list(session: SessionRef, _: SessionFiles) -> Result<FileList, Error> {
    let fs = session.ctx().get::<dyn Fs>().ok_or_else(|| ErrorKind::Unavailable.error("no plugin provides `fs`"))?;
    let (path, cwd) = (session.cwd(), session.cwd());
    let all = Search { path, cwd, pattern: "*".into(), include: None, max_line_bytes: 0, time: LISTING_TIME };
    let found = fs.glob(policy(&session), all).await.map_err(|error| ErrorKind::Unavailable.error(error))?;
    Ok(FileList { paths: found.items })
}

async fn attach(config: Config, tools: &dyn Tools, step: &Step, mentions: Vec<Mention<'_>>) -> Option<Message> {
    let session = &step.session;
    let fs = session.ctx().get::<dyn Fs>().filter(|_| !mentions.is_empty())?;
    let (policy, cwd) = (policy(session), session.cwd());
    let asked = mentions.iter().map(|it| cwd.join(it.path)).chain([policy.workspace.clone()]);
    let mut entries = fs.stat(policy.clone(), asked.collect()).await.ok()?;
    // Only the machine that holds the workspace knows its real path.
    let workspace = entries.pop()??.real;
    let (mut content, mut paths, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (Mention { path, lines }, entry) in mentions.into_iter().zip(entries) {
        let Some(entry) = entry.filter(|entry| !entry.is_dir) else { continue };
        let real = std::path::Path::new(&entry.real);
        let is_image = real.extension().is_some_and(|end| IMAGES.iter().any(|image| end.eq_ignore_ascii_case(image)));
        let name = if is_image { "read_image" } else { "read" };
        if !real.starts_with(&workspace) || policy.check_read(real).is_err() || tools.get(session.ctx(), name).is_none()
        {
            continue;
        }
        if paths.len() >= config.max_files || bytes >= config.max_bytes {
            content.push(Block::text(format!("@{path} is not attached, for length. Read it if you need it.")));
            continue;
        }
        let mut arguments = json!({"file_path": entry.real});
        if let Some((first, last)) = lines {
            (arguments["offset"], arguments["limit"]) = (first.into(), (last - first + 1).min(2000).into());
        }
        // Through the pipeline, so that policies apply and the file counts as read.
        let (id, cancel) = (new_id(), step.cancel.clone());
        let call = Call { session: session.clone(), root_id: id.clone(), id, name: name.into(), arguments, cancel };
        let output = tools.execute(call.into()).await;
        bytes += Block::join(&output.content).len();
        content.push(Block::text(format!("The file @{path}, as `{name}` gives it:")));
        content.extend(output.content);
        paths.push(path);
    }
    (!content.is_empty()).then(|| Message::new(Role::User, Source::new("file-reference").with("paths", paths), content))
}

fn mentions(text: &str) -> Vec<Mention<'_>> {
    let is_break = |c: char| c.is_whitespace() || WIDE_PUNCTUATION.contains(c);
    let begins_word =
        |at: &usize| text[..*at].chars().next_back().is_none_or(|c| is_break(c) || c == '(' || !c.is_ascii());
    let mut found = Vec::new();
    for at in text.match_indices('@').map(|(at, _)| at).filter(begins_word).take(MAX_MENTIONS) {
        let rest = &text[at + 1..];
        let word = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split(['"', '\n']).next(),
            None => rest.split(is_break).next().map(|word| word.trim_end_matches(|c| PUNCTUATION.contains(c))),
        };
        let Some(word) = word.filter(|word| !word.is_empty() && word.len() <= 4096) else { continue };
        let ranged = word.rsplit_once(':').and_then(|(path, range)| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let lines = (first.parse().ok()?, last.parse().ok()?);
            (0 < lines.0 && lines.0 <= lines.1).then_some(Mention { path, lines: Some(lines) })
        });
        let mention = ranged.unwrap_or(Mention { path: word, lines: None });
        if !found.contains(&mention) {
            found.push(mention);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn mentions_are_read_as_people_type_them() {
        let text = "@a.rs, me@host (@b/c.rs:3-5). @\"my notes.txt\" 看@文档.md，好\r\n@a.rs @ @d:0 @e:7?";
        let found: Vec<_> = mentions(text).into_iter().map(|it| (it.path, it.lines)).collect();
        let wanted = [
            ("a.rs", None),
            ("b/c.rs", Some((3, 5))),
            ("my notes.txt", None),
            ("文档.md", None),
            ("d:0", None),
            ("e", Some((7, 7))),
        ];
        assert_eq!(found, wanted);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn a_mention_is_always_part_of_the_text(text in "[@a/\" :0-2，é\n.-]{0,40}") {
            for Mention { path, lines } in mentions(&text) {
                let (bare, quoted) = (format!("@{path}"), format!("@\"{path}"));
                prop_assert!(text.contains(&bare) || text.contains(&quoted));
                prop_assert!(lines.is_none_or(|(first, last)| 0 < first && first <= last));
            }
        }
    }
}
