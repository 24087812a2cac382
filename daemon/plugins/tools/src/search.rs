//! `tool-fs-search`: the tools `glob` and `grep`.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use dshd_kernel::Plugin;
use dshd_seams::{
    fs::{Code, Found, FsError, Line, Search},
    sandbox::Policy,
    tools::{Call, Output, Tool, ToolError, Tools},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{absolute, explain, fs};

/// Keeps a result of long lines or paths, and its `meta`, small.
const MAX_SHOWN_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    glob_max_results: NonZeroUsize,
    grep_max_matches: NonZeroUsize,
    grep_max_line_bytes: NonZeroUsize,
    timeout_ms: NonZeroUsize,
}

impl Default for Config {
    fn default() -> Self {
        let [glob_max_results, grep_max_matches, grep_max_line_bytes, timeout_ms] =
            [100, 250, 2000, 30_000].map(|limit| NonZeroUsize::new(limit).expect("it is not zero"));
        Self { glob_max_results, grep_max_matches, grep_max_line_bytes, timeout_ms }
    }
}

#[derive(Deserialize)]
struct Args {
    pattern: String,
    path: Option<String>,
    include: Option<String>,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("tool-fs-search", &["tools", "fs"], |ctx, config: Config| async move {
        let path = json!({"type": "string", "description": "Where to search; by default the working directory."});
        let parameters = |properties| json!({"type": "object", "properties": properties, "required": ["pattern"]});
        let glob = Tool::new(
            "glob",
            "List the files that match a glob, newest first. A pattern without a slash matches names at any depth. \
             Git-ignored files are left out unless the pattern or path names them.",
            parameters(json!({"pattern": {"type": "string"}, "path": path})),
            move |call, args| glob(config, call, args),
        )
        .returns("{ paths: string[], truncated: boolean }");
        let include = json!({"type": "string", "description": "A glob for the files, such as *.{ts,tsx}."});
        let grep = Tool::new(
            "grep",
            "Find the lines that match a regular expression in ripgrep's syntax. \
             Binary files are left out, and so are git-ignored ones unless path or include names them.",
            parameters(json!({"pattern": {"type": "string"}, "path": path, "include": include})),
            move |call, args| grep(config, call, args),
        )
        .returns("{ files: { path: string, matches: { lineNumber: number, line: string }[] }[], truncated: boolean }");
        for tool in [glob, grep] {
            ctx.service::<dyn Tools>()?.register(&ctx, tool.read_only().timeout(config.timeout()))?;
        }
        Ok(())
    })
}

impl Config {
    fn timeout(self) -> Duration {
        Duration::from_millis(self.timeout_ms.get() as u64)
    }

    fn request(self, call: &Call, args: Args) -> Result<Search, ToolError> {
        if args.pattern.is_empty() {
            return Err(ToolError::new("pattern is empty"));
        }
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        Ok(Search {
            path: absolute(&call.session, given(args.path).as_deref().unwrap_or("."))?,
            cwd: call.session.cwd(),
            pattern: args.pattern,
            include: given(args.include),
            max_line_bytes: self.grep_max_line_bytes.get(),
            // It ends ahead of the timeout, so that the model gets what has been found.
            time: self.timeout().mul_f32(0.9),
        })
    }
}

async fn glob(config: Config, call: Arc<Call>, args: Args) -> Result<Output, ToolError> {
    let policy = Policy::of(&call.session);
    let found = fs(&call.session)?.glob(policy.clone(), config.request(&call, args)?).await;
    let found = found.map_err(|error| failure(&call, &policy, error))?;
    let (all, total) = (&found.items[..], found.total);
    let shown = &all[..fitting(all.iter().map(String::len), config.glob_max_results)];

    let mut text = if total == 0 { "No files found".into() } else { shown.join("\n") };
    if shown.len() < total {
        let rest = stash(&call, policy, all.join("\n"), all.len() == total).await;
        text += &format!("\n\n(Showing {} of {total} paths. {rest})", shown.len());
    }
    let data =
        |paths: &[String]| json!({"shape": "paths", "paths": paths, "truncated": paths.len() < total, "total": total});
    Ok(Output { value: is_nested(&call).then(|| data(all)), ..Output::text(text + &gaps(&found)).meta(data(shown)) })
}

