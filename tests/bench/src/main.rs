//! Measures dshd from outside. The model answers at once, so every figure is the runtime's own cost.

mod agents;
mod checkpoints;
mod commands;
mod history;
mod ledger;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../e2e/support/model.rs"]
mod model;
mod race;
mod remote;
mod rig;
mod scale;
mod soak;
#[cfg(target_arch = "x86_64")]
mod startup_order;
mod streams;
mod syncs;
mod terminal;
mod tls;
mod tools;
#[cfg(target_arch = "x86_64")]
mod trace;
#[path = "../../e2e/support/wires.rs"]
mod wires;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use model::Part;

#[derive(Parser)]
struct Args {
    /// What to measure [default: all but the soak]
    groups: Vec<Group>,
    /// How long the soak runs
    #[arg(long, default_value_t = 30)]
    minutes: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    /// Start, steps, resume, streaming and parallel sessions, beside upstream and Codex
    Race,
    /// A step with each file tool, beside upstream; search in a large tree, beside rg
    Tools,
    /// Checkpoints, a diff and a rewind of a repository of 100,000 files
    Checkpoints,
    /// A step's cost as the history grows; replaying a long log
    History,
    /// Thousands of sessions: idle, running, listed and searched
    Scale,
    /// Delta latency under load; many subscribers
    Streams,
    /// Syncs for each step, and throughput on a slow disk
    Syncs,
    /// The first HTTPS request, and connection reuse
    Tls,
    /// Whole `dsh` processes, with and without a daemon
    Commands,
    /// The terminal client: its first screen, and keeping up with a long reply
    Terminal,
    /// Steps on a worker: their time, and their round trips
    Remote,
    /// `dsh batch` with thousands of tasks
    Batch,
    /// `dsh usage` and the daily budget over 10,000 sessions
    Usage,
    /// Sessions opened, run and closed for a long time
    Soak,
    /// For packaging/order-startup
    #[cfg(target_arch = "x86_64")]
    #[value(hide = true)]
    StartupOrder,
    /// For the group `remote`
    #[value(hide = true)]
    SlowLink,
}

fn main() {
    let args = Args::parse();
    if args.groups == [Group::SlowLink] {
        return remote::slow_link();
    }
    rig::prepare();
    let usual = Group::value_variants().iter().copied().take_while(|group| *group != Group::Soak);
    for group in if args.groups.is_empty() { usual.collect() } else { args.groups } {
        println!("\n## {}", group.to_possible_value().unwrap().get_name());
        match group {
            Group::Race => race::run(),
            Group::Tools => tools::run(),
            Group::Checkpoints => checkpoints::run(),
            Group::History => history::run(),
            Group::Scale => scale::run(),
            Group::Streams => streams::run(),
            Group::Syncs => syncs::run(),
            Group::Tls => tls::run(),
            #[cfg(target_arch = "x86_64")]
            Group::StartupOrder => startup_order::run(),
            Group::Commands => commands::run(),
            Group::Terminal => terminal::run(),
            Group::Remote => remote::run(),
            Group::SlowLink => unreachable!("it runs alone"),
            Group::Batch => ledger::batch(),
            Group::Usage => ledger::usage(),
            Group::Soak => soak::run(Duration::from_secs(args.minutes * 60)),
        }
    }
}
