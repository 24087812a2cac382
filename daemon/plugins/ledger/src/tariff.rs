//! Prices, and where days begin.

use std::{collections::BTreeMap, sync::Arc};

use dshd_kernel::{Ctx, Service};
use dshd_protocol::methods::Spent;
use dshd_seams::tally::{Count, Entry};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// By `provider/model`, `model` or `provider/*`; the first of these that is listed counts.
    prices: BTreeMap<String, Price>,
    /// A label for the amounts.
    currency: String,
    /// That of days, in reports and for the daily budget, such as `Europe/Berlin`.
    time_zone: String,
}

/// For a million tokens.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Price {
    /// Input that is neither read from nor written to the cache.
    input: f64,
    cache_read: f64,
    /// Absent: as `input`.
    cache_write: Option<f64>,
    /// Reasoning included.
    output: f64,
}

impl Default for Config {
    fn default() -> Self {
        Self { prices: BTreeMap::new(), currency: "USD".into(), time_zone: "UTC".into() }
    }
}

pub struct Tariff {
    /// With the keys in lower case.
    prices: BTreeMap<String, Price>,
    pub currency: String,
    pub zone: Zone,
}

#[derive(Clone)]
pub struct Zone(TimeZone);

/// Counts by `provider/model`.
#[derive(Clone, Default)]
pub struct Sums(BTreeMap<String, Count>);

impl Service for Tariff {
    const NAME: &'static str = "tariff";
}

impl Tariff {
    pub fn new(Config { prices, currency, time_zone }: Config) -> Result<Self, String> {
        let is_sound = |price: &Price| price.rates().iter().all(|rate| rate.is_finite() && *rate >= 0.0);
        if let Some((model, _)) = prices.iter().find(|(_, price)| !is_sound(price)) {
            return Err(format!("the prices of {model} must be numbers, 0 or more"));
        }
        let prices = prices.into_iter().map(|(model, price)| (model.to_lowercase(), price)).collect();
        Ok(Self { prices, currency, zone: Zone::named(&time_zone)? })
    }

    /// That of the row `usage`. Without it nothing has a price, so that a money budget refuses.
    pub fn of(ctx: &Ctx) -> Arc<Self> {
        ctx.get().unwrap_or_else(|| Self::new(Config::default()).expect("the defaults are sound").into())
    }

    pub fn has_price(&self, model: &str) -> bool {
        self.price(model).is_some()
    }

    fn price(&self, model: &str) -> Option<&Price> {
        let whole = model.to_lowercase();
        let (provider, name) = whole.split_once('/')?;
        [&whole, name, &format!("{provider}/*")].into_iter().find_map(|key| self.prices.get(key))
    }

    pub fn spent(&self, sums: &Sums) -> Spent {
        let (mut all, mut cost, mut unpriced) = (Count::default(), None, Vec::new());
        for (model, count) in &sums.0 {
            all += *count;
            match self.price(model) {
                _ if count.tokens() == 0 => {}
                Some(price) => *cost.get_or_insert(0.0) += price.of(count),
                None => unpriced.push(model.clone()),
            }
        }
        let mut spent = Spent {
            requests: all.requests,
            steps: all.steps,
            input_tokens: all.input,
            cache_read_tokens: all.cache_read,
            cache_write_tokens: all.cache_write,
            output_tokens: all.output,
            total_tokens: all.tokens(),
            seconds: all.millis as f64 / 1000.0,
            unpriced,
            estimated: all.estimated > 0,
            ..Spent::default()
        };
        spent.set_cost(cost.map(|millionths: f64| millionths / 1e6));
        spent
    }
}

impl Price {
    fn rates(&self) -> [f64; 4] {
        [self.input, self.cache_read, self.cache_write.unwrap_or(self.input), self.output]
    }

    /// In millionths.
    fn of(&self, count: &Count) -> f64 {
        let tokens = [count.input, count.cache_read, count.cache_write, count.output];
        tokens.into_iter().zip(self.rates()).map(|(tokens, rate)| tokens as f64 * rate).sum()
    }
}

impl Zone {
    pub fn named(name: &str) -> Result<Self, String> {
        if name.eq_ignore_ascii_case("UTC") {
            return Ok(Self(TimeZone::UTC));
        }
        TimeZone::get(name).map(Self).map_err(|_| {
            format!("there is no time zone {name:?}; name one such as UTC or Europe/Berlin, and have tzdata installed")
        })
    }

    pub fn name(&self) -> String {
        self.0.iana_name().unwrap_or("UTC").into()
    }

    /// `time` is in Unix milliseconds.
    pub fn at(&self, time: u64) -> ZonedDateTime {
        Timestamp::from_millisecond(time as i64).unwrap_or_default().to_zoned_datetime(self.0.clone())
    }
}

impl Sums {
    pub fn add(&mut self, model: &str, count: Count) {
        match self.0.get_mut(model) {
            Some(sum) => *sum += count,
            None => drop(self.0.insert(model.into(), count)),
        }
    }
}

impl<'a> FromIterator<&'a Entry> for Sums {
    fn from_iter<I: IntoIterator<Item = &'a Entry>>(entries: I) -> Self {
        let mut sums = Self::default();
        entries.into_iter().for_each(|entry| sums.add(&entry.model, entry.count));
        sums
    }
}
