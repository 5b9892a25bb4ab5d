//! What the tests share: a cluster with a publisher and a witness, and bots that report to it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Output,
};

use botferry_harness::{
    Api, Cluster, Held, PATIENCE, Server, ServerBuilder, Services, Witness, until,
};
use serde_json::{Value, json};

/// For a runner that is going to be lost. A busy host still renews it in time.
pub const SHORT_LEASE: &str = "4s";

/// A node's name and its bash command, in which `tell` and `ask` reach the witness.
pub type Step<'a> = (&'a str, &'a str);

/// The middle step is held, and each step leaves its name in `trail`.
pub const THREE_STEPS: [Step; 3] = [
    ("first", "tell first; echo first >> trail"),
    ("second", "echo second >> trail; ask second"),
    ("third", "tell third; echo third >> trail; cat trail"),
];

fn tools(steps: &[Step]) -> String {
    let tool = |(node, command): &Step| {
        format!("tool {node}:\n  command: `. \"$BUNDLE_DIR/witness.sh\"; {command}`\n\n")
    };
    steps.iter().map(tool).collect()
}

fn edges(from: &[Step], to: &str) -> String {
    let nodes: Vec<&str> = from.iter().map(|(node, _)| *node).chain([to]).collect();
    nodes.windows(2).map(|pair| format!("  {} -> {}\n", pair[0], pair[1])).collect()
}

pub fn chain(steps: &[Step]) -> String {
    let (tools, entry, edges) = (tools(steps), steps[0].0, edges(steps, "done"));
    format!("{tools}workflow w:\n  entry: {entry}\n  worktree: none\n{edges}")
}

/// Runs `branch` beside `child.bot`, and then prints every file of the workspace.
fn branch_beside_child(branch: &[Step]) -> String {
    let (tools, head, edges) = (tools(branch), branch[0].0, edges(branch, "join"));
    format!(
        "router split:\n  mode: fan_out_all\n\n{tools}\
         subbot child:\n  source: \"child.bot\"\n  isolated: true\n\n\
         tool join:\n  await: wait_all\n  command: `cat -- *`\n\n\
         workflow w:\n  entry: split\n  worktree: none\n  split -> {head}\n  split -> child\n\
         {edges}  child -> join\n  join -> done\n"
    )
}

/// Writes a bundle whose tools can report to `witness`.
pub fn write_bot(directory: &Path, witness: &Witness, source: &str) {
    fs::create_dir_all(directory).unwrap();
    fs::write(directory.join("witness.sh"), witness.script()).unwrap();
    fs::write(directory.join("main.bot"), source).unwrap();
}

pub struct Stage {
    pub publisher: Server,
    pub witness: Witness,
    pub cluster: Cluster,
}

impl Stage {
    pub async fn new() -> Self {
        Self::on(&shared()).await
    }

    pub async fn on(services: &Services) -> Self {
        let cluster = Cluster::new(services).await.unwrap();
        let publisher = cluster.start_publisher().await.unwrap();
        Self { publisher, witness: Witness::start().await.unwrap(), cluster }
    }

    pub fn api(&self) -> &Api {
        self.publisher.api()
    }

    pub async fn runner(&self) -> Server {
        self.runner_with(&[]).await
    }

    pub async fn short_lived_runner(&self) -> Server {
        self.runner_with(&[("BOTFERRY_LEASE", SHORT_LEASE)]).await
    }

    pub async fn runner_with(&self, settings: &[(&str, &str)]) -> Server {
        start(self.cluster.runner().unwrap(), settings).await
    }

    /// Puts a bot into the catalog, and gives its directory.
    pub fn bot(&self, name: &str, source: &str) -> PathBuf {
        let directory = self.cluster.catalog.join(name);
        write_bot(&directory, &self.witness, source);
        directory
    }

    pub fn parallel_bot(&self, name: &str, branch: &[Step], child: &[Step]) {
        let directory = self.bot(name, &branch_beside_child(branch));
        fs::write(directory.join("child.bot"), chain(child)).unwrap();
    }

    pub async fn launch(&self, bot: &str) -> String {
        self.launch_with(json!({"bot": bot})).await
    }

    pub async fn launch_with(&self, launch: Value) -> String {
        self.api().launch(&launch).await.unwrap()
    }

