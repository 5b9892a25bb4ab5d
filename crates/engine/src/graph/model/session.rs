//! Sessions: the conversations of agents, which outlive their nodes and pass to later runs.
//!
//! Each is a record of its own in the checkpoint, so it commits with the run, and a runner that
//! has lost the run cannot write it. It has one writer at a time: one node, of one run or its heir. Any
//! other run writes a fork, and a second node of the same run is refused.

use botferry_lang::plan::ModelSettings;
use botferry_types::{Digest, RunId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Talk;
use crate::{
    Reason,
    graph::{
        Backend, Effect, Machine, Operation,
        failure::{Fault, SESSION_CONFLICT, SESSION_NOT_FOUND},
        scene::Mapped,
        store::{Kind, Scope, damaged, kind_of},
        value,
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Session {
    session_id: String,
    /// The node that began it.
    node: String,
    backend: Backend,
    /// How many operations have written it.
    revision: u64,
    forked_from: Option<String>,
    conversation: Option<Value>,
    links: Vec<Link>,
    /// It may be written by this run, its heir, and so on.
    owner: RunId,
    /// The strand that holds it, for as long as that strand's consultation names it.
    writer: Option<Scope>,
    /// The fork that another owner writes in its place.
    taken_over_as: Option<String>,
}

/// How a run uses a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Link {
    run_id: RunId,
    role: SessionRole,
    /// Counts from 0, in the order in which the run took up its sessions.
    ordinal: u64,
    access: SessionAccess,
    /// The session's revision when the run took it up.
    attached_revision: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionRole {
    /// The first that the run writes.
    Primary,
    Worker,
    /// The run only forks it.
    Context,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionAccess {
    ExclusiveWriter,
    ReadOnly,
}

/// A session as the API shows it for one run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionView {
    pub session_id: String,
    pub role: SessionRole,
    pub ordinal: u64,
    pub access: SessionAccess,
    pub attached_revision: u64,
    pub revision: u64,
    pub node: String,
    #[schemars(with = "String")]
    pub backend: Backend,
    pub forked_from: Option<String>,
    /// This run, and the others that had used it by then.
    pub runs: Vec<RunId>,
}

/// Whether this entry of a checkpoint is a [`Session`].
pub fn is_session(entry_key: &str) -> bool {
    kind_of(entry_key) == Some(Kind::Session)
}

/// The id of the session that this operation begins.
pub(super) fn id_for(operation: &Operation) -> String {
    format!("session-{}", &Digest::of(&operation.key).hex()[..24])
}

impl Session {
    /// None if the run has not used it.
    pub fn view(self, run_id: &RunId) -> Option<SessionView> {
        let link = self.links.iter().find(|link| link.run_id == *run_id)?.clone();
        Some(SessionView {
            session_id: self.session_id,
            role: link.role,
            ordinal: link.ordinal,
            access: link.access,
            attached_revision: link.attached_revision,
            revision: self.revision,
            node: self.node,
            backend: self.backend,
            forked_from: self.forked_from,
            runs: self.links.into_iter().map(|link| link.run_id).collect(),
        })
    }
}

impl Machine {
    fn session(&self, session_id: &str) -> Result<Option<Session>, Fault> {
        self.store.noted(&[Scope::root()], Kind::Session, session_id)
    }

    fn session_of(&self, talk: &Talk) -> Result<Option<Session>, Fault> {
        let Some(session_id) = &talk.session else { return Ok(None) };
        self.session(session_id)?.ok_or_else(|| damaged(session_id, "it is missing")).map(Some)
    }

    /// The session of this id, or the fork that has taken its place.
    fn current_session(&self, session_id: &str) -> Result<Option<Session>, Fault> {
        let mut session = self.session(session_id)?;
        while let Some(next) = session.as_ref().and_then(|it| it.taken_over_as.clone()) {
            session = self.session(&next)?;
        }
        Ok(session)
    }

    fn save_session(&mut self, session: &Session) {
        self.store.update(&Scope::root(), Kind::Session, &session.session_id, session);
    }

    /// Chooses the session that an agent writes, as its `session` mode says.
    pub(super) fn open_session(
        &mut self,
        id: &Scope,
        settings: ModelSettings,
        input: &Mapped,
        backend: Backend,
        talk: &mut Talk,
    ) -> Result<(), Fault> {
        let (mode, operation) = (settings.text("session"), self.announce(id));
        let run = self.strands[id].run().clone();
        let slot = Some(settings.text("session_slot")).filter(|slot| !slot.is_empty());
        let slot = slot.unwrap_or(&operation.node);
        let named = match mode {
            "inherit" | "inherit_if_available" | "fork" => input.fields.get("_session_id"),
            "persist" => self.store.get(&run, Kind::Slot, slot),
            _ => None,
        };
        let named = named.and_then(Value::as_str).filter(|name| !name.is_empty());
        let mut source = named.map(|name| self.current_session(name)).transpose()?.flatten();
        if let (Some(name), None, "inherit" | "fork") = (named, &source, mode) {
            let message = format!("the run has no session {:?}", value::clipped(name));
            return Err(Fault::new(SESSION_NOT_FOUND, message));
        }
        if let Some(other) = source.take_if(|source| source.backend != backend) {
            let message = format!(
                "`{}` starts a new conversation, since `{backend}` cannot continue one of `{}`",
                operation.node, other.backend
            );
            self.effects.push(Effect::Notice(Reason::new("SESSION_NOT_CONTINUED", message)));
        }
        let session = match source {
            Some(source) if mode != "fork" => source,
            source => self.begin_session(id, backend, source)?,
        };
        if mode == "persist" {
            self.store.update(&run, Kind::Slot, slot, &session.session_id);
        }
        (talk.session, talk.conversation) = (Some(session.session_id), session.conversation);
        Ok(())
    }

    fn begin_session(
        &mut self,
        id: &Scope,
        backend: Backend,
        source: Option<Session>,
    ) -> Result<Session, Fault> {
        let operation = self.announce(id);
        let session_id = id_for(&operation);
        let mut session = Session {
            // A fallback begins its node's session again.
            links: self.session(&session_id)?.map(|first| first.links).unwrap_or_default(),
            session_id,
            node: operation.node,
            backend,
            revision: 0,
            forked_from: source.as_ref().map(|source| source.session_id.clone()),
            conversation: source.as_ref().and_then(|source| source.conversation.clone()),
            owner: self.setting.session_owner.clone(),
            writer: None,
            taken_over_as: None,
        };
        self.link(id, &mut session, SessionAccess::ExclusiveWriter)?;
        if let Some(mut source) = source {
            self.link(id, &mut source, SessionAccess::ReadOnly)?;
        }
        Ok(session)
    }

    /// Makes the strand the writer of its talk's session. Holding it again changes nothing.
    pub(super) fn hold_session(&mut self, id: &Scope, talk: &mut Talk) -> Result<(), Fault> {
        let Some(mut session) = self.session_of(talk)? else { return Ok(()) };
        if let Some(writer) = session.writer.as_ref().filter(|writer| *writer != id)
            && self.consultation(writer)?.main.session == talk.session
            && self.strands.contains_key(writer)
        {
            let message = format!(
                "`{}` is writing {} in another branch; give one of them `session: fork`",
                self.node_of(writer).1.name,
                session.session_id
            );
            return Err(Fault::new(SESSION_CONFLICT, message));
        }
        if session.owner != self.setting.session_owner {
            let fork = self.begin_session(id, session.backend, Some(session))?;
            if let Some(mut inherited) = self.session_of(talk)? {
                inherited.taken_over_as = Some(fork.session_id.clone());
                self.save_session(&inherited);
            }
            talk.session = Some(fork.session_id.clone());
            session = fork;
        }
        session.writer = Some(id.clone());
        self.link(id, &mut session, SessionAccess::ExclusiveWriter)
    }

    /// Keeps the conversation of a node that has ended, and lets the session go.
    pub(super) fn write_session(&mut self, talk: &Talk) -> Result<(), Fault> {
        if let Some(session) = self.session_of(talk)? {
            let (revision, conversation) = (session.revision + 1, talk.conversation.clone());
            self.save_session(&Session { revision, conversation, writer: None, ..session });
        }
        Ok(())
    }

    /// Links the session to the strand's run, and saves it.
    fn link(
        &mut self,
        id: &Scope,
        session: &mut Session,
        access: SessionAccess,
    ) -> Result<(), Fault> {
        let (run, run_id) = ([self.strands[id].run().clone()], self.run_of(id).id.clone());
        let role = |ordinal| match (access, ordinal) {
            (SessionAccess::ReadOnly, _) => SessionRole::Context,
            (_, 0) => SessionRole::Primary,
            _ => SessionRole::Worker,
        };
        match session.links.iter_mut().find(|link| link.run_id == run_id) {
            Some(_) if access == SessionAccess::ReadOnly => {}
            Some(link) => (link.role, link.access) = (role(link.ordinal), access),
            None => {
                // The count is that of an earlier run, if this one has inherited the checkpoint.
                let count: Option<(RunId, u64)> = self.store.noted(&run, Kind::Linked, "")?;
                let ordinal = count.filter(|(of, _)| *of == run_id).map_or(0, |(_, count)| count);
                self.store.note(&run[0], Kind::Linked, "", (&run_id, ordinal + 1));
                let (role, attached_revision) = (role(ordinal), session.revision);
                session.links.push(Link { run_id, role, ordinal, access, attached_revision });
            }
        }
        self.save_session(session);
        Ok(())
    }
}
