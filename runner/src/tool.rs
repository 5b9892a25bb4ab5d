//! Runs the tools of one attempt, each as a task that captures its output within a bound.
//! A call of a model is such a task too.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use botferry_engine::{
    Reason,
    graph::{Interpreter, ModelCall, ModelNews, Operation, Program, Ticket, ToolCall, ToolResult},
    lifecycle::{Log, Stream},
};
use botferry_types::{RunId, Tenant};
use botferry_warden::{Cell, CellSpec, Command, Exit, Output, Process, SpawnError, Wardens};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Runner,
    logs::StreamLog,
    model::{self, Models},
    scratch::Site,
    secrets::Trust,
};

/// Stdout becomes the node's output, which is held in memory.
const STDOUT_BYTES_MAX: usize = 16 << 20;
/// Of all the tools that one run has running.
const RUN_STDOUT_BYTES_MAX: usize = 128 << 20;
/// Stderr is only logged. This ends a tool that would print for ever.
const STDERR_BYTES_MAX: usize = 256 << 20;
/// Quoted in the reason of a failure.
const STDERR_QUOTED_BYTES_MAX: usize = 2048;
/// Between SIGTERM and SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(2);

pub enum ToolNews {
    Printed(RunId, Log),
    Ended(Ticket, ToolResult),
    Model(Ticket, ModelNews),
    /// A step of an agent has ended, and the agent waits to be told that it may go on.
    Stepped(Ticket, ModelNews, oneshot::Sender<()>),
    /// The host failed the tool, which therefore has no result.
    Lost(String),
}

/// What the tasks share.
pub struct Bench {
    cell: Cell,
    /// For `readonly` agents. It differs only in that the workspace cannot be written.
    readonly_cell: OnceLock<Cell>,
    wardens: Wardens,
    writable: [String; 4],
    site: String,
    pub workspace: PathBuf,
    pub environment: Vec<(String, String)>,
    pub news: mpsc::Sender<ToolNews>,
    pub models: Arc<Models>,
    pub tenant: Tenant,
    pub trust: Trust,
    stdout_bytes: AtomicUsize,
}

pub struct Tools {
    bench: Arc<Bench>,
    news: mpsc::Receiver<ToolNews>,
    tasks: JoinSet<()>,
    running: HashMap<Ticket, CancellationToken>,
    /// Those of `running` that are between two steps.
    parked: HashMap<Ticket, oneshot::Sender<()>>,
    interrupt: CancellationToken,
}

impl Tools {
    pub fn new(
        runner: &Runner,
        tenant: Tenant,
        site: &Site,
        environment: &BTreeMap<String, String>,
        interrupt: CancellationToken,
    ) -> Self {
        let (wardens, writable) = (runner.wardens.clone(), site.writable());
        let cell = open_cell(&wardens, site.path(), writable.iter());
        let (sender, news) = mpsc::channel(16);
        let (site, workspace) = (site.path().into(), site.workspace().into());
        let environment = environment.clone().into_iter().collect();
        let bench = Arc::new(Bench {
            cell,
            readonly_cell: OnceLock::new(),
            wardens,
            writable,
            models: runner.models.clone(),
            tenant,
            trust: Trust::default(),
            site,
            workspace,
            environment,
            news: sender,
            stdout_bytes: 0.into(),
        });
        Self {
            bench,
            news,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            parked: HashMap::new(),
            interrupt,
        }
    }

    pub fn entrust(&mut self, trust: Trust) {
        Arc::get_mut(&mut self.bench).expect("no task has started").trust = trust;
    }

    pub fn start(&mut self, call: ToolCall) {
        let (bench, stop) = (self.bench.clone(), self.interrupt.child_token());
        self.running.insert(call.ticket, stop.clone());
        self.tasks.spawn(async move {
            let ticket = call.ticket;
            let news = match bench.run(call, stop).await {
                Ok(result) => ToolNews::Ended(ticket, result),
                Err(reason) => ToolNews::Lost(reason),
            };
            let _ = bench.news.send(news).await;
        });
    }

    pub fn start_model(&mut self, call: Box<ModelCall>) {
        let (bench, stop) = (self.bench.clone(), self.interrupt.child_token());
        self.running.insert(call.ticket, stop.clone());
        self.tasks.spawn(async move {
            let _ = bench.news.send(model::run(&bench, &call, stop).await).await;
        });
    }

    pub fn park(&mut self, ticket: Ticket, go_on: oneshot::Sender<()>) {
        self.parked.insert(ticket, go_on);
    }

