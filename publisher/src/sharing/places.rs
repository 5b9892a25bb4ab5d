//! Gives a tenant's free places to the first of its waiting runs.

use botferry_engine::lifecycle::Command;
use botferry_ledger::{LedgerError, Line, PLACE_NOTICE};
use botferry_store::Room;
use botferry_types::{RunKey, Tenant};
use futures::future::{join_all, try_join_all};

use crate::Publisher;

/// One batch of the store's. Other tenants have their turn before the next round.
const PLACES_PER_ROUND_MAX: usize = 256;

impl Publisher {
    pub(crate) async fn fill_all_places(&self) -> Result<(), LedgerError> {
        self.fill_places(self.ledger.tenants_in_line().await?).await
    }

    pub(crate) async fn fill_places(
        &self,
        tenants: impl IntoIterator<Item = Tenant>,
    ) -> Result<(), LedgerError> {
        let rounds: Vec<_> = tenants.into_iter().map(|tenant| self.fill_once(tenant)).collect();
        join_all(rounds).await.into_iter().collect()
    }

    async fn fill_once(&self, tenant: Tenant) -> Result<(), LedgerError> {
        if self.ledger.head_of(Line::Place(&tenant)).await?.is_none() {
            return Ok(());
        }
        let places = match self.current_fleet().await?.limits.of(&tenant).running.get() {
            Some(&limit) => {
                let vacant = self.ledger.vacancies(&tenant, Room::Running, limit).await?;
                vacant.into_iter().take(PLACES_PER_ROUND_MAX).map(Some).collect()
            }
            None => vec![None; PLACES_PER_ROUND_MAX],
        };
        let first = self.ledger.line(Line::Place(&tenant), None, places.len()).await?;
        let offers = first.into_iter().zip(places).map(|((_, run), place)| self.offer(run, place));
        let taken = try_join_all(offers.collect::<Vec<_>>()).await?;
        if taken.len() == PLACES_PER_ROUND_MAX || taken.contains(&false) {
            self.ledger.broker.announce(format!("{PLACE_NOTICE}{tenant}"));
        }
        Ok(())
    }

    /// False if another writer got to the run or to the place first.
    async fn offer(&self, run: RunKey, place: Option<u32>) -> Result<bool, LedgerError> {
        let mut record = self.ledger.load(&run).await?;
        self.advance(&mut record, &Command::TakePlace(place)).await?;
        Ok(record.is_own_write())
    }
}
