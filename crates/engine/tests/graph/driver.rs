//! A synchronous driver with a simulated clock. It holds every run to the protocol's promises.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use botferry_engine::{Reason, Tally, graph::*};
use botferry_lang::Plan;
use botferry_types::RunId;
use bytes::Bytes;
use serde_json::{Map, Value};
use tempfile::TempDir;

/// What a test launches. The collection holds one bundle, `bot`.
#[derive(Clone, Default)]
pub struct Bot {
    files: BTreeMap<String, Bytes>,
    pub inputs: Inputs,
    environment: BTreeMap<String, String>,
    /// Stands in for processes where there would be thousands.
    fake: Option<fn(&ToolCall) -> ToolResult>,
    tool_time: Duration,
    /// All that a backend would report of a call.
    model: Option<fn(&ModelCall) -> Vec<ModelNews>>,
}

pub fn bot(source: &str) -> Bot {
    Bot::default().file("main.bot", source)
}

pub fn fields(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).unwrap()
}

pub fn exited(status: i32, stdout: impl Into<Vec<u8>>) -> ToolResult {
    ToolResult::Exited { status, stdout: stdout.into(), stderr_tail: String::new() }
}

impl Bot {
    pub fn file(mut self, path: &str, text: &str) -> Self {
        self.files.insert(format!("bot/{path}"), text.to_owned().into());
        self
    }

    pub fn var(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.inputs.vars.insert(name.into(), value.into());
        self
    }

    pub fn budget(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.inputs.budget.insert(name.into(), value.into());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    pub fn fake(self, fake: fn(&ToolCall) -> ToolResult) -> Self {
        Self { fake: Some(fake), ..self }
    }

    pub fn model(self, model: fn(&ModelCall) -> Vec<ModelNews>) -> Self {
        Self { model: Some(model), ..self }
    }

    pub fn rehearse(mut self, script: Value) -> Self {
        self.inputs.rehearsal = Some(Rehearsal::read(script).unwrap());
        self
    }

    /// How far the clock moves while a tool runs.
    pub fn tool_seconds(self, seconds: u64) -> Self {
        Self { tool_time: Duration::from_secs(seconds), ..self }
    }

    pub fn plan(&self) -> Arc<Plan> {
        let compiled = botferry_lang::compile(&mut self.files.clone(), "bot/main.bot");
        Arc::new(compiled.plan.unwrap_or_else(|| panic!("{:#?}", compiled.diagnostics)))
    }

    pub fn launch(&self) -> Run {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("work")).unwrap();
        for (path, bytes) in &self.files {
            let path = home.path().join("collection").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        Run {
            bot: self.clone(),
            plan: self.plan(),
            id: "run-1".parse().unwrap(),
            session_owner: "run-1".parse().unwrap(),
            talking: Vec::new(),
            home,
            entries: Entries::new(),
            clock: Duration::ZERO,
            chaos: None,
            standing: Standing::Busy,
            log: Log::default(),
        }
    }

    /// Runs without a break.
    pub fn run_once(&self) -> Run {
        let mut run = self.launch();
        run.attempt();
        run
    }

    /// Runs with a crash after every change, and with tools that end in a random order.
    pub fn run_crashing(&self, seed: u64) -> Run {
        let mut run = self.launch();
        run.chaos = Some(fastrand::Rng::with_seed(seed));
        run.attempt();
        run
    }

    /// Runs both ways and compares them. Later attempts of the run keep crashing.
    pub fn run(&self) -> Run {
        let (steady, crashing) = (self.run_once(), self.run_crashing(1));
        assert_eq!(steady.status(), crashing.status());
        if matches!(steady.status(), "completed" | "degraded") {
            assert_eq!(steady.log.ended, crashing.log.ended);
            assert_eq!(steady.portable_outputs(), crashing.portable_outputs());
        }
        crashing
    }
}

/// What the driver has seen, over all attempts.
#[derive(Default)]
pub struct Log {
    pub started: Vec<Operation>,
    pub open: BTreeSet<String>,
    /// By key: `completed`, `failed` or `cancelled`.
    pub ended: BTreeMap<String, &'static str>,
    pub live_children: BTreeSet<RunId>,
    pub children: Vec<(RunId, Outcome, Map<String, Value>)>,
    /// The nodes whose processes ran to their end, and those that were stopped.
    pub executed: Vec<String>,
    pub stopped: Vec<String>,
    /// The calls that a backend began, and the codes of the notices.
    pub calls: Vec<ModelCall>,
    pub notices: Vec<String>,
    pub usage: Tally,
    pub in_flight_peak: usize,
    pub open_peak: usize,
    pub entries_peak: usize,
    /// For each advance, the entries and the bytes that it wrote.
    pub commits: Vec<(usize, usize)>,
}

pub struct Run {
    pub bot: Bot,
    pub plan: Arc<Plan>,
    pub id: RunId,
    pub session_owner: RunId,
    /// Calls in flight, with what each has yet to report once it has begun.
    talking: Vec<(ModelCall, Option<Vec<ModelNews>>)>,
    home: TempDir,
    pub entries: Entries,
    pub clock: Duration,
    chaos: Option<fastrand::Rng>,
    pub standing: Standing,
    pub log: Log,
}

impl Run {
    fn setting(&self) -> Setting {
        let mut environment = self.bot.environment.clone();
        environment.insert("PATH".into(), std::env::var("PATH").unwrap());
        environment.insert("PROJECT_DIR".into(), self.path_of("work"));
        Setting {
            run_id: self.id.clone(),
            session_owner: self.session_owner.clone(),
            inputs: bind_inputs(&self.plan, self.bot.inputs.clone()).unwrap(),
            environment,
            collection_dir: self.path_of("collection"),
            secrets: Default::default(),
        }
    }

