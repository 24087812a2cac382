//! `daily-budget`: limits for all that the sessions of a home spend in a day, whichever process runs them.

use std::{
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use dshd_kernel::{Ctx, Fault, Next};
use dshd_protocol::{
    Error, ErrorKind, EventData,
    events::{AssistantMessage, DAILY_BUDGET_EXCEEDED, Limits, LlmUsage, TurnEnd},
    methods::Budgets,
    paths,
};
use dshd_seams::{
    SessionRef, blocking, deletion::Deleting, ledger::DailyBudget, llm::LlmAttempt, runtime::Runtime, session::Appended,
};
use jiff::ZonedDateTime;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::{
    book::{self, Book},
    tariff::Tariff,
    usage,
    verdict::{Standing, unknown},
};

const NAME: &str = "the daily budget";
/// How often the day's logs are read for what the book lacks: sessions that run without this budget, and a crash
/// between a log and the book.
const AUDIT_EVERY: Duration = Duration::from_secs(60);
const TWO_DAYS_MS: u64 = 48 * 3600 * 1000;

/// Today's book, or one for each time zone in use. They belong to the process, which may mount many trees.
static BOOKS: Mutex<Vec<Book>> = Mutex::new(Vec::new());
/// Which book was last audited, and when. It is locked for a whole audit, which requests wait for.
static AUDITED: Mutex<Option<(PathBuf, Instant)>> = Mutex::new(None);

struct Daily {
    ctx: Ctx,
    limits: Limits,
    runtime: Arc<Runtime>,
}

pub async fn apply(ctx: Ctx, limits: Limits) -> Result<(), Fault> {
    let daily = Daily { limits: limits.check()?, runtime: ctx.service()?, ctx: ctx.clone() };
    let daily = Arc::new(daily);
    ctx.provide::<dyn DailyBudget>(daily.clone())?;
    let own = daily.clone();
    ctx.on(move |deleting: &Deleting| {
        if let Err(error) = own.keep(deleting) {
            tracing::debug!(session = deleting.id, "what it spent today is not kept: {error}");
        }
    })?;
    if limits.is_empty() {
        return Ok(());
    }
    let own = daily.clone();
    ctx.on(move |Appended(session, event): &Appended| {
        if matches!(event.kind.as_str(), AssistantMessage::TYPE | LlmUsage::TYPE | TurnEnd::TYPE)
            && let Err(error) = own.enter(session)
        {
            // The lines wait, and the next request is refused unless they can be written then.
            tracing::warn!("{error}");
        }
    })?;
    ctx.around(move |attempt: LlmAttempt, next: Next<LlmAttempt>| {
        let (daily, request) = (daily.clone(), attempt.request.clone());
        async move {
            blocking(move || {
                let tariff = Tariff::of(request.session.ctx());
                let standing = daily.enter(&request.session).and_then(|()| daily.standing(&tariff));
                standing.map_err(|error| unknown(NAME, error))?.admit(&request, &tariff)
            })
            .await?;
            next.run(attempt).await
        }
    })?;
    Ok(())
}

impl Daily {
    /// When today began.
    fn today(&self) -> ZonedDateTime {
        let now = Tariff::of(&self.ctx).zone.at(dshd_protocol::now());
        now.start_of_day().unwrap_or(now)
    }

    /// The file of today's book, and when today began in Unix milliseconds.
    fn today_at(&self) -> (PathBuf, u64) {
        let today = self.today();
        let path = paths::state(&self.runtime.home).join(today.strftime("spent/%Y-%m-%d%z.jsonl").to_string());
        (path, today.timestamp().as_millisecond() as u64)
    }

    fn book(&self) -> MappedMutexGuard<'static, Book> {
        let (path, start) = self.today_at();
        MutexGuard::map(BOOKS.lock(), |books| {
            books.retain(|book| book.start + TWO_DAYS_MS > start);
            let at = books.iter().position(|book| book.path == path).unwrap_or_else(|| {
                books.push(Book::new(path, start));
                books.len() - 1
            });
            &mut books[at]
        })
    }

    fn in_book(&self, work: impl FnOnce(&mut Book) -> io::Result<()>) -> Result<(), Error> {
        let mut book = self.book();
        let done = work(&mut book).and_then(|()| book.write());
        done.map_err(|error| ErrorKind::Storage.error(format!("cannot use {}: {error}", book.path.display())))
    }

    /// What a session spent today stays on the books when its log goes.
    fn keep(&self, Deleting { id, header, tally, .. }: &Deleting) -> Result<(), Error> {
        let Some(header) = header else { return Ok(()) };
        self.in_book(|book| {
            book.enter(book::key(id, header.created_at), &tally.entries);
            Ok(())
        })
    }

    fn enter(&self, session: &SessionRef) -> Result<(), Error> {
        let key = book::key(session.id(), session.header().created_at);
        self.in_book(|book| {
            book.enter(key, &session.projection().tally.entries);
            Ok(())
        })
    }

    fn audit(&self) -> Result<(), Error> {
        let mut audited = AUDITED.lock();
        let (path, start) = self.today_at();
        if audited.as_ref().is_some_and(|(book, when)| *book == path && when.elapsed() < AUDIT_EVERY) {
            return Ok(());
        }
        let accounts = usage::index(&self.ctx)?.accounts(start)?;
        self.in_book(|book| {
            book.read()?;
            accounts.iter().for_each(|it| book.enter(book::key(&it.id, it.created_at), &it.tally.entries));
            Ok(())
        })?;
        *audited = Some((path, Instant::now()));
        Ok(())
    }

    fn standing(&self, tariff: &Tariff) -> Result<Standing, Error> {
        self.audit()?;
        self.in_book(Book::read)?;
        let way_out =
            format!("it starts anew at midnight, {}, or raise it in the row `daily-budget`", tariff.zone.name());
        Ok(Standing {
            name: NAME,
            code: DAILY_BUDGET_EXCEEDED,
            way_out,
            limits: self.limits,
            spent: tariff.spent(&self.book().sums),
        })
    }
}

impl DailyBudget for Daily {
    fn status(&self) -> Result<Budgets, Error> {
        // Without limits nothing is entered as it is spent.
        if self.limits.is_empty() {
            *AUDITED.lock() = None;
        }
        let tariff = Tariff::of(&self.ctx);
        Ok(Budgets {
            currency: tariff.currency.clone(),
            session: None,
            daily: self.standing(&tariff)?.report(&tariff),
            day: self.today().date().to_string(),
            time_zone: tariff.zone.name(),
        })
    }
}
