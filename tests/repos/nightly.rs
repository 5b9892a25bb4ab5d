//! One schedule, or one batch, over many repositories.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::symlink,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use botferry_harness::{Answer, GitRepo, GitServer, Prompt, Provider, until};
use botferry_tests::{Site, assert_mentions, column, id, one_tool};
use serde_json::{Value, json};

use crate::support::trust;

const REPOSITORIES: usize = 40;

/// A project whose branch `bump` raises a dependency that its code does not suit yet.
fn project(server: &GitServer, number: usize) -> GitRepo {
    let repo = server.create(&format!("team/app-{number}")).unwrap();
    let files = [
        ("requirements.txt", "tides==1.0\n"),
        ("app.py", &format!("tides.old_name({number})\n")),
        ("check.sh", "grep -q new_name app.py\n"),
    ];
    repo.commit("main", &files).unwrap();
    repo.commit("bump", &[("requirements.txt", "tides==2.0\n")]).unwrap();
    repo
}

fn is_adapting(prompt: &Prompt) -> bool {
    prompt.tools().contains(&"file_edit")
}

/// The judge accepts only a bump that it has seen in the diff.
fn model(prompt: &Prompt) -> Answer {
    let edit = json!({"file_path": "app.py", "old_string": "old_name", "new_string": "new_name"});
    match (is_adapting(prompt), prompt.tool_results().first()) {
        (false, None) => Answer::call("git_diff", json!({"revision": "origin/HEAD...HEAD"})),
        (false, Some(diff)) => {
            Answer::json(json!({"is_acceptable": diff.contains("+tides==2.0"), "grounds": diff}))
        }
        (true, None) => Answer::call("file_edit", edit)
            .and_call("bash", json!({"command": "env; git config --list; git remote -v"})),
        (true, Some(_)) => Answer::json(json!({"subject": "Follow tides to 2.0"})),
    }
}

fn files_below(directory: &Path, found: &mut Vec<(String, String)>) {
    for path in fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() && !path.is_symlink() {
            files_below(&path, found);
        } else if let Ok(content) = fs::read(&path) {
            found.push((path.display().to_string(), String::from_utf8_lossy(&content).into()));
        }
    }
}

#[tokio::test]
async fn one_schedule_leaves_a_branch_on_forty_repositories_though_a_runner_dies() {
    let (site, provider) = (Site::without_runner().await, Provider::start().await.unwrap());
    let server = GitServer::start().await.unwrap();
    trust(&site, &server).await;
    site.text(0, "secrets grant anthropic").await;
    let repos: Vec<_> = (0..REPOSITORIES).map(|number| project(&server, number)).collect();
    let lines: String = repos.iter().map(|repo| format!("{}\r\n", repo.url())).collect();
    let gone = format!("http://{}/team/gone.git", server.host());
    site.write_local("repos.txt", format!("\u{feff}# Ours\r\n{gone}\r\n\r\n{lines}"));
    site.write_local("check.txt", "sh check.sh");
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
    symlink(examples, site.directory.join("examples")).unwrap();
    site.text(0, "bots push examples/bump-review").await;

    // The first agent that has made its edit waits there, to die with its runner.
    let is_first = AtomicBool::new(true);
    provider.respond(move |prompt| {
        let has_edited = is_adapting(prompt) && !prompt.tool_results().is_empty();
        if has_edited && is_first.swap(false, SeqCst) {
            model(prompt).held()
        } else {
            model(prompt)
        }
    });
    let start_runner = async || {
        let mut runner = site.settings().runner().unwrap().env("BOTFERRY_SLOTS", "6");
        runner.command().envs(provider.env());
        runner.start().await.unwrap()
    };
    let mut doomed = start_runner().await;
    let launch =
        "bump-review --repos repos.txt --ref bump --push adapted --var-file check=check.txt";
    site.text(0, &format!("schedules create nightly {launch} --cron @yearly")).await;
    let fired = site.json(1, "schedules trigger nightly").await;
    let (refused, launched) = fired["runs"].as_array().unwrap().split_first().unwrap();
    assert_eq!((&refused["part"], &refused["status"]), (&json!(gone), &json!("refused")));
    let _held = provider.held().await.unwrap();
    doomed.kill();
    let survivor = start_runner().await;

    let mut recovered = 0;
    for (number, (repo, part)) in repos.iter().zip(launched).enumerate() {
        let run = site.api().wait(id(part)).await.unwrap();
        assert_eq!(run["status"], "completed", "{run:#}");
        recovered += usize::from(run["attempts"].as_array().unwrap().len() > 1);
        let git = |words: &str| repo.git(&Vec::from_iter(words.split(' '))).unwrap();
        assert_eq!(git("log --format=%s bump..adapted"), "Follow tides to 2.0");
        assert_eq!(git("diff --name-only bump adapted"), "app.py");
        assert_eq!(git("show adapted:app.py"), format!("tides.new_name({number})"));
    }
    assert!(launched.len() == REPOSITORIES && recovered > 0);
    let usage = site.json(0, "usage --by repo").await;
    assert_eq!(BTreeSet::from_iter(column(&usage["groups"], "repo")).len(), REPOSITORIES);

    // The dead runner's workspaces are as it left them.
    let mut texts = site.stored_texts().await;
    files_below(&site.directory.join("."), &mut texts);
    assert!(texts.iter().any(|(place, _)| place.ends_with("/workspace/.git/config")));
    let logs = [doomed.log(), survivor.log(), site.publisher().log()];
    texts.extend(logs.map(|log| ("a log".into(), log)));
    texts.extend(provider.prompts().iter().map(|it| ("a prompt".into(), it.body.to_string())));
    let sent = server.requests().into_iter().find_map(|request| request.authorization).unwrap();
    let encoded = sent.strip_prefix("Basic ").unwrap();
    assert!(BASE64_STANDARD.decode(encoded).unwrap().ends_with(server.token().as_bytes()));
    for (place, text) in texts {
        assert!(!text.contains(server.token()) && !text.contains(encoded), "it is in {place}");
    }
}

