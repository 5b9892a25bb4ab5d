//! The OpenAPI document, and the Python tools that work from it.

use std::path::{Path, PathBuf};

use botferry_tests::{Printed, Site, assert_mentions};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    callers::done,
    routes::{NAME, furnish},
};

const REVIEW: &str = "\
dsl: 2
schema verdict:
  approved: bool

prompt question:
  Go on?

human ask:
  instructions: question
  output: verdict

tool note:
  command: \"echo kept > note.txt; echo hello\"

workflow review:
  entry: ask
  ask -> note
  note -> done
";

fn beside_tests(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// One of `python/requirements.txt`'s programs, with none of the developer's settings or proxies.
fn python_tool(name: &str, site: &Site) -> Command {
    let tools = std::env::var_os("BOTFERRY_TEST_TOOLS").expect("run the tests with `tests/run`");
    let (bin, home) = (Path::new(&tools).join("python/bin"), &*site.directory);
    let mut command = Command::new(bin.join(name));
    command.env_clear().env("PATH", bin).env("HOME", home).env("PYTHONDONTWRITEBYTECODE", "1");
    command.current_dir(home).kill_on_drop(true);
    command
}

/// Writes the served document where the tools work, as `openapi.json`.
async fn fetch_document(site: &Site) -> Value {
    let document = done(site.api().get("/api/openapi.json").await);
    site.write_local("openapi.json", document.to_string());
    document
}

/// These may take longer than any of Botferry's own commands.
async fn succeed(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    printed
}

#[tokio::test]
async fn the_committed_document_is_the_served_one() {
    let served = format!("{:#}\n", fetch_document(&Site::without_runner().await).await);
    let path = beside_tests("../docs/openapi.json");
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        std::fs::write(&path, &served).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == served;
    assert!(is_current, "run `UPDATE_EXPECTED=1 tests/run the_committed_document`");
}

#[tokio::test]
async fn every_answer_has_a_type() {
    let document = fetch_document(&Site::without_runner().await).await;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let answers = operation["responses"].as_object().unwrap();
            assert!(answers.len() > 1, "{method} {path} describes only its refusals");
            let schemas = answers.values().map(|it| &it["content"]["application/json"]["schema"]);
            assert!(schemas.into_iter().all(|schema| *schema != true), "{method} {path}");
        }
    }
}

#[tokio::test]
async fn a_generated_python_client_launches_and_follows_a_run() {
    let site = Site::cluster().await;
    site.write("review/main.bot", REVIEW);
    fetch_document(&site).await;
    site.write_local("generator.yaml", "post_hooks: []");
    let generate = "generate --path openapi.json --meta none --config generator.yaml \
                    --output-path botferry_client --fail-on-warning";
    succeed(python_tool("openapi-python-client", &site).args(generate.split(' '))).await;

    let mut follow = python_tool("python", &site);
    follow.env("PYTHONPATH", &*site.directory).arg(beside_tests("python/follow.py"));
    follow.args([site.publisher().url(), &site.settings().admin_token]);
    let seen = json!({
        "refusal": "bot_not_found",
        "fields": ["approved"],
        "last_event": "EventRunCompleted",
        "ended": ["ask", "note"],
        "logs": ["hello\n"],
        "files": ["note.txt"],
        "content": "kept\n",
        "completed": 1,
    });
    assert_eq!(Printed::by(&mut follow).await.exited(0).json(), seen);
}

/// There is no runner, so no generated source is executed, and `hooks.py` removes every address.
#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_answer_against_the_document() {
    let site = Site::without_runner().await;
    let run = furnish(&site, site.api()).await;
    fetch_document(&site).await;
    let (url, token) = (site.publisher().url(), &site.settings().admin_token);
    let options = "run openapi.json --seed 1 --max-time 60 --max-examples 25 --no-shrink \
                   --phases coverage,fuzzing --suppress-health-check all --warnings off \
                   --generation-database none --generation-with-security-parameters false \
                   --checks not_a_server_error,content_type_conformance,response_schema_conformance";
    let mut command = python_tool("schemathesis", &site);
    command.args(options.split(' ')).args(["--url", url, "--max-redirects", "0"]);
    command.args(["--header", &format!("Authorization: Bearer {token}")]);
    command.args(["--header", "Botferry-Tenant: default"]);
    command.env("SCHEMATHESIS_HOOKS", beside_tests("python/hooks.py"));
    command.envs([("SERVER_URL", url), ("RUN_ID", &run), ("NAME", NAME)]);
    let report = succeed(&mut command).await;
    println!("{report}");
    assert_mentions(report, &["generated"]);
    assert!(site.run_count().await > 1, "no request got as far as a launch");
}
