//! `dsh usage` and `dsh budget`.

use std::{
    io::{BufWriter, Write},
    process::ExitCode,
};

use anyhow::{Result, anyhow};
use dshd_client::{Client, printable};
use dshd_protocol::{events::Seconds, methods::*};
use unicode_width::UnicodeWidthStr;

use super::{Workspace, resolve};
use crate::{launcher::Launcher, say, say_json, warn};

const MEASURES: [&str; 7] = ["requests", "input", "cache read", "cache write", "output", "time", "cost"];
const TITLE_WIDTH: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// Only this session, request by request, with what broke the cache
    #[arg(conflicts_with_all = ["by", "since", "until", "cwd", "time_zone"])]
    session: Option<String>,
    /// One or more of session, project, model and day
    #[arg(long, value_name = "GROUPS", value_delimiter = ',', default_value = "day", value_parser = grouping)]
    by: Vec<Grouping>,
    /// The first day: 2027-01-31, today or yesterday
    #[arg(long, value_name = "DAY")]
    since: Option<String>,
    /// The last day
    #[arg(long, value_name = "DAY")]
    until: Option<String>,
    #[command(flatten)]
    workspace: Workspace,
    /// That of the days, such as Europe/Berlin [default: the config's, else UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct BudgetArgs {
    /// With none, only today's budget is shown
    session: Option<String>,
    /// Limits to change, such as tokens=2M cost=1.50 steps=40 time=10m; `off` for none, `default` for the config's
    limits: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn grouping(word: &str) -> Result<Grouping, impl std::error::Error + use<>> {
    word.trim().to_lowercase().parse()
}

pub async fn run(launcher: &Launcher, args: Args) -> Result<ExitCode> {
    let Args { session, by, since, until, workspace, time_zone, json } = args;
    let work = async |client: &Client| match session {
        Some(session) => {
            let usage = client.call(&UsageSession { session_id: resolve(client, &session).await? }).await?;
            if json { Ok(say_json(&usage)?) } else { print_session(&usage) }
        }
        None => {
            let params = UsageReport { by, since, until, cwd: workspace.path()?, time_zone };
            let report = client.call(&params).await?;
            warn(&report.problems);
            if json { Ok(say_json(&report)?) } else { print_report(&report, &params.by) }
        }
    };
    launcher.with_client(work).await.map(|()| ExitCode::SUCCESS)
}

pub async fn budget(launcher: &Launcher, BudgetArgs { session, limits, json }: BudgetArgs) -> Result<ExitCode> {
    let work = async |client: &Client| {
        let session_id = match session {
            Some(given) => Some(resolve(client, &given).await.map_err(|error| match given.contains('=') {
                true => anyhow!("name the session before the limits; the day's are set in the row `daily-budget`"),
                false => error,
            })?),
            None => None,
        };
        if let Some(id) = session_id.as_ref().filter(|_| !limits.is_empty()) {
            client.call(&BudgetSet::of_words(id, &limits.join(" ")).map_err(|problem| anyhow!(problem))?).await?;
        }
        let budgets = client.call(&BudgetGet { session_id }).await?;
        Ok(if json { say_json(&budgets) } else { say(printable(&budgets.to_string())) }?)
    };
    launcher.with_client(work).await.map(|()| ExitCode::SUCCESS)
}

fn print_report(report: &UsageTable, by: &[Grouping]) -> Result<()> {
    let heading = |group: &Grouping| match group {
        Grouping::Day => format!("day ({})", report.time_zone),
        _ => group.to_string(),
    };
    let mut table = Table::new(by.iter().map(heading).collect(), &report.currency);
    for row in &report.rows {
        let label = |group: &Grouping| match group {
            Grouping::Day => row.day.clone(),
            Grouping::Project => row.project.clone(),
            Grouping::Model => row.model.clone(),
            Grouping::Session => row.session_id.clone(),
        };
        let title = row.title.iter().flat_map(|title| title.chars()).take(TITLE_WIDTH).collect();
        table.add(by.iter().filter_map(label).collect(), &row.spent, title);
    }
    table.finish(&report.total)
}

fn print_session(usage: &SessionUsage) -> Result<()> {
    let mut table = Table::new(vec!["step".into(), "model".into()], &usage.currency);
    for request in &usage.requests {
        let step =
            request.turn.zip(request.step).map_or(request.purpose.clone(), |(turn, step)| format!("{turn}.{step}"));
        let notes = [
            request.inherited.then(|| "inherited, not counted".into()),
            request.attempt.filter(|&attempt| attempt > 1).map(|attempt| format!("attempt {attempt}")),
            request.unanswered.then(|| "no answer".into()),
            request.cache_break.as_ref().map(|found| format!("cache broken: {found}")),
        ];
        let notes = notes.into_iter().flatten().collect::<Vec<String>>().join("; ");
        table.add(vec![step, format!("{}/{}", request.provider, request.model)], &request.spent, notes);
    }
    for subagent in &usage.subagents {
        table.add(vec!["subagent".into(), subagent.session_id.clone()], &subagent.own, String::new());
    }
    table.finish(&usage.total)
}

/// Rows of labels, the measures, and a note.
struct Table<'a> {
    rows: Vec<Vec<String>>,
    labels: usize,
    currency: &'a str,
}

impl<'a> Table<'a> {
    fn new(labels: Vec<String>, currency: &'a str) -> Self {
        let heading = labels.iter().cloned().chain(MEASURES.map(String::from)).chain([String::new()]).collect();
        Self { rows: vec![heading], labels: labels.len(), currency }
    }

    fn add(&mut self, mut labels: Vec<String>, spent: &Spent, note: String) {
        labels.resize(self.labels, String::new());
        let counts = [
            spent.requests,
            spent.input_tokens,
            spent.cache_read_tokens,
            spent.cache_write_tokens,
            spent.output_tokens,
        ];
        let rest = [Seconds(spent.seconds).to_string(), spent.price(self.currency), note];
        let cells = labels.into_iter().chain(counts.map(|count| count.to_string())).chain(rest);
        self.rows.push(cells.map(|cell| printable(&cell).replace(['\n', '\t'], " ")).collect());
    }

    fn finish(mut self, total: &Spent) -> Result<()> {
        self.add(vec!["total".into()], total, String::new());
        let width = |column: usize| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        let mut out = BufWriter::new(std::io::stdout().lock());
        for row in &self.rows {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
                let padding = " ".repeat(width - cell.width());
                let is_number = (self.labels..self.labels + MEASURES.len()).contains(&column);
                if is_number { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        total.caveats().try_for_each(|caveat| writeln!(out, "{}", printable(&caveat)))?;
        Ok(out.flush()?)
    }
}
