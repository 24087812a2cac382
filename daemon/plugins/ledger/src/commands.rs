//! `command-usage`: `/usage`, `/budget` and `/request`.

use std::{fmt::Write, sync::Arc};

use dshd_kernel::{Ctx, Fault, NoConfig, Service};
use dshd_protocol::{
    events::Limits,
    methods::{BudgetSet, DigestCheck, LogRequest, SentRequest},
};
use dshd_seams::{
    SessionRef, blocking,
    commands::{Command, Commands, Invocation},
    history::{estimate_message, estimate_tokens},
    ledger::{Accountant, Inspector},
};

use crate::budget::Keeper;

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let all = [
        Command::new("usage", "Show this session's tokens, cache hits and cost", usage),
        Command::new("budget", "Show or set limits, such as cost=2 steps=50", budget).hint("[LIMITS|off]"),
        Command::new("request", "Show what a request was made of", request).hint("[STEP]"),
    ];
    let commands = ctx.service::<dyn Commands>()?;
    Ok(all.into_iter().try_for_each(|command| commands.register(&ctx, command).map(drop))?)
}

fn service<S: Service + ?Sized>(session: &SessionRef, row: &str) -> Result<Arc<S>, Fault> {
    session.ctx().get().ok_or_else(|| format!("this needs the row `{row}`; enable it").into())
}

async fn usage(Invocation { session, .. }: Invocation) -> Result<String, Fault> {
    let accountant = service::<dyn Accountant>(&session, "usage")?;
    session.flush().await?;
    let usage = blocking(move || accountant.session(session.id())).await?;
    let total = &usage.total;
    let mut text = total.against(&Limits::default(), &usage.currency);
    write!(
        text,
        "\n{} requests: input {}, cache read {}, cache write {}, output {}",
        total.requests, total.input_tokens, total.cache_read_tokens, total.cache_write_tokens, total.output_tokens
    )?;
    if !usage.subagents.is_empty() {
        write!(text, "\nWithout subagents: {}", usage.own.against(&Limits::default(), &usage.currency))?;
    }
    if let Some(found) = usage.requests.iter().rev().find_map(|request| request.cache_break.as_ref()) {
        write!(text, "\nThe cache last broke when {found}")?;
    }
    total.caveats().try_for_each(|caveat| write!(text, "\n{caveat}"))?;
    Ok(text)
}

async fn budget(Invocation { session, args, .. }: Invocation) -> Result<String, Fault> {
    let keeper = service::<Keeper>(&session, "budget")?;
    if !args.is_empty() {
        keeper.set(&session, BudgetSet::of_words(session.id(), &args)?)?;
    }
    Ok(keeper.status(session).await?.to_string())
}

/// An outline, since the text of a command is logged.
async fn request(Invocation { session, args, .. }: Invocation) -> Result<String, Fault> {
    let inspector = service::<dyn Inspector>(&session, "request-inspector")?;
    let (params, env) = (LogRequest::of_step(session.id(), &args)?, session.env().clone());
    session.flush().await?;
    let sent = blocking(move || inspector.request(&params, &env)).await?;

    let mut text = format!("{}\nEstimated tokens, by supplier:", sent.headline());
    for (part, supplier, count, tokens) in shares(&sent) {
        write!(text, "\n{tokens:>8}  {supplier}: {count} {part}{}", if count == 1 { "" } else { "s" })?;
    }
    write!(text, "\nAll of it: dsh log request {} {}.{}", session.id(), sent.turn, sent.step)?;
    if sent.check == DigestCheck::Differs { Err(text.into()) } else { Ok(text) }
}

/// For each kind of part and each supplier, how many there are and their tokens.
fn shares(sent: &SentRequest) -> Vec<(&'static str, String, usize, u64)> {
    let named = |plugin: &Option<String>| plugin.clone().unwrap_or_else(|| "unknown".into());
    let sections = sent.system.iter().map(|it| ("prompt section", named(&it.plugin), estimate_tokens(&it.text)));
    let tools = sent.tools.iter().map(|it| {
        let texts = [&it.schema.name, &it.schema.description, it.schema.parameters.get()];
        ("tool", named(&it.plugin), texts.map(estimate_tokens).iter().sum())
    });
    let messages = sent.messages.iter().map(|it| ("message", it.suppliers.join(", "), estimate_message(&it.message)));
    let mut shares = Vec::<(_, String, _, _)>::new();
    for (part, supplier, tokens) in sections.chain(tools).chain(messages) {
        match shares.iter_mut().find(|share| share.0 == part && share.1 == supplier) {
            Some(share) => (share.2, share.3) = (share.2 + 1, share.3 + tokens),
            None => shares.push((part, supplier, 1, tokens)),
        }
    }
    shares
}
