//! Pushes, rollbacks and removals. Each commits with its audit row and the count of changes.

use std::sync::Arc;

use botferry_bundle::{Frozen, LayerRef, freeze_named};
use botferry_lang::{Diagnostic, Severity};
use botferry_ledger::{Blob, Kind as _};
use botferry_store::Written;
use botferry_types::{Tenant, Timestamp};
use serde_json::json;

use super::{
    authority::{Resolver, raise_count},
    history::StoredBot,
};
use crate::{ApiError, Caller, Publisher, refusal_of};

impl Publisher {
    /// The caller has uploaded the layer. Gives the warnings, and whether it is a new version.
    pub(super) async fn push_bot(
        &self,
        caller: &Caller,
        owner: &Tenant,
        layer: &LayerRef,
        without: &[String],
    ) -> Result<(Vec<Diagnostic>, StoredBot, bool), ApiError> {
        self.check_room::<StoredBot>(owner, "stored bots", "", &layer.name).await?;
        let tar = self.shelf.uploaded_layers(&caller.tenant, std::slice::from_ref(layer)).await?;
        let tar = tar.into_iter().next().expect("a tar for each layer");
        let resolver = Resolver::new(&self.ledger, owner, Some((layer.clone(), tar.clone())));
        let (catalog, name) =
            (self.shelf.catalog().beneath(Arc::new(resolver)), layer.name.clone());
        let check = move || match freeze_named(&catalog, &name).map_err(ApiError::from) {
            Err(refusal) if refusal.error_code == "bot_not_found" => {
                Err(ApiError::new("not_a_bot", "the layer holds no main.bot"))
            }
            frozen => warnings(frozen?),
        };
        let warnings = self.shelf.in_turn(check).await?;
        self.ledger.store(owner, vec![Blob { digest: layer.digest, content: tar }]).await?;
        let push = |bot: &mut StoredBot| {
            bot.push(layer, without, &caller.actor, Timestamp::now());
            Ok(())
        };
        let (bot, changed) =
            self.change_bot(caller, owner, &layer.name, "bot.pushed", push).await?;
        Ok((warnings, bot, changed))
    }

    /// Gives the bot as it then is, and whether the edit changed its current version.
    pub(super) async fn change_bot(
        &self,
        caller: &Caller,
        owner: &Tenant,
        name: &str,
        action: &str,
        edit: impl Fn(&mut StoredBot) -> Result<(), ApiError>,
    ) -> Result<(StoredBot, bool), ApiError> {
        let current = |bot: &StoredBot| bot.current().map(|current| current.version);
        // All changes compete for the count, so those of one publisher line up here.
        let _alone = self.changing_bots.lock().await;
        loop {
            let stored = self.ledger.record::<StoredBot>(owner, name).await?;
            let mut bot = stored.as_ref().map(|stored| stored.value.clone()).unwrap_or_default();
            let previous = current(&bot);
            edit(&mut bot)?;
            if current(&bot) == previous {
                return Ok((bot, false));
            }
            let tier = super::tier_of(owner);
            let mut meta = json!({"tier": tier, "version": current(&bot), "previous": previous});
            if let Some(version) = bot.current().filter(|version| !version.without.is_empty()) {
                meta["without"] = json!(version.without);
            }
            let writes = vec![
                raise_count(&self.ledger).await?,
                bot.put_over(stored.as_ref(), owner, name),
                caller.audit(action, name, meta),
            ];
            if self.ledger.commit(writes).await? == Written::Applied {
                return Ok((bot, true));
            }
        }
    }
}

/// Refuses a bundle for its own errors. What is wrong with another bundle, or missing from one, is
/// only a warning: that one may be pushed next.
fn warnings(Frozen { bot, compilation, .. }: Frozen) -> Result<Vec<Diagnostic>, ApiError> {
    let (own, quoted) = (format!("{bot}/"), format!("`{bot}/"));
    let mut diagnostics = compilation.diagnostics;
    for diagnostic in &mut diagnostics {
        let lacks_a_child = diagnostic.code == "missing_file"
            && diagnostic.message.contains(".bot`")
            && !diagnostic.message.contains(&quoted);
        if lacks_a_child || !diagnostic.file.starts_with(&own) {
            diagnostic.severity = Severity::Warning;
        }
    }
    if diagnostics.iter().any(Diagnostic::is_error) {
        return Err(refusal_of(&bot, &diagnostics));
    }
    Ok(diagnostics)
}
