//! Images and their pools, stored waivers, missing programs, and what public bots assume.

use botferry_harness::Answer;
use botferry_tests::{Site, assert_mentions, id, one_tool, result};
use serde_json::json;

use crate::support::Stage;

agents_on_both!(
    a_program_that_is_sure_to_be_needed_is_missed_before_a_model_is_paid,
    scratch_outlasts_a_pause_and_stays_out_of_the_workspace,
);

const AGENT: &str = "agent work:\n  model: \"claude-haiku-4-5\"\n  user: \"Work.\"\n";

fn in_image(setup: &str) -> String {
    one_tool("echo ${KIND:-plain}") + "  sandbox:\n    image: \"acme/node:22\"\n" + setup
}

#[tokio::test]
async fn a_mapped_image_chooses_a_pool_that_the_tenant_may_use() {
    let site = Site::cluster().await;
    let runner = site.settings().runner().unwrap().env("BOTFERRY_POOL", "node").env("KIND", "node");
    let _runner = runner.env("BOTFERRY_TOOLS_ENV", "KIND").start().await.unwrap();
    site.write("b/main.bot", in_image("    user: \"1000\"\n"));
    site.write("set-up/main.bot", in_image("    post_create: \"npm ci\"\n"));
    let refusal = site.refused("unsupported_feature", "run b").await;
    assert_mentions(refusal, &["acme/node:22", "images map"]);

    site.text(0, "images map acme/node:22 node spare").await;
    let run = site.json(0, "run b").await;
    assert_eq!((result(&run, "step"), &run["quality"]), ("node", &json!("full")));
    site.refused("unsupported_feature", "run b --pool default").await;
    let waived = site.json(0, "run b --pool default --without sandbox").await;
    assert_eq!((result(&waived, "step"), &waived["quality"]), ("plain", &json!("degraded")));

    let refusal = site.refused("unsupported_feature", "run set-up").await;
    assert_mentions(refusal, &["`sandbox-setup`", "`post_create`"]);
    for waiver in ["sandbox-setup", "sandbox"] {
        let run = site.json(0, &format!("run set-up --without {waiver}")).await;
        assert_eq!((result(&run, "step"), &run["quality"]), ("node", &json!("degraded")));
    }

    site.text(0, "tenants create red").await;
    site.refused("unsupported_feature", "--tenant red launch b").await;
    site.text(0, "--tenant red limits set --pools default,spare").await;
    assert_eq!(site.json(0, "--tenant red launch b").await["pool"], "spare");

    assert_eq!(site.json(0, "images unmap acme/node:22").await, json!({"images": []}));
    site.refused("unsupported_feature", "run b").await;
}

#[tokio::test]
async fn waivers_belong_to_a_version_of_a_stored_bot() {
    let site = Site::embedded();
    site.write_local("source/b/main.bot", in_image(""));
    site.text(0, "bots push source/b").await;
    site.refused("unsupported_feature", "run b").await;
    assert_eq!(site.json(0, "bots push source/b --without sandbox").await["version"], 2);
    assert_eq!(site.json(0, "run b").await["without"], json!(["sandbox"]));
    site.text(0, "schedules create nightly b --cron @daily").await;
    site.refused("unsupported_feature", "run source/b").await;
    site.text(0, "bots rollback b").await;
    site.refused("unsupported_feature", "run b").await;
}

async fn a_program_that_is_sure_to_be_needed_is_missed_before_a_model_is_paid(stage: Stage) {
    let bot = |command: &str, edges: &str| {
        format!(
            "dsl: 2\nschema found:\n  is_there: bool\n{AGENT}\
             tool probe:\n  output: found\n  command: `echo '{{\"is_there\": false}}'`\n\
             tool scan:\n  command: `{command}`\n\
             workflow w:\n  entry: work\n  work -> probe\n  {edges}\n  scan -> done\n"
        )
    };
    let (always, scan) = ("probe -> scan", "no-such-scanner . | sort");
    stage.provider.respond(|_| Answer::text("done"));
    stage.write("needs/main.bot", bot(scan, always));
    stage.write("child/main.bot", one_tool(scan));
    let parent = "subbot check:\n  source: \"../child/main.bot\"\n\
                  workflow w:\n  entry: work\n  work -> check -> done\n";
    stage.write("parent/main.bot", format!("{AGENT}{parent}"));
    for (name, node) in [("needs", "`scan`"), ("parent", "`step`")] {
        let run = stage.json(1, &format!("run {name}")).await;
        assert_eq!(run["reason"]["code"], "PROGRAM_MISSING");
        assert_mentions(&run["reason"]["message"], &["`no-such-scanner`", node, "pool default"]);
    }
    assert!(stage.provider.prompts().is_empty());
    stage.json(0, "run needs --without programs").await;

    let probing = "if command -v no-such-scanner; then no-such-scanner .; fi";
    stage.write("probes/main.bot", bot(probing, always));
    stage
        .write("branches/main.bot", bot(scan, "probe -> scan when is_there\n  probe -> done else"));
    for (name, is_noted) in [("probes", false), ("branches", true)] {
        let run = stage.json(0, &format!("run {name}")).await;
        let events = stage.json(0, &format!("runs events {}", id(&run))).await;
        assert_eq!(events.to_string().contains("PROGRAM_ABSENT"), is_noted, "{events}");
    }
}

