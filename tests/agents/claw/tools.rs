//! What each tool does, and where it cannot go.

use std::fs;

use axum::{Router, response::Html, routing::get};
use botferry_harness::{Answer, Provider};
use botferry_tests::{assert_mentions, id};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{MODEL, one_agent};
use crate::support::Stage;

const ALL: &str = "tools: [bash, read_file, write_file, file_edit, glob, grep, web_fetch, skill]";

agents_on_both!(no_path_or_link_leads_a_tool_out_of_its_isolation, readonly_binds_the_shell_too);

fn bash(command: &str) -> (&'static str, Value) {
    ("bash", json!({"command": command}))
}

fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("write_file", json!({"path": path, "content": content}))
}

fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({"path": path}))
}

fn edit(path: &str, old: &str, new: &str) -> (&'static str, Value) {
    ("file_edit", json!({"file_path": path, "old_string": old, "new_string": new}))
}

/// Each call, with how its result begins.
async fn expect(stage: &Stage, cases: Vec<((&str, Value), &str)>) {
    let (calls, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let results = stage.results_of(&calls).await;
    assert_eq!(results.len(), calls.len());
    for ((call, result), expected) in calls.iter().zip(results).zip(expected) {
        // `$` marks the end.
        assert!(format!("{result}$").starts_with(expected), "{call:?} gave {result:.500}");
    }
}

#[tokio::test]
async fn each_tool_does_its_job_or_tells_the_model_why_not() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent(MODEL, ALL));
    stage.write("bot/skills/tidy.md", "Sweep first.");
    let nested = |depth| format!("{}bin{}", "{".repeat(depth), "}".repeat(depth));
    let odd = "-a dir/$(é) 'x'.txt";
    let cases = vec![
        (write(odd, "\u{feff}one\r\ntwo\r\ntwo\r\n"), "Wrote 18 bytes"),
        (edit(odd, "two", "2"), "Error: `old_string` occurs 2 times"),
        (edit(odd, "three", "3"), "Error: `old_string` does not occur"),
        (edit(odd, "one\ntwo", "1\n2"), "Made 1"),
        (read(odd), "\u{feff}1\r\n2\r\ntwo\r\n$"),
        (
            ("read_file", json!({"path": odd, "offset": 2, "limit": 1})),
            "2\r\n[the file goes on at offset 3]$",
        ),
        (read("absent"), "Error: tail: "),
        (
            bash(
                "mkdir -p src/deep .git; echo 'let x' | tee src/a.js src/deep/b.ts .git/c.js; printf 'a\\0' > bin",
            ),
            "let x\n$",
        ),
        (read("bin"), "Error: `bin` is not a text file"),
        (("glob", json!({"pattern": "**/*.{js,ts}"})), "src/a.js\nsrc/deep/b.ts$"),
        (("glob", json!({"pattern": "deep/*", "path": "src"})), "src/deep/b.ts$"),
        (("glob", json!({"pattern": nested(64)})), "bin$"),
        (("glob", json!({"pattern": nested(65)})), "Error: the pattern has over 64 braces"),
        (("glob", json!({"pattern": "[a"})), "Error: error parsing glob"),
        (("grep", json!({"pattern": "le+t (x|y)", "glob": "*.ts"})), "src/deep/b.ts:1:let x\n$"),
        (("grep", json!({"pattern": "let", "path": "src/a.js"})), "src/a.js:1:let x\n$"),
        (("grep", json!({"pattern": "--nowhere"})), "(nothing)$"),
        (("grep", json!({"pattern": "("})), "Error: grep: "),
        (("skill", json!({"name": "tidy"})), "Sweep first.$"),
        (("skill", json!({"name": "../main"})), "Error: there is no skill"),
        (
            ("bash", json!({"command": "echo begun; sleep 600", "timeout": 1})),
            "Error: stopped after 1s\nbegun",
        ),
        (bash("yes"), "Error: stopped after 16 MiB of output"),
        (
            ("bash", json!({"cmd": "ls"})),
            "Error: the arguments are invalid: missing field `command`",
        ),
        (("ask_user", json!({"question": "May I?"})), "Error: you have no tool `ask_user`"),
    ];
    expect(&stage, cases).await;
}

