//! The warden's life: one thread that starts tools, reports their ends and keeps the deadline.
//!
//! It never waits for the runner, which may be frozen. However the loop ends, the cell is killed first.

use std::convert::Infallible;
use std::io::{self, ErrorKind, Read, Write};
use std::iter;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use rustix::stdio::stdin as control;

use crate::confine::Confinement;
use crate::wire::{self, Moment, Order, Reply, Request};
use crate::{CellSpec, Command, Exit, Policy, SpawnError, descendants, launch, sys};

/// Some systems refuse a longer timeout.
const SLEEP_MAX: Duration = Duration::from_secs(24 * 60 * 60);

/// Makes this process a warden, whose control socket is its standard input.
pub(crate) fn watch_cells(policy: Policy) -> io::Result<Infallible> {
    Warden::new(policy)?.serve()
}

struct Warden {
    /// An error refuses every tool.
    confinement: Result<Option<Confinement>, SpawnError>,
    /// Readable after a child has ended.
    child_bell: UnixStream,
    deadline: Moment,
    cell: u64,
    admitted: u64,
    /// The deadline has cost this cell a process.
    lapsed: bool,
    /// What this cell's tools may open. Made for its first tool.
    ruleset: Option<Rc<OwnedFd>>,
    tools: Vec<Tool>,
    groups: Vec<Group>,
}

/// A tool whose end the runner still waits for.
struct Tool {
    socket: UnixStream,
    /// The start of a request whose end has not arrived.
    inbox: Vec<u8>,
    stage: Stage,
}

enum Stage {
    Admitted { stdio: [OwnedFd; 3] },
    Running(Pid),
}

/// A tool's process group. Forgotten once it is empty, because its id may then be reused.
struct Group {
    id: Pid,
    kill_at: Moment,
}

impl Tool {
    fn reply(&self, reply: &Reply) {
        // Replies are too few and short to fill the socket, and a runner that hung up wants none.
        if let Ok(line) = wire::line(reply) {
            let _ = (&self.socket).write_all(&line);
        }
    }
}

impl Warden {
    fn new(policy: Policy) -> io::Result<Self> {
        rustix::process::setsid()?;
        let child_bell = sys::take_over_signals()?;
        #[cfg(target_os = "linux")]
        {
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
            // The CLI's allocator turns them off for its process, which tools would inherit.
            let _ = rustix::thread::disable_transparent_huge_pages(false);
        }
        let confinement =
            policy.confine.then(|| Confinement::enter(policy)).transpose().map_err(cannot_confine);
        let (deadline, tools, groups) = (Moment::now(), vec![], vec![]);
        Ok(Self {
            confinement,
            child_bell,
            deadline,
            cell: 0,
            admitted: 0,
            lapsed: false,
            ruleset: None,
            tools,
            groups,
        })
    }

    fn serve(mut self) -> io::Result<Infallible> {
        loop {
            let ready = self.sleep()?;
            // Ends come first, so a tool that finished in time keeps its own result.
            if ready[0] {
                self.report_ends();
            }
            if ready[1] {
                self.obey_orders()?;
            }
            self.keep_time();
            // Tools may have come and gone since `sleep`, and a read that finds nothing is harmless.
            if ready[1..].contains(&true) {
                self.hear_tools();
            }
        }
    }

    /// Tells which are ready: the bell, the control socket, then each tool's socket.
    fn sleep(&self) -> io::Result<Vec<bool>> {
        let mut fds = vec![
            PollFd::new(&self.child_bell, PollFlags::IN),
            PollFd::from_borrowed_fd(control(), PollFlags::IN),
        ];
        fds.extend(self.tools.iter().map(|tool| PollFd::new(&tool.socket, PollFlags::IN)));
        let deadline = if self.has_processes() { self.deadline } else { Moment::NEVER };
        let wake_at = self.groups.iter().map(|group| group.kill_at).fold(deadline, Moment::min);
        let timeout = wake_at.remaining().min(SLEEP_MAX).try_into().map_err(io::Error::other)?;
        match poll(&mut fds, Some(&timeout)) {
            Ok(_) => Ok(fds.iter().map(|fd| !fd.revents().is_empty()).collect()),
            Err(Errno::INTR) => Ok(vec![true, false]),
            Err(error) => Err(error.into()),
        }
    }

    fn has_processes(&self) -> bool {
        !self.groups.is_empty() || descendants::any_child()
    }

    fn report_ends(&mut self) {
        descendants::silence(&self.child_bell);
        let ends: Vec<_> = iter::from_fn(descendants::reap).collect();
        self.groups.retain(|group| test_kill_process_group(group.id).is_ok());
        let is_empty = !self.has_processes();
        for (pid, status) in ends {
            let exit = status
                .terminating_signal()
                .map(Exit::Signal)
                .or(status.exit_status().map(Exit::Code));
            // A tool that asks to be traced reports its stops here too.
            let Some(exit) = exit else { continue };
            let is_it = |tool: &Tool| matches!(tool.stage, Stage::Running(main) if main == pid);
            if let Some(at) = self.tools.iter().position(is_it) {
                let tool = self.tools.remove(at);
                let empty_after = (is_empty && self.tools.is_empty()).then_some(self.admitted);
                tool.reply(&Reply::Exited(exit, empty_after));
            }
        }
    }

