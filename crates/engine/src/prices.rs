//! The prices that every build knows, so that a launch can tell whether a cost cap will hold.

/// Dollars for a million tokens of input, output, cache reads and cache writes.
pub type Price = [f64; 4];

/// The makers' list prices for ordinary requests.
static LIST_PRICES: &[(&str, Price)] = &[
    ("claude-haiku-4-5", [1.0, 5.0, 0.1, 1.25]),
    ("claude-haiku-5-5", [0.1, 0.5, 0.01, 0.125]),
    ("claude-sonnet-4-5", [3.0, 15.0, 0.3, 3.75]),
    ("claude-sonnet-4-6", [3.0, 15.0, 0.3, 3.75]),
    ("claude-sonnet-5", [2.0, 10.0, 0.2, 2.5]),
    ("claude-sonnet-5-5", [2.0, 10.0, 0.1, 2.5]),
    ("claude-opus-4-5", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-6", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-7", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-8", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-5", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-5-5", [4.0, 20.0, 0.2, 5.0]),
    ("claude-fable-5", [10.0, 50.0, 1.0, 12.5]),
    ("claude-fable-5-1", [10.0, 50.0, 0.25, 12.5]),
    ("gpt-4o", [2.5, 10.0, 1.25, 2.5]),
    ("gpt-4o-mini", [0.15, 0.6, 0.075, 0.15]),
    ("gpt-5", [1.25, 10.0, 0.125, 1.25]),
    ("gpt-5-mini", [0.25, 2.0, 0.025, 0.25]),
    ("gpt-5.4", [2.5, 15.0, 0.25, 2.5]),
    ("gpt-5.4-mini", [0.75, 4.5, 0.075, 0.75]),
    ("gpt-5.5", [5.0, 30.0, 0.5, 5.0]),
];

/// Past so many tokens of prompt, each price of the whole request is multiplied.
static SURCHARGES: [(&str, u64, Price); 3] = [
    ("claude-haiku-5-5", 100_000, [5.0; 4]),
    ("gpt-5.4", 272_000, [2.0, 1.5, 2.0, 2.0]),
    ("gpt-5.5", 272_000, [2.0, 1.5, 2.0, 2.0]),
];

fn is_named(model: &str, name: &str) -> bool {
    model.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("-20"))
}

/// The model is named without its provider, and with or without its release's date.
pub fn list_price(model: &str) -> Option<&'static Price> {
    LIST_PRICES.iter().find(|(name, _)| is_named(model, name)).map(|(_, price)| price)
}

/// The factors on the list's price for a request with a prompt of this length.
pub fn surcharge(model: &str, prompt_tokens: u64) -> Price {
    let found = SURCHARGES.iter().find(|(name, ..)| is_named(model, name));
    found.filter(|(_, past, _)| prompt_tokens > *past).map_or([1.0; 4], |(.., factors)| *factors)
}
