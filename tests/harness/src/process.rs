//! Child processes that cannot outlive their owner, however it ends.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::until;

const LOG_TAIL_LINES: usize = 100;

/// Kills its process group once its input ends, which is when the owner is gone. Unlike a
/// parent-death signal, this reaches grandchildren and is not tied to the thread that spawned.
/// An orphaned group with a frozen member is sent SIGHUP first.
const GUARD_SCRIPT: &str = "trap '' HUP; read -r _; kill -s KILL 0";

/// A process in a group of its own. The group is killed on drop, and when this process dies.
pub struct Process {
    child: Child,
    guard: Child,
    program: String,
    log: Option<PathBuf>,
}

impl Process {
    /// Leaves the command's output where the command sends it.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let mut guard = Command::new("/bin/sh")
            .args(["-c", GUARD_SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let program = command.get_program().display().to_string();
        let group = Pid::from_child(&guard).as_raw_pid();
        match command.stdin(Stdio::null()).process_group(group).spawn() {
            Ok(child) => Ok(Self { child, guard, program, log: None }),
            Err(error) => {
                guard.wait()?;
                Err(error).with_context(|| format!("cannot start {program}"))
            }
        }
    }

    /// Appends its output to `log`, whose end is printed if a panic drops the process.
    pub fn spawn_logged(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let mut process = Self::spawn(command.stdout(file.try_clone()?).stderr(file))?;
        process.log = Some(log.to_owned());
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Signals the process alone, not its children. Does nothing once it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("a child can be signalled");
        }
    }

    /// `kill -9`. The process is gone when this returns.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().expect("a child can be waited for");
    }

    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    pub fn is_running(&mut self) -> bool {
        self.exit_status().is_none()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child can be waited for")
    }

    pub async fn exited(&mut self) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.program);
        until(&what, || std::future::ready(self.exit_status())).await
    }

    /// All that it has written so far.
    pub fn log(&self) -> String {
        let bytes = self.log.as_ref().and_then(|path| fs::read(path).ok());
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    /// Returns the first whole line of the log that contains `text`.
    pub async fn logged(&mut self, text: &str) -> Result<String> {
        self.until(&format!("`{text}` in the log"), |process| {
            let log = process.log();
            let mut lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            std::future::ready(lines.find(|line| line.contains(text)).map(str::to_owned))
        })
        .await
    }

    /// Like [`until`], but gives up as soon as the process ends, and then quotes its log.
    pub(crate) async fn until<T, F: Future<Output = Option<T>>>(
        &mut self,
        what: &str,
        mut probe: impl FnMut(&Self) -> F,
    ) -> Result<T> {
        let outcome = until(what, || {
            let (exit, probe) = (self.exit_status(), probe(self));
            async move { probe.await.map(Ok).or(exit.map(Err)) }
        });
        match outcome.await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(exit)) => bail!("waited for {what}, but it ended ({exit})\n{}", self.log_tail()),
            Err(error) => bail!("{error}\n{}", self.log_tail()),
        }
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
        format!("---- log of {} (pid {}) ----\n{tail}", self.program, self.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The guard is not reaped yet, so the group's id cannot have been reused.
        let _ = kill_process_group(Pid::from_child(&self.guard), Signal::KILL);
        self.kill();
        let _ = self.guard.wait();
        if std::thread::panicking() && self.log.is_some() {
            eprintln!("{}", self.log_tail());
        }
    }
}
