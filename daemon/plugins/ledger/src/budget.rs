//! `budget`: limits for a session together with its subagents. What they spent is what their logs say.

use std::{collections::HashMap, sync::Arc};

use dshd_kernel::{Ctx, Fault, Next, Service};
use dshd_protocol::{
    Error, ErrorKind,
    events::{BUDGET_EXCEEDED, BudgetChanged, Failure, Limits},
    methods::{BudgetGet, BudgetSet, Budgets, Empty},
};
use dshd_seams::{
    SessionRef, blocking,
    ledger::DailyBudget,
    llm::{LlmAttempt, Request},
    session::{Sessions, serve},
    store::{Store, StoreError, Stored},
    tally::Tally,
};
use parking_lot::Mutex;

use crate::{
    family::{self, Family},
    tariff::Tariff,
    verdict::{Standing, unknown},
};

const NAME: &str = "the session's budget";
/// More than any line of delegation, and an end to logs that name each other.
const MAX_DEPTH: usize = 64;

pub struct Keeper {
    defaults: Limits,
    store: Arc<dyn Store>,
    sessions: Arc<dyn Sessions>,
}

/// The members of a family that are not loaded, each as its log last was.
#[derive(Default)]
struct Absent(Mutex<HashMap<String, (Stored, Member)>>);

#[derive(Clone)]
struct Member {
    delegator: Option<String>,
    tally: Arc<Tally>,
}

impl Service for Keeper {
    const NAME: &'static str = "budget";
}

pub async fn apply(ctx: Ctx, defaults: Limits) -> Result<(), Fault> {
    let keeper = Arc::new(Keeper { defaults: defaults.check()?, store: ctx.service()?, sessions: ctx.service()? });
    ctx.provide(keeper.clone())?;
    let own = keeper.clone();
    serve(&ctx, move |session, _: BudgetGet| own.clone().status(session))?;
    let own = keeper.clone();
    serve(&ctx, move |session, params: BudgetSet| std::future::ready(own.set(&session, params)))?;
    ctx.around(move |attempt: LlmAttempt, next: Next<LlmAttempt>| {
        let keeper = keeper.clone();
        async move {
            keeper.admit(&attempt.request).await?;
            next.run(attempt).await
        }
    })?;
    Ok(())
}

impl Keeper {
    pub async fn status(self: Arc<Self>, session: SessionRef) -> Result<Budgets, Error> {
        let off = || ErrorKind::Unavailable.error("no plugin provides `dailyBudget`; enable the row `daily-budget`");
        let (daily, tariff) = (session.ctx().get::<dyn DailyBudget>().ok_or_else(off)?, Tariff::of(session.ctx()));
        blocking(move || {
            let standing = self.standing(&session, &tariff)?;
            Ok(Budgets { session: Some(standing.report(&tariff)), ..daily.status()? })
        })
        .await
    }

    pub fn set(&self, session: &SessionRef, BudgetSet { limits, merge, .. }: BudgetSet) -> Result<Empty, Error> {
        let invalid = |problem: String| ErrorKind::InvalidParams.error(problem);
        if let Some(parent) = session.header().delegator() {
            return Err(invalid(format!("a subagent shares the budget of its parent; set that of \"{parent}\"")));
        }
        let kept = if merge { self.limits(session) } else { Limits::default() };
        let limits = limits.map(|limits| limits.or(kept).check()).transpose().map_err(invalid)?;
        session.log(&BudgetChanged { limits });
        Ok(Empty {})
    }

    /// The limits that hold for a session which is no subagent.
    fn limits(&self, session: &SessionRef) -> Limits {
        session.projection().tally.limits.unwrap_or(self.defaults)
    }

    async fn admit(self: Arc<Self>, request: &Request) -> Result<(), Failure> {
        let line = line(&request.session);
        let top = line.last().expect("a line begins with its session");
        if top.header().delegator().is_none() && self.limits(top).is_empty() {
            return Ok(());
        }
        // After a crash, the parents' logs must lead to what is about to be spent.
        for parent in &line[1..] {
            parent.flush().await.map_err(|error| unknown(NAME, error))?;
        }
        let request = request.clone();
        blocking(move || {
            let tariff = Tariff::of(request.session.ctx());
            self.standing(&request.session, &tariff).map_err(|error| unknown(NAME, error))?.admit(&request, &tariff)
        })
        .await
    }

    fn standing(&self, session: &SessionRef, tariff: &Tariff) -> Result<Standing, StoreError> {
        let top = line(session).pop().expect("a line begins with its session");
        let absent = top.local::<Absent>();
        let (mut id, mut head) = (top.id().to_owned(), Member::loaded(&top));
        for _ in 0..MAX_DEPTH {
            let Some(parent) = head.delegator.clone() else { break };
            let Some(member) = self.find(&parent, &absent)? else { break };
            (id, head) = (parent, member);
        }
        let limits = head.tally.limits.unwrap_or(self.defaults);
        let family = Family::gather(&id, head.tally, |id| Ok(self.find(id, &absent)?.map(|member| member.tally)))?;
        let mut spent = tariff.spent(&family.sums());
        spent.seconds = family.elapsed();
        Ok(Standing {
            name: NAME,
            code: BUDGET_EXCEEDED,
            way_out: format!("raise it with /budget or `dsh budget {id}`"),
            limits,
            spent,
        })
    }

    fn find(&self, id: &str, absent: &Absent) -> Result<Option<Member>, StoreError> {
        if let Some(session) = self.sessions.loaded(id) {
            return Ok(Some(Member::loaded(&session)));
        }
        let log = match self.store.stat(id) {
            Err(StoreError::NotFound(_)) => return Ok(None),
            log => log?,
        };
        if let Some((_, member)) = absent.0.lock().get(id).filter(|(then, _)| *then == log) {
            return Ok(Some(member.clone()));
        }
        let Some((header, tally)) = family::stored(&*self.store, id)? else { return Ok(None) };
        let member = Member { delegator: header.delegator().map(String::from), tally: tally.into() };
        absent.0.lock().insert(id.into(), (log, member.clone()));
        Ok(Some(member))
    }
}

/// The session, then its parents as far as they are loaded.
fn line(session: &SessionRef) -> Vec<SessionRef> {
    std::iter::successors(Some(session.clone()), |child| child.parent()).take(MAX_DEPTH).collect()
}

impl Member {
    fn loaded(session: &SessionRef) -> Self {
        let tally = session.projection().tally.clone().into();
        Self { delegator: session.header().delegator().map(String::from), tally }
    }
}
