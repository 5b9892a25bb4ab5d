//! What tokens cost, and how many a model can hold. A price that nobody stated is unknown.

use std::{collections::BTreeMap, str::FromStr};

use botferry_engine::{Price, Usage, list_price};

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
    /// Both models are named without their provider.
    pub fn cost(&self, requested: &str, served: Option<&str>, usage: &Usage) -> Option<f64> {
        let model = served.unwrap_or(requested);
        let price = self.0.get(model).or(self.0.get(requested)).or_else(|| list_price(model))?;
        let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, .. } =
            *usage;
        let counts = [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens];
        Some(
            counts.iter().zip(price).map(|(&count, price)| count as f64 * price).sum::<f64>() / 1e6,
        )
    }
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