    pub fn path_of(&self, name: &str) -> String {
        self.home.path().join(name).to_str().unwrap().into()
    }

    pub fn machine(&self) -> Result<Machine, Reason> {
        Machine::new(self.plan.clone(), self.setting(), self.entries.clone())
    }

    pub fn attempt(&mut self) -> &mut Self {
        let machine = self.machine().unwrap();
        self.drive(machine)
    }

    /// Answers the first question.
    pub fn answer(&mut self, values: Value) -> &mut Self {
        let question = self.questions()[0].clone();
        let mut machine = self.machine().unwrap();
        machine.answer(&question.operation_key, check_answer(&question, fields(values)).unwrap());
        self.drive(machine)
    }

    /// Continues from the checkpoint as a new run, whose clock starts at zero.
    pub fn resume(&mut self) -> &mut Self {
        self.id = format!("{}-next", self.id).parse().unwrap();
        (self.clock, self.log) = (Duration::ZERO, Log::default());
        self.attempt()
    }

    pub fn edit(&mut self, source: &str) -> &mut Self {
        self.bot = self.bot.clone().file("main.bot", source);
        self.plan = self.bot.plan();
        self
    }

    fn drive(&mut self, mut machine: Machine) -> &mut Self {
        let mut calls = Vec::new();
        let mut restored = true;
        loop {
            let (before, still_open) = (self.log.commits.len(), self.log.open.clone());
            let (said, stopped) = self.advance(&mut machine, &mut calls);
            if std::mem::take(&mut restored) {
                assert!(said.is_superset(&still_open), "an open operation was not said again");
            }
            let wake_at = match self.standing {
                Standing::Busy => None,
                Standing::Waiting { wake_at } => wake_at,
                _ => break,
            };
            if self.chaos.is_some() && self.log.commits.len() > before {
                (machine, restored) = (self.machine().unwrap(), true);
                calls.clear();
                self.talking.clear();
                continue;
            }
            stopped.iter().for_each(|ticket| machine.tool_ended(*ticket, exited(143, "")));
            if self.standing != Standing::Busy && stopped.is_empty() {
                self.pass_time(&mut machine, &mut calls, wake_at);
            }
        }
        assert!(
            calls.is_empty() && self.talking.is_empty(),
            "{:?} while a tool runs",
            self.standing
        );
        if let Standing::Ended(_) = self.standing {
            assert_eq!((&self.log.open, &self.log.live_children), (&[].into(), &[].into()));
        }
        self
    }