    /// Lets the agents take their next steps.
    pub fn unpark(&mut self) {
        self.parked.drain().for_each(|(_, go_on)| _ = go_on.send(()));
    }

    pub fn any_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// Whether stopping now would throw work away.
    pub fn any_working(&self) -> bool {
        self.running.len() > self.parked.len()
    }

    pub fn stop(&self, ticket: Ticket) {
        self.running.get(&ticket).inspect(|stop| stop.cancel());
    }

    pub fn any_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> ToolNews {
        loop {
            tokio::select! {
                biased;
                Some(news) = self.news.recv() => return self.note(news),
                Some(joined) = self.tasks.join_next() => if let Err(error) = joined {
                    return ToolNews::Lost(error.to_string());
                },
            }
        }
    }

    pub fn next_if_ready(&mut self) -> Option<ToolNews> {
        self.news.try_recv().ok().map(|news| self.note(news))
    }

    fn note(&mut self, news: ToolNews) -> ToolNews {
        if let ToolNews::Ended(ticket, _) | ToolNews::Model(ticket, ModelNews::Ended(_)) = &news {
            self.running.remove(ticket);
            self.parked.remove(ticket);
        }
        news
    }

    /// Kills the attempt's processes, and tells whether that is sure to have reached them all.
    pub async fn close(mut self) -> bool {
        self.tasks.shutdown().await;
        let bench = Arc::into_inner(self.bench).expect("every task has ended");
        let mut is_deserted = true;
        for cell in [bench.cell].into_iter().chain(bench.readonly_cell.into_inner()) {
            is_deserted &= cell.close().await;
        }
        is_deserted
    }
}

fn open_cell<'a>(
    wardens: &Wardens,
    site: &str,
    writable: impl Iterator<Item = &'a String>,
) -> Cell {
    let writable = writable.map(PathBuf::from).collect();
    wardens.open(CellSpec { writable, readable: vec![site.into()] })
}

fn aborted(code: &str, message: impl Into<String>) -> ToolResult {
    ToolResult::Aborted(Reason::new(code, message))
}

impl Bench {
    pub fn cell_for(&self, is_readonly: bool) -> &Cell {
        if !is_readonly {
            return &self.cell;
        }
        let writable =
            self.writable.iter().filter(|path| self.workspace.as_os_str() != path.as_str());
        self.readonly_cell.get_or_init(|| open_cell(&self.wardens, &self.site, writable))
    }

    async fn run(&self, call: ToolCall, stop: CancellationToken) -> Result<ToolResult, String> {
        let ToolCall { ticket, operation, program, environment } = call;
        // A file has no size limit, and unlike an argument it is not shown to other processes.
        let script = format!("{}/script-{}", self.site, ticket.0);
        let (argv, wrote_script) = match program {
            Program::Direct(argv) => (argv, false),
            Program::Script(interpreter, text) => {
                if let Err(error) = fs::write(&script, text) {
                    return Ok(aborted(
                        "TOOL_NOT_STARTED",
                        format!("cannot write the script: {error}"),
                    ));
                }
                (command_line(interpreter, &script), true)
            }
        };
        let env = [self.environment.clone(), environment].concat();
        let result = match self.cell.spawn(Command { argv, env, cwd: self.workspace.clone() }).await
        {
            Ok(process) => self.follow(process, &operation, stop).await,
            Err(error) => self.explain(error, &operation).await,
        };
        if wrote_script {
            let _ = fs::remove_file(script);
        }
        result
    }

    /// A command that ran without a shell fails as it would have in one.
    async fn explain(
        &self,
        error: SpawnError,
        operation: &Operation,
    ) -> Result<ToolResult, String> {
        let status = match error {
            SpawnError::NotFound { .. } => 127,
            SpawnError::NotExecutable { .. } | SpawnError::ArgumentsTooLong => 126,
            SpawnError::Directory { .. } | SpawnError::Invalid { .. } => {
                return Ok(aborted("TOOL_NOT_STARTED", error.to_string()));
            }
            SpawnError::Lapsed | SpawnError::Warden { .. } => return Err(error.to_string()),
        };
        let stderr_tail = self.trust.masker.text(error.to_string());
        self.log(operation, Stream::Stderr, format!("{stderr_tail}\n")).await;
        Ok(ToolResult::Exited { status, stdout: Vec::new(), stderr_tail })
    }