#[tokio::test]
async fn a_list_gives_each_repository_its_own_turn_and_its_own_answer() {
    let (site, server) = (Site::without_runner().await, GitServer::start().await.unwrap());
    trust(&site, &server).await;
    let [a, b] = [0, 1].map(|number| project(&server, number));
    site.write("b/main.bot", one_tool("true"));
    site.write_local("repos.txt", format!("{0} bump\n{0} absent\n{1}\n", a.url(), b.url()));

    let launch = "launch b --repos repos.txt --idempotency-key tonight";
    let (first, again) = (site.json(1, launch).await, site.json(1, launch).await);
    let each = |reply: &Value, pointer| {
        let results = reply["results"].as_array().unwrap().iter();
        json!(Vec::from_iter(results.map(|result| result.pointer(pointer))))
    };
    assert_eq!(each(&first, "/run/repository/branch"), json!(["bump", null, "main"]));
    assert_eq!(each(&first, "/refusal/error_code"), json!([null, "repo_ref_unknown", null]));
    assert_eq!(each(&again, "/run/run_id"), each(&first, "/run/run_id"));
    site.refused("invalid_request", "run b --repos repos.txt").await;

    site.text(0, "schedules create s b --cron @yearly --repos repos.txt").await;
    let fired = site.json(1, "schedules trigger s").await;
    assert_eq!(column(&fired["runs"], "status"), ["launched", "refused", "launched"]);
    site.text(0, &format!("runs cancel {}", id(&fired["runs"][2]))).await;
    let fired = site.json(1, "schedules trigger s").await;
    assert_eq!(column(&fired["runs"], "status"), ["skipped", "refused", "launched"]);
    site.refused("unknown_var", "schedules update s b --repos repos.txt --var x=1").await;
}

#[tokio::test]
async fn a_host_that_never_answers_holds_up_no_other_repository() {
    let (site, server) = (Site::without_runner().await, GitServer::start().await.unwrap());
    trust(&site, &server).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let silent = listener.local_addr().unwrap();
    site.write_local("token.txt", "a-token-for-nobody");
    site.text(0, &format!("credentials set {silent} --file token.txt")).await;
    site.write("b/main.bot", one_tool("true"));
    site.write_local("repos.txt", format!("http://{silent}/a\n{}\n", project(&server, 0).url()));
    site.text(0, "schedules create s b --cron @yearly --repos repos.txt").await;
    site.text(0, "schedules backfill s --from 2020-01-01T00:00:00Z --to 2020-01-02T00:00:00Z")
        .await;

    // The wait for that host outlasts a claim, and the try is recorded all the same.
    let tried = until("a try", || async {
        let mut listed = site.api().get("/api/schedules/s/occurrences").await.unwrap().body;
        Some(listed["occurrences"][0].take()).filter(|occurrence| occurrence["tries"] != 0)
    });
    let tried = tried.await.unwrap();
    assert_eq!(column(&tried["runs"], "status"), ["pending", "launched"]);
    assert_mentions(&tried["reason"], &["repo_unreachable"]);
}
