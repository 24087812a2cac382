//! How far a run is: a bar on a terminal, a line for each trouble, and a summary with the exit status.

use std::{
    collections::HashSet,
    io::{IsTerminal, Write, stderr},
    path::PathBuf,
    process::ExitCode,
    time::Instant,
};

use anyhow::Result;
use dshd_client::printable;
use dshd_protocol::{
    events::{DAILY_BUDGET_EXCEEDED, EndReason, Failure, Limits, Seconds},
    methods::Spent,
};
use serde_json::json;

use super::{
    output::{Outcome, Status},
    tasks::Task,
};
use crate::{complain, say, say_json};

const BAR_WIDTH: usize = 20;
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Progress {
    total: usize,
    completed: usize,
    failed: usize,
    running: usize,
    /// How many this run has finished, which tells its pace.
    finished_now: usize,
    spent: Spent,
    currency: String,
    results: PathBuf,
    /// No further task starts. With an error, that is why.
    is_halted: bool,
    has_error: bool,
    /// What was said already, which every task might say again.
    said: HashSet<String>,
    began: Instant,
    has_bar: bool,
}

impl Progress {
    pub fn new(total: usize, results: PathBuf) -> Self {
        let has_bar = stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let (completed, failed, running, finished_now, currency, is_halted, has_error, said) = Default::default();
        let (spent, began) = (Spent { cost: Some(0.0), ..Spent::default() }, Instant::now());
        Self {
            total,
            completed,
            failed,
            running,
            finished_now,
            spent,
            currency,
            results,
            is_halted,
            has_error,
            said,
            began,
            has_bar,
        }
    }

    pub fn count(&mut self, outcome: &Outcome) {
        *(if outcome.status == Status::Completed { &mut self.completed } else { &mut self.failed }) += 1;
        self.spent += &outcome.spent;
        self.currency.clone_from(&outcome.currency);
    }

    /// Says whether another task may start.
    pub fn start(&mut self, total_budget: Option<Limits>) -> bool {
        let refusal = total_budget.and_then(|limits| {
            self.spent.refusal(&limits, &self.currency, "the total budget", "raise --total-budget to go on")
        });
        if let Some(refusal) = refusal.filter(|_| !self.is_halted) {
            self.is_halted = true;
            self.tell(&refusal.message);
        }
        self.running += usize::from(!self.is_halted);
        self.draw();
        !self.is_halted
    }

    pub fn end(&mut self, task: &Task, ended: Result<Outcome>) {
        self.running -= 1;
        match ended {
            Ok(outcome) => {
                self.finished_now += 1;
                self.count(&outcome);
                match &outcome.reason {
                    EndReason::Completed => {}
                    EndReason::Error { error } => self.tell(&format!("task {} failed: {error}", task.id)),
                    reason => self.tell(&format!("task {} failed: {}", task.id, json!(reason))),
                }
            }
            Err(error) => {
                let is_budget = error.downcast_ref().is_some_and(|it: &Failure| it.code == DAILY_BUDGET_EXCEEDED);
                (self.is_halted, self.has_error) = (true, self.has_error || !is_budget);
                if self.said.insert(format!("{error:#}")) {
                    self.tell(&format!("stopping at task {} (line {}): {error:#}", task.id, task.line));
                }
            }
        }
        self.draw();
    }

    pub fn warn(&mut self, text: String) {
        if self.said.insert(text.clone()) {
            self.tell(&format!("warning: {text}"));
        }
    }

    pub fn finish(self, json: bool) -> Result<ExitCode> {
        self.clear();
        let Self { total, completed, failed, spent, currency, results, .. } = &self;
        let left = total - completed - failed;
        if json {
            let summary = json!({"tasks": total, "completed": completed, "failed": failed, "left": left, "spent": spent, "currency": currency, "results": results});
            say_json(&summary)?;
        } else {
            let used = spent.against(&Limits::default(), currency);
            let counts = format!("{completed} completed, {failed} failed, {left} left, of {total}");
            say(printable(&format!("{counts}; {used}\nResults: {}", results.display())))?;
        }
        Ok(ExitCode::from(match () {
            () if self.has_error => 1,
            () if left > 0 => 3,
            () if *failed > 0 => 2,
            () => 0,
        }))
    }

    fn tell(&self, text: &str) {
        self.clear();
        complain(text);
    }

    fn clear(&self) {
        if self.has_bar {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }
    }

    fn draw(&self) {
        let Self { total, failed, running, .. } = self;
        let done = self.completed + failed;
        if !self.has_bar {
            return;
        }
        let filled = "#".repeat(BAR_WIDTH * done / total);
        let mut line = format!("[{filled:-<BAR_WIDTH$}] {done}/{total}, {running} running, {failed} failed");
        if self.finished_now > 0 {
            let left = self.began.elapsed().as_secs_f64() / self.finished_now as f64 * (total - done) as f64;
            line += &format!(", {} left, {}", Seconds(left), printable(&self.spent.price(&self.currency)));
        }
        // With wrapping off, a narrow terminal cuts the line and the next one still replaces it.
        let _ = stderr().write_all(format!("{CLEAR_LINE}\x1b[?7l{line}\x1b[?7h").as_bytes());
    }
}