async fn grep(config: Config, call: Arc<Call>, args: Args) -> Result<Output, ToolError> {
    let policy = Policy::of(&call.session);
    let found = fs(&call.session)?.grep(policy.clone(), config.request(&call, args)?).await;
    let mut found = found.map_err(|error| failure(&call, &policy, error))?;
    let lines = found.items.iter_mut().flat_map(|file| &mut file.lines);
    lines.filter(|line| line.cut).for_each(|line| line.text += " (line truncated)");
    let all: Vec<_> = found.items.iter().flat_map(|file| file.lines.iter().map(|line| (&*file.path, line))).collect();
    let shown = &all[..fitting(all.iter().map(|(path, line)| path.len() + line.text.len()), config.grep_max_matches)];

    let total = found.total;
    let text = match total {
        0 => "No matches found".into(),
        1 => format!("Found 1 match\n\n{}", listing(shown)),
        _ if shown.len() == total => format!("Found {total} matches\n\n{}", listing(shown)),
        _ => {
            let rest = stash(&call, policy, listing(&all), all.len() == total).await;
            format!("Found {} of {total} matches\n\n{}\n\n({rest})", shown.len(), listing(shown))
        }
    };
    let data = |matches: &[Match]| {
        let lines = |file: &[Match]| -> Value {
            file.iter().map(|(_, line)| json!({"lineNumber": line.number, "line": line.text})).collect()
        };
        let files: Value = by_file(matches).map(|file| json!({"path": file[0].0, "matches": lines(file)})).collect();
        json!({"shape": "matches", "files": files, "truncated": matches.len() < total, "total": total})
    };
    Ok(Output { value: is_nested(&call).then(|| data(&all)), ..Output::text(text + &gaps(&found)).meta(data(shown)) })
}

type Match<'a> = (&'a str, &'a Line);

fn by_file<'a>(matches: &'a [Match<'a>]) -> impl Iterator<Item = &'a [Match<'a>]> {
    matches.chunk_by(|one, next| one.0 == next.0)
}

fn listing(matches: &[Match]) -> String {
    let file = |file: &[Match]| {
        file.iter()
            .fold(file[0].0.to_owned(), |text, (_, line)| text + &format!("\nLine {}: {}", line.number, line.text))
    };
    by_file(matches).map(file).collect::<Vec<_>>().join("\n\n")
}

/// How many results of these sizes are shown.
fn fitting(sizes: impl Iterator<Item = usize>, most: NonZeroUsize) -> usize {
    let starts = sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size)));
    starts.take(most.get()).take_while(|&start| start < MAX_SHOWN_BYTES).count()
}

/// A program made the call, and can use more results than the model is shown.
fn is_nested(call: &Call) -> bool {
    call.id != call.root_id
}

/// Saves the results that do not fit, and says where.
async fn stash(call: &Call, policy: Arc<Policy>, text: String, is_whole: bool) -> String {
    match async { fs(&call.session)?.stash(policy, text + "\n").await }.await {
        Ok(path) if is_whole => format!("Full result stored at: {path}"),
        Ok(path) => format!("Narrow the search to see all. A longer part is stored at: {path}"),
        Err(error) => format!("Narrow the search to see all. The rest could not be stored: {error}"),
    }
}

/// What the search could not cover.
fn gaps<T>(found: &Found<T>) -> String {
    let late = "\n\n(The search ran out of time, so this is incomplete. Narrow the path.)";
    let closed =
        format!("\n\n(Skipped as unreadable or closed by the sandbox: {} files or directories.)", found.unreadable);
    [(found.timed_out, late), (found.unreadable > 0, &closed)].into_iter().filter(|it| it.0).map(|it| it.1).collect()
}

fn failure(call: &Call, policy: &Policy, error: FsError) -> ToolError {
    match error.code {
        Code::SandboxDenied | Code::InvalidPattern | Code::OutcomeUnknown => {
            explain(&call.session, policy, error, false)
        }
        _ => Code::SearchFailed.error(error).into(),
    }
}
