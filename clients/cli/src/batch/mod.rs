//! `dsh batch`: many tasks side by side, each in its own workspace. A run can be stopped in any way and started again.

mod merge;
mod output;
mod progress;
mod runner;
mod tasks;
mod workspace;

use std::{
    cell::RefCell,
    num::NonZeroU16,
    path::{Path, PathBuf},
    process::ExitCode,
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, Result};
use dshd_client::Client;
use dshd_protocol::{
    Env,
    events::{Limits, ModelChoice},
    methods::{Capabilities, Initialize},
};
use futures_util::{StreamExt, stream};
use output::Output;
use progress::Progress;
use runner::Runner;
use serde_json::json;
use tasks::Task;
use tokio::signal::unix::{SignalKind, signal};

use crate::launcher::Launcher;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 all completed, 1 an error, 2 some tasks failed, 3 some are still to do.")]
pub struct Args {
    /// A JSON object a line, such as {"id": "a", "prompt": "Fix the test."}
    tasks: PathBuf,
    /// The folder for results, logs and workspaces; a run goes on with what is there [default: TASKS.out]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// How many tasks run at once
    #[arg(short, long, value_name = "COUNT", default_value = "8")]
    jobs: NonZeroU16,
    /// How many model requests run at once, those of subagents included [default: as many as jobs]
    #[arg(long, value_name = "COUNT")]
    max_requests: Option<NonZeroU16>,
    /// Start each workspace as a copy of this folder [default: empty]
    #[arg(long, value_name = "DIR")]
    template: Option<PathBuf>,
    /// Limits for each task, such as cost=1.50,steps=40,tokens=2M,time=10m
    #[arg(long, value_name = "LIMITS")]
    budget: Option<Limits>,
    /// Start no more tasks once the finished ones have spent this much
    #[arg(long, value_name = "LIMITS")]
    total_budget: Option<Limits>,
    /// Let the tasks that failed go on from where they stopped
    #[arg(long)]
    retry_failed: bool,
    /// Run only this part of the tasks, counted from 0, in a folder of its own below the output
    #[arg(long, value_name = "INDEX/COUNT")]
    shard: Option<Shard>,
    /// Run nothing; gather the results and logs of the shards in the output folder
    #[arg(long, conflicts_with_all = ["shard", "retry_failed"])]
    merge: bool,
    /// With --merge, also store the logs as sessions of this home
    #[arg(long, requires = "merge")]
    import: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(index, count): (&str, &str)| Some(Self { index: index.parse().ok()?, count: count.parse().ok()? });
        let shard = text.split_once('/').and_then(read).filter(|shard| shard.index < shard.count);
        shard.ok_or("of four shards, write 0/4, 1/4, 2/4 or 3/4")
    }
}

pub async fn run(launcher: &Launcher, args: Args) -> Result<ExitCode> {
    let mut tasks = tasks::read(&args.tasks)?;
    let default = || Path::new(args.tasks.file_name().unwrap_or_default()).with_extension("out");
    let root = args.output.clone().unwrap_or_else(default);
    if args.merge {
        return merge::run(launcher, &root, &tasks, args.import).await?.finish(args.json);
    }
    let template = args.template.as_deref().map(workspace::template).transpose().context("--template")?;
    tasks::locate(&mut tasks, &args.tasks, &root)?;
    tasks.retain(|task| args.shard.is_none_or(|shard| task.shard_of(shard.count) == shard.index));
    for task in &mut tasks {
        task.template = task.template.take().or(template.clone());
        task.budget = [task.budget, args.budget].into_iter().flatten().reduce(Limits::or);
    }
    let (output, earlier) = Output::open(&root, args.shard, &tasks, args.retry_failed)?;
    let mut progress = Progress::new(tasks.len(), output.results_path());
    tasks.retain(|task| earlier.get(&task.id).inspect(|outcome| progress.count(outcome)).is_none());
    if tasks.is_empty() {
        return progress.finish(args.json);
    }

    // A runtime of its own ends with this process, however that ends, so no task goes on unwatched.
    let client = Client::private(&Env::current(), &launcher.runtime_args())?;
    let (progress, output) = (RefCell::new(progress), Arc::new(output));
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let runner = Runner::new(&client, output.clone(), launcher.model(), &progress);
    let work = async {
        client.call(&hello(launcher, &args, &output)?).await?;
        tokio::select! {
            () = perform(&runner, &tasks, &args, &progress) => Ok(None),
            never = runner.listen() => match never {},
        }
    };
    let signalled: Result<_> = tokio::select! {
        ended = work => ended,
        _ = interrupt.recv() => Ok(Some(130)),
        _ = terminate.recv() => Ok(Some(143)),
    };
    drop(runner);
    client.close().await?;
    let (signalled, code) = (signalled?, progress.into_inner().finish(args.json)?);
    Ok(signalled.map_or(code, ExitCode::from))
}

fn hello(launcher: &Launcher, args: &Args, output: &Output) -> Result<Initialize> {
    let (mut hello, mut env) = (launcher.hello(Capabilities::default())?, launcher.env());
    hello.profile.get_or_insert_with(|| "headless".into());
    // The output may lie in a repository, which is not the tasks' to commit to.
    env.0.insert("GIT_CEILING_DIRECTORIES".into(), output.workspaces().to_string_lossy().into());
    hello.defaults.env = Some(env.into());
    // A default here would overrule a task's own model when its session is resumed.
    hello.defaults.model = ModelChoice::default();
    let config = json!({"maxConcurrent": args.max_requests.unwrap_or(args.jobs)});
    hello
        .defaults
        .overlay
        .push(json!({"insert": [{"id": "batch-request-limit", "name": "request-limit", "config": config}]}));
    Ok(hello)
}

/// After a halt no task starts, and those that run go on to their end.
async fn perform(runner: &Runner<'_>, tasks: &[Task], args: &Args, progress: &RefCell<Progress>) {
    let may_start = |_: &&Task| std::future::ready(progress.borrow_mut().start(args.total_budget));
    let one = async |task: &Task| {
        let ended = runner.run(task).await;
        progress.borrow_mut().end(task, ended);
    };
    stream::iter(tasks).take_while(may_start).for_each_concurrent(usize::from(args.jobs.get()), one).await;
}