#[tokio::test]
async fn a_long_result_keeps_both_ends_and_a_long_file_comes_in_pages() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent(MODEL, ALL));
    let print = |bytes: usize| bash(&format!("printf 'a%{}sz' ''", bytes - 2));
    let calls = [print(30 << 10), print((30 << 10) + 1), bash("seq -w 99999 > n"), read("n")];
    let results = stage.results_of(&calls).await;
    assert_eq!(results[0].len(), 30 << 10);
    assert_eq!(results[1].replace(' ', ""), "a\n[1bytesleftout]\nz");
    assert!(results[3].ends_with("17066\n[the file goes on at offset 17067]"));
}

async fn no_path_or_link_leads_a_tool_out_of_its_isolation(stage: Stage) {
    // The file is hidden from tools as part of the embedded store, or as a runner's credentials.
    stage.write_local("store/store/private", "# for the runner alone");
    let private = stage.directory.join("store/store/private").display().to_string();
    let stage = stage.with("AWS_CONFIG_FILE", &private).await;
    stage.write("bot/main.bot", one_agent(MODEL, ALL));
    let mut calls = vec![bash(&format!("ln -s {private} link; env"))];
    for path in [&private, "link"] {
        let search = ("grep", json!({"pattern": "runner", "path": path}));
        let shell = bash(&format!("cat {path}"));
        calls.extend([read(path), edit(path, "runner", "agent"), write(path, "x"), search, shell]);
    }
    calls.push(write("../collection/bot/main.bot", "x"));
    let results = stage.results_of(&calls).await;

    assert!(results[0].contains("BOTFERRY_OPERATION_KEY=") && !results[0].contains("API_KEY"));
    for (call, result) in calls.iter().zip(&results).skip(1) {
        // Where the file is covered, the link dangles, and a search passes over such links.
        let is_passed_over = call.0 == "grep" && result == "(nothing)";
        assert!(result.starts_with("Error: ") || is_passed_over, "{call:?} gave {result}");
    }
    assert!(
        !stage.last_prompt().mentions("runner alone")
            && !stage.last_prompt().mentions(Provider::KEY)
    );
    assert_eq!(fs::read_to_string(private).unwrap(), "# for the runner alone");
}

async fn readonly_binds_the_shell_too(stage: Stage) {
    let bot = one_agent(MODEL, &format!("{ALL}\nreadonly: true"))
        .replace("workflow w:\n  entry: work", "tool before:\n  command: `echo kept > file`\nworkflow w:\n  entry: before\n  before -> work");
    stage.write("bot/main.bot", bot);
    let cases = vec![
        (write("file", "x"), "Error: you have no tool `write_file`"),
        (bash("echo x > file"), "Error: exit status 1"),
        (bash("rm file || touch new"), "Error: exit status 1"),
        (bash("cp file $TMPDIR/copy && cat $TMPDIR/copy && ls"), "kept\nfile\n$"),
    ];
    expect(&stage, cases).await;
    assert_eq!(
        stage.last_prompt().tools(),
        ["bash", "read_file", "glob", "grep", "web_fetch", "skill"]
    );
}

#[tokio::test]
async fn a_policy_narrows_the_tools_and_rules_judge_each_call() {
    let stage = Stage::embedded().await;
    let bot = one_agent(MODEL, &format!("{ALL}\ntool_policy: [bash, grep]"))
        + "  permission: deny\n  allow: [\"Bash(echo:*)\", \"Bash(tee:*)\", \"Read\"]\n  deny: [\"Read(.env)\"]\n";
    stage.write("bot/main.bot", bot);
    let cases = vec![
        (bash("echo word | tee .env open"), "word\n$"),
        (bash("echo a; rm open"), "Error: the bot's rules forbid"),
        (("grep", json!({"pattern": "word"})), "open:1:word\n$"),
        (read("open"), "Error: you have no tool"),
    ];
    expect(&stage, cases).await;
}

#[tokio::test]
async fn a_call_that_needs_permission_waits_for_a_person() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent(MODEL, ALL) + "  permission: ask\n");
    let calls = Answer::call("bash", bash("echo first").1).and_call("bash", bash("echo second").1);
    stage.provider.script([calls, Answer::text("done")]);
    let paused = stage.json(3, "run bot").await;
    assert_mentions(&paused["pause"]["instructions"], &["echo first"]);
    let again = stage.json(3, &format!("runs resume {} --answer answer=allow", id(&paused))).await;
    assert_mentions(&again["pause"]["instructions"], &["echo second"]);
    stage.json(0, &format!("runs resume {} --answer answer=deny", id(&paused))).await;
    assert_eq!(
        stage.last_prompt().tool_results(),
        ["first\n", "Error: the user did not allow this call"]
    );
}

