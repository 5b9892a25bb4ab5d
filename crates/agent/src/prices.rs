//! What tokens cost, and how many a model can hold. A price that nobody stated is unknown.

use std::{collections::BTreeMap, str::FromStr};

use botferry_engine::{Price, Usage, list_price, surcharge};

/// The operator's prices, which go before the list.
#[derive(Clone, Debug, Default)]
pub struct Prices(BTreeMap<String, Price>);

impl FromStr for Prices {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |item: &str| {
            let (model, figures) = item.rsplit_once('=')?;
            let figure = |text: &str| text.trim().parse().ok().filter(|n| (0.0..1e6).contains(n));
            let price = match figures.split('/').map(figure).collect::<Option<Vec<f64>>>()?[..] {
                [input, output] => [input, output, input, input],
                [input, output, read] => [input, output, read, input],
                [input, output, read, write] => [input, output, read, write],
                _ => return None,
            };
            Some((model.trim().to_owned(), price))
        };
        let items = text.split(',').filter(|item| !item.trim().is_empty());
        let invalid =
            |item| format!("`{item}` is not MODEL=INPUT/OUTPUT[/CACHE_READ[/CACHE_WRITE]]");
        items
            .map(|item| parse(item).ok_or_else(|| invalid(item)))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl Prices {
    /// Of any number of requests. Both models are named without their provider.
    pub fn cost(&self, requested: &str, served: Option<&str>, usage: &Usage) -> Option<f64> {
        self.cost_at(requested, served, usage, 0)
    }

    /// Of one request, whose length can raise the list's price.
    pub fn cost_of_request(
        &self,
        requested: &str,
        served: Option<&str>,
        usage: &Usage,
    ) -> Option<f64> {
        self.cost_at(requested, served, usage, prompt_tokens(usage))
    }

    fn cost_at(
        &self,
        requested: &str,
        served: Option<&str>,
        usage: &Usage,
        prompt_tokens: u64,
    ) -> Option<f64> {
        let model = served.unwrap_or(requested);
        let listed = || {
            let (price, factors) = (list_price(model)?, surcharge(model, prompt_tokens));
            Some(std::array::from_fn(|kind| price[kind] * factors[kind]))
        };
        let price: Price = self.0.get(model).or(self.0.get(requested)).copied().or_else(listed)?;
        let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, .. } =
            *usage;
        let counts = [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens];
        Some(
            counts.iter().zip(price).map(|(&count, price)| count as f64 * price).sum::<f64>() / 1e6,
        )
    }
}

pub(crate) fn prompt_tokens(usage: &Usage) -> u64 {
    usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
}

/// The least that a model of this family takes as input. If that is still too much, its server
/// says so, and compaction follows from that.
pub(crate) fn context_tokens_max(model: &str) -> u64 {
    match model {
        _ if model.starts_with("claude") => 200_000,
        _ if model.starts_with("gpt-5") => 272_000,
        _ => 128_000,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_prompt_raises_the_price_of_its_whole_request() {
        let micros = |prices: &str, input_tokens| {
            let usage = Usage { input_tokens, output_tokens: 1000, ..Usage::default() };
            let cost = prices.parse::<Prices>().unwrap().cost_of_request("gpt-5.5", None, &usage);
            (cost.unwrap() * 1e6).round()
        };
        assert_eq!(micros("", 272_000), 1_390_000.0);
        assert_eq!(micros("", 272_001), 2_765_010.0);
        assert_eq!(micros("gpt-5.5=1/1", 300_000), 301_000.0);
    }

    #[test]
    fn a_price_is_the_operators_or_the_lists_or_unknown() {
        let usage = Usage {
            input_tokens: 1_000_000,
            output_tokens: 100_000,
            cache_read_tokens: 2_000_000,
            ..Usage::default()
        };
        let prices: Prices = "org/tiny=1/10, gpt-5=0/0,".parse().unwrap();
        assert_eq!(prices.cost("org/tiny", Some("tiny.gguf"), &usage), Some(4.0));
        assert_eq!(prices.cost("gpt-5", Some("gpt-5-2025-08-07"), &usage), Some(0.0));
        assert_eq!(prices.cost("opus", Some("claude-opus-4-5-20251101"), &usage), Some(8.5));
        assert_eq!(prices.cost("gpt-5.5-pro", None, &usage), None);
        assert_eq!(prices.cost("gpt-4o", Some("another"), &usage), None);
        for bad in ["a", "a=1", "a=1/-1", "a=1/NaN", "a=1/2/3/4/5"] {
            assert!(bad.parse::<Prices>().unwrap_err().contains(bad));
        }
    }
}