    /// Lets some tools end, unless a timer is due first.
    fn pass_time(
        &mut self,
        machine: &mut Machine,
        calls: &mut Vec<ToolCall>,
        at: Option<Duration>,
    ) {
        let tools_end = self.clock + self.bot.tool_time;
        if calls.is_empty() && self.talking.is_empty() || at.is_some_and(|at| at < tools_end) {
            self.clock = at.expect("the interpreter waits for nothing");
            return;
        }
        self.clock = tools_end;
        if calls.is_empty() {
            return self.talk(machine);
        }
        let mut count = 1;
        if let Some(random) = &mut self.chaos {
            random.shuffle(calls);
            count = random.usize(1..=calls.len().min(3));
        }
        for call in calls.drain(..count) {
            machine.tool_ended(call.ticket, self.execute(&call));
            self.log.executed.push(call.operation.node);
        }
    }

    /// Lets the oldest call go on to the end of its next step.
    fn talk(&mut self, machine: &mut Machine) {
        let (call, news) = self.talking.remove(0);
        let mut news = news.unwrap_or_else(|| {
            self.log.calls.push(call.clone());
            self.bot.model.expect("the bot calls a model")(&call)
        });
        let end = news.iter().position(|news| matches!(news, ModelNews::StepEnded { .. }));
        let rest = news.split_off(end.map_or(news.len(), |end| end + 1));
        news.into_iter().for_each(|news| machine.model_news(call.ticket, news));
        self.talking.extend((!rest.is_empty()).then_some((call, Some(rest))));
    }

    /// Advances once and commits. Returns the keys said to have started, and the tools to stop.
    pub fn advance(
        &mut self,
        machine: &mut Machine,
        calls: &mut Vec<ToolCall>,
    ) -> (BTreeSet<String>, Vec<Ticket>) {
        let (effects, standing) = machine.advance(self.clock);
        self.standing = standing;
        self.commit(machine.take_changes());
        let (log, mut said, mut stopped) = (&mut self.log, BTreeSet::new(), Vec::new());
        for effect in effects {
            match effect {
                Effect::OperationStarted(operation) => {
                    let Operation { key, run_id, .. } = &operation;
                    assert!(!log.ended.contains_key(key), "{operation:?} started after its end");
                    assert!(key.starts_with(run_id.as_str()) && key.len() <= 100, "{key}");
                    assert!(*run_id == self.id || log.live_children.contains(run_id));
                    assert!(said.insert(key.clone()));
                    if log.open.insert(key.clone()) {
                        log.started.push(operation);
                    }
                }
                Effect::OperationEnded(operation, ending) => {
                    assert!(log.open.remove(&operation.key), "{operation:?} was not open");
                    let ending = match ending {
                        Ending::Completed(_) => "completed",
                        Ending::Failed(_) => "failed",
                        Ending::Cancelled => "cancelled",
                    };
                    log.ended.insert(operation.key, ending);
                }
                Effect::ChildStarted { run_id, .. } => {
                    assert!(log.open.iter().any(|key| self.id.child(key) == run_id));
                    log.live_children.insert(run_id);
                }
                Effect::ChildEnded { run_id, outcome, outputs } => {
                    assert!(log.live_children.remove(&run_id));
                    log.children.push((run_id, outcome, outputs));
                }
                Effect::StartTool(call) => {
                    assert!(log.open.contains(&call.operation.key));
                    calls.push(call);
                }
                Effect::StartModel(call) => self.talking.push((*call, None)),
                Effect::Used(_, used) => log.usage += used.usage,
                Effect::Given(_, given) => assert!(log.open.contains(&given.key)),
                Effect::Published(artifact) => assert!(log.open.contains(&artifact.operation.key)),
                Effect::Notice(notice) => log.notices.push(notice.code),
                Effect::StopTool(ticket) => {
                    let tool = calls.extract_if(.., |call| call.ticket == ticket).next();
                    let model = self.talking.extract_if(.., |it| it.0.ticket == ticket).next();
                    let operation = tool.map(|it| it.operation).or(model.map(|it| it.0.operation));
                    log.stopped.push(operation.unwrap().node);
                    stopped.push(ticket);
                }
            }
            log.in_flight_peak = log.in_flight_peak.max(calls.len());
            log.open_peak = log.open_peak.max(log.open.len());
        }
        assert!(log.in_flight_peak <= TOOLS_IN_FLIGHT_MAX);
        (said, stopped)
    }