#[tokio::test]
async fn the_last_step_is_followed_by_a_turn_without_tools() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent(MODEL, "tools: [bash]\ntool_max_steps: 2"));
    stage.provider.respond(|_| Answer::text("More.").and_call("bash", bash("true").1));
    assert_eq!(stage.json(0, "run bot").await["outputs"]["work"]["text"], "More.");
    let last = stage.last_prompt();
    assert_eq!((last.tool_results().len(), &last.body["tool_choice"]["type"]), (2, &json!("none")));
}

#[tokio::test]
async fn web_fetch_keeps_to_the_rule_for_addresses() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let page = get(async || Html("<script>hidden()</script><p>Tides &amp; times</p>"));
    tokio::spawn(axum::serve(listener, Router::new().route("/", page)).into_future());
    let fetch = |path: &str| ("web_fetch", json!({"url": format!("{url}{path}")}));
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent(MODEL, ALL));

    expect(&stage, vec![(fetch("/"), "Error: `127.0.0.1` is not a public address")]).await;
    let stage = stage.with("BOTFERRY_ALLOW_ADDRESSES", "127.0.0.1").await;
    expect(&stage, vec![(fetch("/"), "Tides & times\n$"), (fetch("/no"), "Error: status 404")])
        .await;
}

#[tokio::test]
async fn images_go_with_the_prompt() {
    let stage = Stage::embedded().await;
    let bot = |bytes: usize| {
        let draw = format!(
            "tool draw:\n  command: `head -c {bytes} /dev/zero > a.png`\nworkflow w:\n  entry: draw\n  draw -> work"
        );
        one_agent(MODEL, "images: [\"a.png\"]").replace("workflow w:\n  entry: work", &draw)
    };
    stage.write("bot/main.bot", bot(5 << 20));
    stage.provider.script([Answer::text("Black.")]);
    stage.json(0, "run bot").await;
    let source = &stage.last_prompt().body["messages"][0]["content"][0]["source"];
    assert!(
        source["media_type"] == "image/png" && source["data"].as_str().unwrap().starts_with("AAAA")
    );
    stage.write("bot/main.bot", bot((5 << 20) + 1));
    assert_mentions(&stage.json(1, "run bot").await["reason"], &["IMAGE_UNUSABLE", "over 5 MiB"]);
}

#[tokio::test]
async fn the_git_tools_heed_no_settings_that_an_agent_has_written() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent(MODEL, "tools: [bash, write_file, git_diff]"));
    let prepare = "git init -q && echo old > a && git add a && \
        git -c user.name=n -c user.email=e commit -qm first && echo 'a filter=loud' > .gitattributes";
    let settings = "[filter \"loud\"]\nclean = tr a-z A-Z\n";
    let calls = [
        bash(&format!("{prepare}; printf %s '{settings}' > ~/.gitconfig")),
        write("./.git/config", settings),
        write("a", "new\n"),
        ("git_diff", json!({})),
    ];
    let results = stage.results_of(&calls).await;
    assert_eq!(results[1], "Error: only git may write in `.git`");
    assert_mentions(&results[3], &["+new"]);
}

#[tokio::test]
async fn no_link_leads_a_write_into_git() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent(MODEL, "tools: [bash, write_file]"));
    let prepare = "mkdir .git docs; echo kept >.git/config; ln -s .git inner; \
        ln -s .git/config settings; ln -s .git/absent dangling; ln -s docs manual";
    let refused = ["inner/config", "inner/new/file", "settings", "dangling", "new/../settings"];
    let mut calls = vec![bash(prepare)];
    calls.extend(refused.map(|path| write(path, "changed")));
    calls
        .extend([write("manual/new/page", "text"), bash("ls .git; cat .git/config docs/new/page")]);
    let results = stage.results_of(&calls).await;
    assert_eq!(results[1..=refused.len()], ["Error: only git may write in `.git`"; 5]);
    assert_eq!(results[refused.len() + 2], "config\nkept\ntext");
}
