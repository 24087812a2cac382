//! `command-goal`: `/goal`.

use dshd_kernel::{Ctx, Fault, NoConfig};
use dshd_protocol::events::GoalPhase;
use dshd_seams::commands::{Command, Commands, Invocation};

use super::{Change, Goals, State, rounds, with_state};

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let default = ctx.service::<Goals>()?.default_max_goal_rounds;
    let run = move |Invocation { session, args, .. }| async move {
        let (word, rest) = args.split_once(char::is_whitespace).unwrap_or((&args, ""));
        let text = with_state(&session, |state| {
            match (&*word.to_ascii_lowercase(), rest) {
                ("", _) => Ok(()),
                ("pause", "") => state.change(Change::Pause),
                ("resume", "") => state.change(Change::Resume),
                ("clear", "") => state.change(Change::Clear),
                ("edit", "") => Err("say what the objective is now: /goal edit OBJECTIVE".into()),
                ("edit", _) if state.goal.as_ref().is_some_and(|goal| goal.phase != GoalPhase::Complete) => {
                    state.change(Change::Edit { objective: Some(rest.into()), max_rounds: None })
                }
                _ => state.create(&args, default),
            }
            .map(|()| describe(state))
        })?;
        // While a step runs, the end of its turn is still to come, and queues the round.
        if !args.is_empty() && !session.projection().in_step {
            rounds::queue_next(&session);
        }
        Ok(text)
    };
    let command = Command::new("goal", "Keep working until an objective is met", run);
    ctx.service::<dyn Commands>()?.register(&ctx, command.hint("[objective|edit objective|pause|resume|clear]"))?;
    Ok(())
}

fn describe(state: &State) -> String {
    let Some(goal) = &state.goal else { return "There is no goal.".into() };
    let note = match &goal.blocked_reason {
        Some(reason) => format!("\nBlocked: {}", reason.message),
        None if goal.phase != GoalPhase::Complete && !state.drive.armed => "\nGo on with /goal resume.".into(),
        None => String::new(),
    };
    format!("Goal ({}, {} of {} rounds): {}{note}", goal.phase, state.rounds, goal.max_goal_rounds, goal.objective)
}
