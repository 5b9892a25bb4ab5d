//! What a failure does: it climbs from strand to owner until a `best_effort` collector takes it or
//! the run fails, and cancels whatever runs below each one.
//!
//! Strands that it stops keep their place, so the failed run's checkpoint is one to resume from.

use botferry_lang::plan::{Fail, NodeKind};

use super::{
    Ending, Machine, Outcome, Standing,
    failure::{BUDGET_EXCEEDED, FAIL_NODE, Fault, MODEL_TIMEOUT, SUBBOT_FAILED},
    scene::{Input, Mapped},
    store::{Kind, Scope},
    strand::{Owner, Phase},
};
use crate::Reason;

impl Machine {
    pub(super) fn fail(&mut self, id: &Scope, mut reason: Reason) {
        let mut id = id.clone();
        let mut is_final = reason.code != BUDGET_EXCEEDED
            && matches!(&self.node_of(&id).1.kind, NodeKind::Fail(fail) if !fail.resumable);
        loop {
            self.cancel_below(&id);
            self.rewind(&id, Ending::Failed(reason.clone()));
            // A budget belongs to the whole run, so no collector can excuse it.
            let spent = reason.code == BUDGET_EXCEEDED;
            match self.strands[&id].owner.clone() {
                Owner::Launch => return self.outcome = Some(Outcome::Failed(reason)),
                Owner::FanOut(parent, index) if !spent && self.tolerates_failure(&parent) => {
                    return self.drop_branch(&id, &parent, index, &reason);
                }
                Owner::FanOut(parent, _) => id = parent,
                Owner::Subbot(parent) => {
                    self.close_run(&id, Outcome::Failed(reason.clone()));
                    if std::mem::take(&mut is_final) {
                        // Continuing it could only fail again, so a resume starts it anew.
                        self.discard(&id);
                    } else if spent {
                        // A resume can raise only the root's caps, so the child's start anew.
                        self.store.remove(&id, Kind::Usage, "");
                    }
                    let (name, Reason { code, message }) = (&self.node_of(&parent).1.name, reason);
                    let message = match message.strip_prefix("subbot ") {
                        Some(inner) if code == SUBBOT_FAILED => {
                            format!("subbot `{name}` > {inner}")
                        }
                        _ => format!("subbot `{name}` failed with {code}: {message}"),
                    };
                    (id, reason) = (parent, Reason::new(SUBBOT_FAILED, message));
                }
            }
        }
    }

    fn cancel_below(&mut self, id: &Scope) {
        for below in self.subtree(id).iter().skip(1).rev() {
            self.rewind(below, Ending::Cancelled);
            self.close_run(below, Outcome::Cancelled);
        }
    }

    /// Ends the strand's operation without a result, so that a resume starts the node again.
    fn rewind(&mut self, id: &Scope, ending: Ending) {
        // An agent that is not to blame goes on from its last step, which has been paid for.
        let is_limit =
            |reason: &Reason| reason.code == BUDGET_EXCEEDED || reason.code == MODEL_TIMEOUT;
        let is_blamed = matches!(&ending, Ending::Failed(reason) if !is_limit(reason));
        if is_blamed || matches!(self.node_of(id).1.kind, NodeKind::Tool(_)) {
            self.store.remove(id, Kind::Consultation, "");
        }
        self.close(id, ending);
        self.store.remove(id, Kind::Draft, "");
        if self.strands[id].opened_at().is_some() {
            self.edit(id).phase = Phase::Ready;
        }
    }

    /// The strand, then those below it: owners first, and branches in their order.
    pub(super) fn subtree(&self, id: &Scope) -> Vec<Scope> {
        let (mut found, mut pending) = (Vec::new(), vec![id]);
        while let Some(id) = pending.pop() {
            found.push(id.clone());
            let start = pending.len();
            pending.extend(&self.strands[id].owned);
            pending[start..].sort_by_key(|owned| match self.strands[*owned].owner {
                Owner::FanOut(_, index) => std::cmp::Reverse(index),
                _ => std::cmp::Reverse(0),
            });
        }
        found
    }

    /// Forgets a strand that has ended, with all that is below it.
    pub(super) fn discard(&mut self, id: &Scope) {
        for id in self.subtree(id).iter().rev() {
            self.release(id);
            if let Some(owner) = self.strands[id].owner.strand().cloned() {
                self.live(&owner).owned.remove(id);
            }
            self.strands.remove(id);
            self.unsaved.remove(id);
            self.store.clear(id);
            self.store.clear(&id.gathered());
        }
    }

    pub(super) fn fail_plainly(&mut self, id: &Scope) {
        let strand = &self.strands[id];
        let after = strand.last.as_ref().map(|node| format!(" after `{node}`")).unwrap_or_default();
        self.fail(id, Reason::new(FAIL_NODE, format!("the workflow reached `fail`{after}")));
    }

    pub(super) fn fail_by_name(
        &mut self,
        id: &Scope,
        fail: &Fail,
        input: &Mapped,
    ) -> Result<(), Fault> {
        let message = match &fail.message {
            Some(message) => self.scene(id).with(Input::Mapped(input)).text_of(message)?,
            None => format!("the workflow reached fail `{}`", self.node_of(id).1.name),
        };
        let reason = Reason::new(fail.code.as_deref().unwrap_or(FAIL_NODE), message);
        if !fail.resumable || self.is_expendable(id) {
            self.fail(id, reason);
            return Ok(());
        }
        self.close(id, Ending::Failed(reason.clone()));
        let strand = self.edit(id);
        (strand.phase, strand.step) = (Phase::Halted(reason), strand.step.wrapping_add(1));
        Ok(())
    }

    /// Whether a `best_effort` collector would take this strand's failure.
    fn is_expendable(&self, id: &Scope) -> bool {
        let owner = |id: &&Scope| self.strands[*id].owner.strand();
        std::iter::successors(owner(&id), owner).any(|owner| self.tolerates_failure(owner))
    }

    /// The pause that resumable fail nodes ask for. Each of their strands goes back one node.
    pub(super) fn take_halt(&mut self) -> Option<Standing> {
        let mut first = None;
        for id in self.subtree(&Scope::root()) {
            let Phase::Halted(reason) = self.strands[&id].phase.clone() else { continue };
            let node = self.node_of(&id).1.name.clone();
            first.get_or_insert(Standing::Halted { node, reason });
            let strand = self.edit(&id);
            strand.phase = Phase::Ready;
            if let Some(before) = strand.before.take() {
                strand.place = before;
            }
        }
        first
    }
}
