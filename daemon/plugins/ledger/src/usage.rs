//! `usage`: tokens and cost, of one session or of all.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use dshd_kernel::{Ctx, Fault};
use dshd_protocol::{
    Error, ErrorKind,
    methods::{Grouping, RequestUsage, SessionUsage, SubagentUsage, UsageReport, UsageRow, UsageTable},
};
use dshd_seams::{
    index::{Account, SessionIndex},
    ledger::Accountant,
    store::Store,
    tally::Tally,
};
use jiff::civil::Date;

use crate::{
    family::{self, Family},
    tariff::{Config, Sums, Tariff, Zone},
    trail::{Call, Trail},
};

struct Accounts {
    ctx: Ctx,
    store: Arc<dyn Store>,
    tariff: Arc<Tariff>,
}

/// Day, project, session and model, as far as the report groups by them.
type Group<'a> = (Option<Date>, Option<&'a str>, Option<&'a str>, Option<&'a str>);

pub async fn apply(ctx: Ctx, config: Config) -> Result<(), Fault> {
    let tariff = Arc::new(Tariff::new(config)?);
    ctx.provide(tariff.clone())?;
    ctx.provide::<dyn Accountant>(Arc::new(Accounts { store: ctx.service()?, tariff, ctx: ctx.clone() }))?;
    Ok(())
}

pub fn index(ctx: &Ctx) -> Result<Arc<dyn SessionIndex>, Error> {
    ctx.get().ok_or_else(|| ErrorKind::Unavailable.error("no plugin provides `sessionIndex`; enable its row"))
}

impl Accountant for Accounts {
    fn report(&self, params: &UsageReport) -> Result<UsageTable, Error> {
        let zone = params.time_zone.as_deref().map_or_else(|| Ok(self.tariff.zone.clone()), Zone::named);
        let zone = zone.map_err(|problem| ErrorKind::InvalidParams.error(problem))?;
        let day = |text: &Option<String>, otherwise| text.as_ref().map_or(Ok(otherwise), |text| parse_day(text, &zone));
        let days = day(&params.since, Date::MIN)?..=day(&params.until, Date::MAX)?;
        let accounts = index(&self.ctx)?.accounts(0)?;
        let by_id: HashMap<_, _> = accounts.iter().map(|account| (account.id.as_str(), account)).collect();
        let is_wanted = |account: &&Account| params.cwd.as_ref().is_none_or(|cwd| Path::new(cwd) == &account.cwd);

        let by = |grouping| params.by.contains(&grouping);
        let (mut groups, mut total) = (BTreeMap::<Group, Sums>::new(), Sums::default());
        for account in accounts.iter().filter(is_wanted) {
            // Bounded, since logs that were copied in could name each other.
            let line = std::iter::successors(Some(account), |it| by_id.get(it.parent.as_deref()?).copied());
            let head = line.take(64).last().unwrap_or(account);
            for entry in &account.tally.entries {
                let day = zone.at(entry.time).date();
                if days.contains(&day) {
                    let group = (
                        by(Grouping::Day).then_some(day),
                        by(Grouping::Project).then_some(&*account.cwd),
                        by(Grouping::Session).then_some(&*head.id),
                        by(Grouping::Model).then_some(&*entry.model),
                    );
                    groups.entry(group).or_default().add(&entry.model, entry.count);
                    total.add(&entry.model, entry.count);
                }
            }
        }

        let row = |((day, project, session, model), sums): (Group, Sums)| UsageRow {
            day: day.map(|day| day.to_string()),
            project: project.map(String::from),
            session_id: session.map(String::from),
            title: session.and_then(|id| by_id[id].title.clone()),
            model: model.map(String::from),
            spent: self.tariff.spent(&sums),
        };
        let mut rows: Vec<_> = groups.into_iter().filter(|_| !params.by.is_empty()).map(row).collect();
        rows.retain(|row| row.spent.requests > 0);
        let cost = |row: &UsageRow| row.spent.known_cost();
        rows.sort_by(|a, b| {
            a.day.cmp(&b.day).then(cost(b).total_cmp(&cost(a))).then(b.spent.total_tokens.cmp(&a.spent.total_tokens))
        });
        Ok(UsageTable {
            currency: self.tariff.currency.clone(),
            time_zone: zone.name(),
            rows,
            total: self.tariff.spent(&total),
            problems: accounts.iter().filter(is_wanted).filter_map(|account| account.damage.clone()).collect(),
        })
    }

    fn session(&self, id: &str) -> Result<SessionUsage, Error> {
        let Trail { calls, tally, damage, .. } = Trail::read(&*self.store, id)?;
        damage.map_or(Ok(()), Err)?;
        let find = |id: &str| Ok(family::stored(&*self.store, id)?.map(|(_, tally)| Arc::new(tally)));
        let family = Family::gather(id, tally.into(), find)?;
        let own = |tally: &Tally| self.tariff.spent(&tally.entries.iter().collect());
        let subagent = |(id, tally): &(String, Arc<Tally>)| SubagentUsage { session_id: id.clone(), own: own(tally) };
        Ok(SessionUsage {
            currency: self.tariff.currency.clone(),
            own: own(&family.0[0].1),
            total: self.tariff.spent(&family.sums()),
            subagents: family.0[1..].iter().map(subagent).collect(),
            requests: calls.into_iter().map(|call| self.request(call)).collect(),
        })
    }
}

impl Accounts {
    fn request(&self, call: Call) -> RequestUsage {
        let (mut sums, attempt) = (Sums::default(), call.attempt.as_ref());
        sums.add(&call.model, call.count);
        let (provider, model) = call.model.split_once('/').unwrap_or_default();
        RequestUsage {
            seq: call.seq,
            time: call.time,
            turn: attempt.map(|attempt| attempt.turn),
            step: attempt.map(|attempt| attempt.step),
            attempt: attempt.map(|attempt| attempt.number),
            provider: provider.into(),
            model: model.into(),
            spent: self.tariff.spent(&sums),
            purpose: call.purpose,
            unanswered: !call.is_answered,
            inherited: call.is_inherited,
            cache_break: call.cache_break,
        }
    }
}

fn parse_day(text: &str, zone: &Zone) -> Result<Date, Error> {
    let today = zone.at(dshd_protocol::now()).date();
    let day = match text.trim().to_ascii_lowercase().as_str() {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        text => Date::strptime("%Y-%m-%d", text).ok(),
    };
    day.ok_or_else(|| {
        ErrorKind::InvalidParams.error(format!("{text:?} is no day; write 2027-01-31, today or yesterday"))
    })
}
