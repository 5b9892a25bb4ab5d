//! Holds a launch to what Botferry executes, apart from what its caller waives.

use botferry_lang::{Effect, Unsupported};

use crate::{ApiError, request::check_items};

/// Refuses a plan that needs what is not executed and not waived. Returns whether a waiver applies.
pub fn check_waivers(unsupported: &[Unsupported], without: &[String]) -> Result<bool, ApiError> {
    check_items("without", without.iter())?;
    let unmet = |effect| {
        let features = unsupported.iter().filter(move |feature| feature.effect == effect);
        features
            .filter(move |feature| effect == Effect::Refused || !without.contains(&feature.name))
    };
    let unmet: Vec<_> = unmet(Effect::Refused).chain(unmet(Effect::Waivable)).collect();
    if unmet.is_empty() {
        return Ok(unsupported.iter().any(|feature| feature.effect == Effect::Waivable));
    }
    let uses = unmet.iter().map(|f| format!("`{}` ({}:{}: {})", f.name, f.file, f.line, f.message));
    let uses = uses.collect::<Vec<_>>().join("; ");
    let hint = if unmet[0].effect == Effect::Refused {
        format!("`{}` cannot be waived", unmet[0].name)
    } else {
        let flags: std::collections::BTreeSet<_> =
            unmet.iter().map(|feature| format!(" --without {}", feature.name)).collect();
        format!("to run it all the same, add{}", String::from_iter(flags))
    };
    let message = format!("the bot uses what Botferry does not execute: {uses}");
    Err(ApiError::new("unsupported_feature", message).hint(hint).detail("unsupported", unmet))
}