    pub fn commit(&mut self, changes: Changes) {
        if !changes.is_empty() {
            let bytes = changes.iter().filter_map(|(_, text)| text.as_ref()).map(String::len);
            self.log.commits.push((changes.len(), bytes.sum()));
        }
        for (key, text) in changes {
            match text {
                Some(text) => drop(self.entries.insert(key, text)),
                None => assert!(self.entries.remove(&key).is_some(), "{key} was never saved"),
            }
        }
        self.log.entries_peak = self.log.entries_peak.max(self.entries.len());
    }

    fn execute(&self, call: &ToolCall) -> ToolResult {
        if let Some(fake) = self.bot.fake {
            return fake(call);
        }
        let arguments = match &call.program {
            Program::Direct(arguments) => arguments.clone(),
            Program::Script(interpreter, text) => {
                fs::write(self.path_of("script"), text).unwrap();
                let program = match interpreter {
                    Interpreter::Sh => "sh",
                    Interpreter::Bash => "bash",
                    Interpreter::Node => "node",
                    Interpreter::Python => "python3",
                };
                vec![program.into(), self.path_of("script")]
            }
        };
        let output = Command::new(&arguments[0])
            .args(&arguments[1..])
            .env_clear()
            .envs(self.setting().environment)
            .envs(call.environment.clone())
            .current_dir(self.path_of("work"))
            .stdin(Stdio::null())
            .output()
            .unwrap();
        ToolResult::Exited {
            status: output.status.code().unwrap(),
            stdout: output.stdout,
            stderr_tail: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// `completed`, `degraded`, `asking`, `halted`, or a failure's code.
    pub fn status(&self) -> &str {
        match &self.standing {
            Standing::Ended(Outcome::Completed { degraded: false }) => "completed",
            Standing::Ended(Outcome::Completed { degraded: true }) => "degraded",
            Standing::Ended(Outcome::Failed(reason)) => &reason.code,
            Standing::Asking(_) => "asking",
            Standing::Halted { .. } => "halted",
            other => panic!("the run stands at {other:?}"),
        }
    }

    #[track_caller]
    pub fn expect(&self, status: &str) -> &Self {
        assert_eq!(self.status(), status, "{:?}", self.standing);
        self
    }

    #[track_caller]
    pub fn expect_failure(&self, code: &str, wording: &str) -> &Self {
        let message = &self.expect(code).reason().message;
        assert!(message.contains(wording), "{message:?} lacks {wording:?}");
        self
    }

    pub fn reason(&self) -> &Reason {
        match &self.standing {
            Standing::Ended(Outcome::Failed(reason)) | Standing::Halted { reason, .. } => reason,
            other => panic!("the run stands at {other:?}"),
        }
    }

    #[track_caller]
    pub fn questions(&self) -> &[Question] {
        match &self.standing {
            Standing::Asking(questions) => questions,
            other => panic!("the run stands at {other:?}"),
        }
    }

    /// Read from the entries alone, as the API does.
    pub fn outputs_of(&self, run_id: &RunId) -> Value {
        let output = |(key, text): (&String, &String)| {
            let node = output_node(key, &self.id, run_id)?;
            let output: Value = serde_json::from_str(text).unwrap();
            assert_eq!(output.to_string(), *text);
            Some((node, output))
        };
        self.entries.iter().filter_map(output).collect()
    }

    pub fn outputs(&self) -> Value {
        self.outputs_of(&self.id)
    }

    pub fn portable_outputs(&self) -> String {
        self.outputs().to_string().replace(&self.path_of(""), "")
    }

    /// What a node printed, in a run that has completed.
    #[track_caller]
    pub fn result(&self, node: &str) -> String {
        self.expect("completed").outputs()[node]["result"].as_str().unwrap().into()
    }

    /// The root run's nodes in the order in which they started.
    pub fn path(&self) -> String {
        let own = self.log.started.iter().filter(|operation| operation.run_id == self.id);
        own.map(|operation| operation.node.as_str()).collect::<Vec<_>>().join(" ")
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path_of(&format!("work/{file}"))).unwrap_or_default()
    }

    pub fn touch(&mut self, file: &str) -> &mut Self {
        fs::write(self.path_of(&format!("work/{file}")), "").unwrap();
        self
    }
}