    /// Launches a new bot that is named after its first step.
    pub async fn launch_chain(&self, steps: &[Step<'_>]) -> String {
        self.bot(steps[0].0, &chain(steps));
        self.launch(steps[0].0).await
    }

    pub async fn held(&self, note: &str) -> Held {
        self.witness.held(note).await.unwrap()
    }

    /// Gives the id of the run that continues.
    pub async fn steer(&self, run_id: &str, verb: &str) -> String {
        self.steer_with(run_id, verb, json!({})).await
    }

    pub async fn steer_with(&self, run_id: &str, verb: &str, body: Value) -> String {
        let reply = self.api().post(&format!("/api/runs/{run_id}/{verb}"), &body).await.unwrap();
        id_of(&reply.success().unwrap())
    }

    pub async fn show(&self, run_id: &str) -> Value {
        self.api().show(run_id).await.unwrap()
    }

    /// Waits until the run ends or pauses, which must be as `status`.
    pub async fn settles(&self, run_id: &str, status: &str) -> Value {
        let run = self.api().wait(run_id).await.unwrap();
        assert_eq!(run["status"], status, "{run:#}");
        run
    }

    /// Waits until the run shows `status`, and sits out any error of the API.
    pub async fn reaches(&self, run_id: &str, status: &str) {
        let probe = || async {
            self.api().show(run_id).await.ok().filter(|run| run["status"] == status).map(drop)
        };
        until(&format!("run {run_id} to be {status}"), probe).await.unwrap();
    }

    /// Lets a run of [`THREE_STEPS`] finish, and checks its files.
    pub async fn finishes_three_steps(&self, run_id: &str, second: Held) -> Value {
        second.release().await;
        let run = self.settles(run_id, "completed").await;
        assert_eq!(result(&run, "third"), "first\nsecond\nthird");
        run
    }

    /// All pages of a run's `events`, `logs` or `files`.
    pub async fn list(&self, run_id: &str, name: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), Some("0".to_owned()));
        while let Some(from) = cursor {
            let reply = self.api().get(&format!("/api/runs/{run_id}/{name}?cursor={from}")).await;
            let mut page = reply.unwrap().success().unwrap();
            items.append(page[name].as_array_mut().unwrap());
            cursor = page["next_cursor"].as_str().map(String::from);
        }
        items
    }

    /// The codes of the run's notices.
    pub async fn notices(&self, run_id: &str) -> Vec<String> {
        let events = self.list(run_id, "events").await;
        let notices = events.iter().filter(|event| event["type"] == "notice");
        notices.map(|event| text(&event["data"]["code"]).to_owned()).collect()
    }

    pub async fn cli(&self, arguments: &[&str]) -> Output {
        in_time(self.cluster.remote_cli(&self.publisher).unwrap().args(arguments).output()).await
    }
}

/// Fails the test rather than hang it.
pub async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap().unwrap()
}

pub fn shared() -> Services {
    Services::from_env().unwrap()
}

pub async fn start(server: ServerBuilder, settings: &[(&str, &str)]) -> Server {
    let server = settings.iter().fold(server, |server, (name, value)| server.env(name, value));
    server.start().await.unwrap()
}

pub async fn probe(server: &Server, path: &str) -> u16 {
    server.api().get(path).await.unwrap().status
}

/// Waits until the server is not ready, and checks that it is alive all the same.
pub async fn turns_unready(server: &Server) {
    let unready = || async { (probe(server, "/readyz").await == 503).then_some(()) };
    until("readiness to fail", unready).await.unwrap();
    assert_eq!(probe(server, "/healthz").await, 200);
}

/// The directories of attempts in a runner's scratch.
pub fn attempt_directories(scratch: &Path) -> Vec<PathBuf> {
    fs::read_dir(scratch.join("runs")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub fn cached_layers(scratch: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(scratch.join("cache/default")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// The JSON document of a command that exited with `status`.
pub fn document(output: &Output, status: i32) -> Value {
    assert_eq!(output.status.code(), Some(status), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub fn id_of(run: &Value) -> String {
    text(&run["run_id"]).to_owned()
}

pub fn result<'a>(run: &'a Value, node: &str) -> &'a str {
    text(&run["outputs"][node]["result"])
}

pub fn attempts(run: &Value) -> usize {
    run["attempts"].as_array().unwrap().len()
}

pub fn sorted(mut notes: Vec<String>) -> Vec<String> {
    notes.sort();
    notes
}