async fn scratch_outlasts_a_pause_and_stays_out_of_the_workspace(mut stage: Stage) {
    let rest = "  tools: [bash]\n  readonly: true\nhuman wait:\n  instructions: \"Go?\"\n\
        tool read:\n  command: `cat \"$PROJECT_SCRATCH_DIR/notes\"; ls -A . \"$TMPDIR\" | grep -c notes || true`\n\
        workflow w:\n  entry: work\n  work -> wait -> read -> done\n";
    stage.write("b/main.bot", format!("{AGENT}{rest}"));
    let write = json!({"command": "echo kept | tee $TMPDIR/notes >$PROJECT_SCRATCH_DIR/notes"});
    stage.provider.script([Answer::call("bash", write), Answer::text("done")]);
    let paused = stage.json(3, "run b").await;
    stage.new_runner().await;
    let run = stage.json(0, &format!("runs resume {} --answer go=yes", id(&paused))).await;
    assert_eq!(result(&run, "read"), "kept\n0");
}

#[tokio::test]
async fn a_read_only_judge_reads_git_and_finds_its_bundle_where_containers_have_it() {
    let stage = Stage::embedded().await;
    let bot = r#"dsl: 2
tool prepare:
  command: |
    git init -q -b main && echo old | tee app.txt .env same.txt && git add -A
    git -c user.name=Ada -c user.email=a@example.com commit -qm Begin
    echo new | tee app.txt .env added.txt && touch -d 2001-01-01 same.txt
judge review:
  model: "claude-haiku-4-5"
  user: "Read /run/iterion/bundle/skills/rules.md"
  tools: [git_diff, git_log, git_status, tree, search_codebase, run_command]
  deny: ["Read(.env)"]
  readonly: true
workflow w:
  entry: prepare
  prepare -> review -> done
"#;
    stage.write("b/main.bot", bot);
    stage.write("b/skills/rules.md", "Be fair.");
    stage.provider.respond(|prompt| {
        if !prompt.tool_results().is_empty() {
            return Answer::text("done");
        }
        let body = prompt.body["messages"].to_string();
        let skill = body.split([' ', '"']).find(|word| word.ends_with("rules.md")).unwrap();
        let shell = format!("git status -s && git diff HEAD --stat && cat {skill} && touch built");
        Answer::call("git_diff", json!({}))
            .and_call("git_diff", json!({"revision": "--output=/dev/null"}))
            .and_call("git_log", json!({"path": "app.txt"}))
            .and_call("git_status", json!({}))
            .and_call("bash", json!({"command": shell}))
    });
    stage.json(0, "run b").await;
    let prompt = stage.provider.prompts().pop().unwrap();
    assert_eq!(prompt.tools(), ["bash", "glob", "grep", "git_diff", "git_log", "git_status"]);
    let [diff, option, log, status, shell] = prompt.tool_results().try_into().unwrap();
    assert_mentions(&diff, &["app.txt", "-old\n+new"]);
    assert!(!diff.contains(".env") && option.starts_with("Error"), "{diff}\n{option}");
    assert_mentions(log, &["Ada: Begin"]);
    assert_mentions(status, &["## main", " M app.txt", "?? added.txt"]);
    assert_mentions(shell, &["2 files changed", "Be fair.", "touch: cannot touch"]);
}

#[tokio::test]
async fn no_model_is_paid_to_read_a_project_that_is_not_there() {
    let stage = Stage::embedded().await;
    let rest =
        "vars:\n  root: string = \"${PROJECT_DIR}\"\nworkflow w:\n  entry: work\n  work -> done\n";
    stage.write("b/main.bot", format!("{AGENT}{rest}"));
    assert_mentions(stage.refused("repo_required", "launch b").await, &["`root`"]);
    stage.text(0, "launch b --without repository").await;
}

#[tokio::test]
async fn a_launch_says_which_optional_secrets_it_goes_without() {
    let site = Site::embedded();
    site.write("b/main.bot", one_tool("true") + "secrets:\n  forge_token:\n    optional: true\n");
    assert_mentions(site.text(0, "launch b").await.stderr, &["warning", "`forge_token`"]);
    site.set_secret("forge_token", "a-token").await;
    assert!(site.json(0, "launch b").await["warnings"].is_null());
}
