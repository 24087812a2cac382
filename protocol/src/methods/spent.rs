//! Sums of tokens, money and time, as the daemon and its clients add, judge and show them.

use std::ops::AddAssign;

use crate::{
    events::{BUDGET_EXCEEDED, BUDGET_UNKNOWN, Failure, Limits, Seconds},
    is_false,
};

wire! {
    /// What some model calls add up to.
    #[derive(Default, PartialEq)]
    pub struct Spent {
        /// Every call that used tokens: steps, summaries, titles and failed attempts.
        pub requests: u64,
        pub steps: u64,
        /// Without those read from or written to the cache.
        pub input_tokens: u64,
        pub cache_read_tokens: u64,
        pub cache_write_tokens: u64,
        pub output_tokens: u64,
        pub total_tokens: u64,
        /// Time at work, without waits for the user. Each session's counts, also if they ran side by side.
        pub seconds: f64,
        /// Absent if a model is `unpriced`.
        pub cost: Option<f64>,
        /// With `unpriced`, what the other models cost.
        pub partial_cost: Option<f64>,
        /// The models that have no price, as `provider/model`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub unpriced: Vec<String>,
        /// For some call the provider reported no count, or not all of it.
        #[serde(default, skip_serializing_if = "is_false")]
        pub estimated: bool,
    }
}

/// An amount of money, with enough digits that a small one is not shown as 0.
pub fn money(amount: f64, currency: &str) -> String {
    let digits = if amount > 0.0 && amount < 1.0 { (2.0 - amount.log10().floor()).min(12.0) as usize } else { 2 };
    let number = format!("{amount:.digits$}");
    let least = number.len() - (digits - 2);
    format!("{} {currency}", &number[..number.trim_end_matches('0').len().max(least)])
}

impl Spent {
    /// Why `limits` leave no room for another request. `name` is the budget's, and `way_out` says how to raise it.
    pub fn refusal(&self, limits: &Limits, currency: &str, name: &str, way_out: &str) -> Option<Failure> {
        let reached = |used: f64, most: Option<f64>, show: &dyn Fn(f64) -> String| {
            let most = most.filter(|most| used >= *most)?;
            let message = format!("{name} of {} is spent ({} used); {way_out}", show(most), show(used));
            Some(Failure::new(BUDGET_EXCEEDED, message))
        };
        let counted = |used: u64, most: Option<u64>, unit: &str| {
            let show = |count: f64| format!("{count} {unit}{}", if count == 1.0 { "" } else { "s" });
            reached(used as f64, most.map(|most| most as f64), &show)
        };
        let unpriced = || {
            let models = Some(self.unpriced.join(", ")).filter(|models| !models.is_empty() && limits.cost.is_some())?;
            let way_out = "add it to `prices` in the row `usage`, or limit tokens instead";
            Some(Failure::new(BUDGET_UNKNOWN, format!("{name} limits cost, but {models} has no price; {way_out}")))
        };
        counted(self.total_tokens, limits.tokens, "token")
            .or_else(|| counted(self.steps, limits.steps, "step"))
            .or_else(|| reached(self.known_cost(), limits.cost, &|amount| money(amount, currency)))
            .or_else(|| reached(self.seconds, limits.seconds, &|seconds| Seconds(seconds).to_string()))
            .or_else(unpriced)
    }

    /// What the models that have a price cost.
    pub fn known_cost(&self) -> f64 {
        self.cost.or(self.partial_cost).unwrap_or(0.0)
    }

    /// Sets `cost` or `partial_cost`, as `unpriced` requires. `amount` is absent if no model had a price.
    pub fn set_cost(&mut self, amount: Option<f64>) {
        // Nine decimals hold any real amount, and none of the noise of binary fractions.
        let amount = amount.map(|amount| (amount * 1e9).round() / 1e9);
        (self.cost, self.partial_cost) =
            if self.unpriced.is_empty() { (amount.or(Some(0.0)), None) } else { (None, amount) };
    }

    /// What a reader of these figures must be told.
    pub fn caveats(&self) -> impl Iterator<Item = String> + use<> {
        let models = self.unpriced.join(", ");
        let unpriced = (!models.is_empty()).then(|| format!("Unpriced: {models}. Set `prices` in the row `usage`."));
        let estimated =
            self.estimated.then(|| "Some tokens are estimates: the provider reported none, or not all.".into());
        unpriced.into_iter().chain(estimated)
    }

    /// The cost for people: `1.20 USD`, `unpriced`, or `1.20 USD + unpriced`.
    pub fn price(&self, currency: &str) -> String {
        match (self.cost, self.partial_cost) {
            (Some(cost), _) => money(cost, currency),
            (None, Some(part)) => format!("{} + unpriced", money(part, currency)),
            (None, None) => "unpriced".into(),
        }
    }

    /// Each measure for people, with its limit if it has one.
    pub fn against(&self, limits: &Limits, currency: &str) -> String {
        let of = |most: Option<String>| most.map(|most| format!(" of {most}")).unwrap_or_default();
        let count = |most: Option<u64>| of(most.map(|most| most.to_string()));
        format!(
            "tokens {}{}, cost {}{}, steps {}{}, time {}{}",
            self.total_tokens,
            count(limits.tokens),
            self.price(currency),
            of(limits.cost.map(|most| money(most, currency))),
            self.steps,
            count(limits.steps),
            Seconds(self.seconds),
            of(limits.seconds.map(|most| Seconds(most).to_string())),
        )
    }
}

impl AddAssign<&Spent> for Spent {
    fn add_assign(&mut self, other: &Spent) {
        let counts = [
            (&mut self.requests, other.requests),
            (&mut self.steps, other.steps),
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.cache_read_tokens, other.cache_read_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.total_tokens, other.total_tokens),
        ];
        counts.into_iter().for_each(|(sum, more)| *sum = sum.saturating_add(more));
        self.seconds = ((self.seconds + other.seconds) * 1e3).round() / 1e3;
        self.estimated |= other.estimated;
        self.unpriced.extend_from_slice(&other.unpriced);
        self.unpriced.sort();
        self.unpriced.dedup();
        self.set_cost(Some(self.known_cost() + other.known_cost()).filter(|amount| *amount > 0.0));
    }
}