    fn obey_orders(&mut self) -> io::Result<()> {
        loop {
            match Order::receive(control()) {
                Ok(Order::PermitUntil(deadline)) => self.deadline = deadline,
                Ok(Order::Admit(cell, [socket, stdio @ ..])) => {
                    if cell != self.cell {
                        (self.cell, self.lapsed, self.ruleset) = (cell, false, None);
                    }
                    self.admitted += 1;
                    let socket = UnixStream::from(socket);
                    socket.set_nonblocking(true)?;
                    self.tools.push(Tool {
                        socket,
                        inbox: vec![],
                        stage: Stage::Admitted { stdio },
                    });
                }
                Ok(Order::Close) => {
                    self.kill_cell();
                    rustix::io::write(control(), &[0])?;
                }
                Ok(Order::Fork(_) | Order::Release(_)) => return Err(ErrorKind::InvalidData.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    fn keep_time(&mut self) {
        if self.deadline.has_passed() && self.has_processes() {
            self.lapsed = true;
            self.kill_cell();
        }
        for group in self.groups.iter_mut().filter(|group| group.kill_at.has_passed()) {
            let _ = kill_process_group(group.id, Signal::KILL);
            group.kill_at = Moment::NEVER;
        }
    }

    fn hear_tools(&mut self) {
        let mut tools = std::mem::take(&mut self.tools);
        tools.retain_mut(|tool| self.hear(tool));
        self.tools = tools;
    }

    /// Acts on the tool's complete requests, and tells whether the runner still waits for it.
    fn hear(&mut self, tool: &mut Tool) -> bool {
        let known_bytes = tool.inbox.len();
        let read = (&tool.socket).read_to_end(&mut tool.inbox);
        let hung_up = !read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let last_newline = tool.inbox[known_bytes..].iter().rposition(|&byte| byte == b'\n');
        let unfinished =
            tool.inbox.split_off(last_newline.map_or(tool.inbox.len(), |at| known_bytes + at + 1));
        let requests = if last_newline.is_some() {
            std::mem::replace(&mut tool.inbox, unfinished)
        } else {
            vec![]
        };

        for request in
            serde_json::Deserializer::from_slice(&requests).into_iter().map_while(Result::ok)
        {
            match (request, &tool.stage) {
                (Request::Start { cell, command }, Stage::Admitted { stdio }) if !hung_up => {
                    match self.start(&cell, &command, stdio) {
                        Ok(pid) => tool.stage = Stage::Running(pid),
                        Err(error) => {
                            tool.reply(&Reply::Refused(error));
                            return false;
                        }
                    }
                    tool.reply(&Reply::Started);
                }
                (Request::Stop { grace }, _) => {
                    if let Some(group) = self.group_of(tool) {
                        let _ = kill_process_group(group.id, Signal::TERM);
                        // A stopped process handles nothing until it is continued.
                        let _ = kill_process_group(group.id, Signal::CONT);
                        group.kill_at = group.kill_at.min(Moment::now().after(grace));
                    }
                }
                (Request::Start { .. }, _) => {}
            }
        }
        if hung_up
            && let Some(group) = self.group_of(tool).filter(|group| group.kill_at == Moment::NEVER)
        {
            group.kill_at = Moment::now();
        }
        !hung_up
    }

    fn group_of(&mut self, tool: &Tool) -> Option<&mut Group> {
        self.groups
            .iter_mut()
            .find(|group| matches!(tool.stage, Stage::Running(main) if main == group.id))
    }

    fn start(
        &mut self,
        cell: &CellSpec,
        command: &Command,
        stdio: &[OwnedFd; 3],
    ) -> Result<Pid, SpawnError> {
        let confinement = self.confinement.as_mut().map_err(|error| error.clone())?;
        if self.lapsed || self.deadline.has_passed() {
            return Err(SpawnError::Lapsed);
        }
        if let (Some(confinement), None) = (confinement, &self.ruleset) {
            self.ruleset = confinement.prepare(cell).map_err(cannot_confine)?;
        }
        let id = launch::start(command, stdio, self.ruleset.as_deref(), self.deadline)?;
        self.groups.push(Group { id, kill_at: Moment::NEVER });
        Ok(id)
    }

    fn kill_cell(&mut self) {
        descendants::kill_all(self.groups.drain(..).map(|group| group.id), &self.child_bell);
        self.tools.drain(..).for_each(|tool| tool.reply(&Reply::Exited(Exit::Lapsed, None)));
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        self.kill_cell();
    }
}

fn cannot_confine(error: io::Error) -> SpawnError {
    SpawnError::warden(format!("cannot confine tools: {error}"))
}
