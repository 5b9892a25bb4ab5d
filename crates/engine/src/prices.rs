//! The prices that every build knows, so that a launch can tell whether a cost cap will hold.

/// Dollars for a million tokens of input, output, cache reads and cache writes.
pub type Price = [f64; 4];

/// The makers' list prices for ordinary requests.
static LIST_PRICES: [(&str, Price); 14] = [
    ("claude-haiku-4-5", [1.0, 5.0, 0.1, 1.25]),
    ("claude-sonnet-4-5", [3.0, 15.0, 0.3, 3.75]),
    ("claude-sonnet-4-6", [3.0, 15.0, 0.3, 3.75]),
    ("claude-opus-4-5", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-6", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-7", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-8", [5.0, 25.0, 0.5, 6.25]),
    ("gpt-4o", [2.5, 10.0, 1.25, 2.5]),
    ("gpt-4o-mini", [0.15, 0.6, 0.075, 0.15]),
    ("gpt-5", [1.25, 10.0, 0.125, 1.25]),
    ("gpt-5-mini", [0.25, 2.0, 0.025, 0.25]),
    ("gpt-5.4", [2.5, 15.0, 0.25, 2.5]),
    ("gpt-5.4-mini", [0.75, 4.5, 0.075, 0.75]),
    ("gpt-5.5", [5.0, 30.0, 0.5, 5.0]),
];

/// The model is named without its provider, and with or without its release's date.
pub fn list_price(model: &str) -> Option<&'static Price> {
    let is_named = |name: &str| {
        model.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("-20"))
    };
    LIST_PRICES.iter().find(|(name, _)| is_named(name)).map(|(_, price)| price)
}