    async fn follow(
        &self,
        mut process: Process,
        operation: &Operation,
        stop: CancellationToken,
    ) -> Result<ToolResult, String> {
        let [mut out, mut err] = [Stream::Stdout, Stream::Stderr]
            .map(|stream| (StreamLog::new(stream), self.trust.masker.stream()));
        let (mut stdout, mut stderr_bytes, mut is_stopping) = (Vec::new(), 0, false);
        let mut excess = None;
        // Sent from the same `select` that hears `stop`, so a slow commit cannot delay a signal.
        let mut unsent = None;
        let exit = loop {
            let output = tokio::select! {
                biased;
                () = stop.cancelled(), if !is_stopping => {
                    process.stop(if excess.is_some() { Duration::ZERO } else { STOP_GRACE });
                    is_stopping = true;
                    continue;
                }
                room = self.news.reserve(), if unsent.is_some() => {
                    room.ok().zip(unsent.take()).into_iter().for_each(|(room, news)| room.send(news));
                    continue;
                }
                output = process.next(), if unsent.is_none() => output,
            };
            let ((log, masking), bytes) = match output {
                Output::Exited(exit) => break exit,
                Output::Stdout(bytes) => {
                    excess = excess.or_else(|| self.keep(&mut stdout, &bytes));
                    (&mut out, bytes)
                }
                Output::Stderr(bytes) => {
                    stderr_bytes += bytes.len();
                    if stderr_bytes > STDERR_BYTES_MAX {
                        excess = Some(("stderr", STDERR_BYTES_MAX));
                    }
                    (&mut err, bytes)
                }
            };
            if excess.is_some() {
                stop.cancel();
            }
            unsent =
                printed(operation, log.stream, log.push(&masking.push(bytes.into(), false), false));
        };
        self.stdout_bytes.fetch_sub(stdout.len(), Relaxed);
        for (log, masking) in [&mut out, &mut err] {
            self.log(operation, log.stream, log.push(&masking.push(Vec::new(), true), true)).await;
        }
        let status = match (exit, excess) {
            (Exit::Lapsed, _) => return Err("the tool was killed with its warden or lease".into()),
            (_, Some((stream, bytes_max))) => {
                let message = format!("the tool printed over {} MiB to {stream}", bytes_max >> 20);
                return Ok(aborted("OUTPUT_TOO_LARGE", message));
            }
            (Exit::Code(code), _) => code,
            (Exit::Signal(signal), _) => 128 + signal,
        };
        let stderr_tail = err.0.tail(STDERR_QUOTED_BYTES_MAX).to_owned();
        Ok(ToolResult::Exited { status, stdout: self.trust.masker.bytes(stdout), stderr_tail })
    }

    /// Adds to a tool's stdout, or names the limit that this would pass.
    fn keep(&self, stdout: &mut Vec<u8>, bytes: &[u8]) -> Option<(&'static str, usize)> {
        let add =
            |held: usize| Some(held + bytes.len()).filter(|held| *held <= RUN_STDOUT_BYTES_MAX);
        if stdout.len() + bytes.len() > STDOUT_BYTES_MAX {
            Some(("stdout", STDOUT_BYTES_MAX))
        } else if self.stdout_bytes.fetch_update(Relaxed, Relaxed, add).is_err() {
            Some(("stdout, together with the tools beside it", RUN_STDOUT_BYTES_MAX))
        } else {
            stdout.extend_from_slice(bytes);
            None
        }
    }

    pub async fn log(&self, operation: &Operation, stream: Stream, text: String) {
        if let Some(news) = printed(operation, stream, text) {
            let _ = self.news.send(news).await;
        }
    }
}

fn printed(operation: &Operation, stream: Stream, text: String) -> Option<ToolNews> {
    let log = (!text.is_empty()).then(|| Log { node: operation.node.clone(), stream, text })?;
    Some(ToolNews::Printed(operation.run_id.clone(), log))
}

fn command_line(interpreter: Interpreter, script: &str) -> Vec<String> {
    // Read from stdin, a script finds modules from the working directory, as if it lay there. It
    // is read whole before it runs, so it finds stdin empty all the same.
    let from_stdin = |program| vec!["sh", "-c", r#"exec "$0" - < "$1""#, program, script];
    let words = match interpreter {
        Interpreter::Sh => vec!["sh", script],
        Interpreter::Bash => vec!["bash", script],
        Interpreter::Node => from_stdin("node"),
        Interpreter::Python => from_stdin("python3"),
    };
    words.into_iter().map(String::from).collect()
}
