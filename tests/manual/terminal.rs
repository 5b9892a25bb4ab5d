//! The command line as a person meets it: on a terminal, in a pipe, and with slips of the hand.

use std::{collections::BTreeSet, io::pipe, process::Stdio};

use botferry_harness::PATIENCE;
use botferry_tests::{Gate, Printed, Site, assert_mentions, column, id, on_both, one_tool};
use serde_json::Value;
use tokio::{io::AsyncReadExt as _, process::Command, time::timeout};

use crate::pages::{calls, usage_error};

on_both!(the_start_of_an_id_names_a_run, a_mistyped_name_gets_a_suggestion);

const PARENT: &str =
    "subbot call:\n  source: \"../kit/main.bot\"\nworkflow w:\n  entry: call\n  call -> done\n";
/// Sets the window's title, clears the screen by an 8-bit control, and turns the writing round.
const STEERING: &str = r"\033]0;title\007 \302\2332J \342\200\256";
const RED: &str = "\x1b[31m";

/// The command with both its streams on a terminal that shows colour.
fn on_terminal(site: &Site, words: &str) -> Command {
    let (plain, mut command) = (site.command(words), Command::new("python3"));
    let plain = plain.as_std();
    let relay = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    command.args(["-c", relay]).arg(plain.get_program()).args(plain.get_args());
    command.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env_remove("NO_COLOR").env("TERM", "xterm").current_dir(&*site.directory);
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

async fn the_start_of_an_id_names_a_run(site: Site) {
    site.write("kit/main.bot", one_tool("echo saved > a.txt"));
    site.write("parent/main.bot", PARENT);
    let first = site.json(0, "run parent").await;
    let child = site.child_of(&first).await;
    assert_eq!(site.json(0, &format!("runs show {:.4}", id(&first))).await, first);

    let second = site.json(0, "run kit").await;
    let short = &id(&first)[..13];
    for verb in ["wait", "logs", "events", "files", "attempts", "workflow", "diff", "verify"] {
        let [cut, whole] = [short, id(&first)].map(|run| format!("runs {verb} {run}"));
        assert_eq!(site.json(0, &cut).await, site.json(0, &whole).await);
    }
    site.json(0, &format!("provenance {short}")).await;
    let (_, own) = id(&child).split_once('_').unwrap();
    assert_eq!(site.json(0, &format!("runs show {short}_{own:.4}")).await, child);

    let refusal = site.json(2, &format!("runs cancel {:.2}", id(&first))).await;
    assert_eq!(refusal["error_code"], "run_ambiguous");
    assert_eq!(refusal["candidates"], Value::from([id(&second), id(&first)]));
    assert_mentions(&refusal["hint"], &[id(&first), "parent", id(&second), "kit"]);
    assert_mentions(site.refused("run_not_found", "runs show fff").await, &["fff"]);
    let replay = site.json(0, &format!("runs replay {short}")).await;
    assert_eq!(replay["lineage"]["parent_run_id"], id(&first));
}

#[tokio::test]
async fn a_root_is_found_below_pages_of_its_children() {
    let site = Site::embedded();
    site.write(
        "kit/main.bot",
        "compute one:\n  expr:\n    n: \"1\"\nworkflow w:\n  entry: one\n  one -> done\n",
    );
    site.write(
        "parent/main.bot",
        PARENT.replace("  call ->", "  call -> call as again(140)\n  call ->"),
    );
    let run = site.json(0, "run parent").await;
    assert!(site.run_count().await > 140);
    assert_eq!(id(&site.json(0, &format!("runs show {:.8}", id(&run))).await), id(&run));
}

async fn a_mistyped_name_gets_a_suggestion(site: Site) {
    let declarations = "vars:\n  depth: int = 1\npresets:\n  thorough:\n    depth: 9\n";
    site.write("report/main.bot", one_tool("true") + declarations);
    site.write_local("bots/local/main.bot", one_tool("true"));
    site.write(
        "asks/main.bot",
        "human ask:\n  instructions: \"Well?\"\nworkflow w:\n  entry: ask\n  ask -> done\n",
    );
    site.text(0, "schedules create nightly report --cron @yearly").await;
    site.text(0, "tokens create deployer --role view").await;
    site.text(0, "tenants create reports").await;
    for (status, words, meant) in [
        (2, "run reprot", "did you mean `report`?"),
        (2, "run bots/locla", "did you mean `bots/local`?"),
        (2, "validate ./bots/locla", "did you mean `./bots/local`?"),
        (2, "bots show reprot", "did you mean `report`?"),
        (2, "schedules create other reprot --cron @yearly", "did you mean `report`?"),
        (2, "run report --var dpeth=2", "did you mean `depth`?"),
        (2, "run report --preset thorouhg", "did you mean `thorough`?"),
        (2, "schedules trigger nihgtly", "did you mean `nightly`?"),
        (2, "tokens revoke deploeyr", "did you mean `deployer`?"),
        (2, "--tenant reprots runs list", "did you mean `reports`?"),
        (2, "runs list --status faild", "'failed'"),
        (2, "runs retry --status faild", "'failed'"),
        (2, "launch report --priority hihg", "'high'"),
        (2, "logs", "'runs logs'"),
        (0, "runs list --bot reprot", "did you mean `report`?"),
        (0, "runs cancel --bot reprot", "did you mean `report`?"),
        (0, "hold --bot reprot", "did you mean `report`?"),
        (0, "tokens create other --role launch --bot reprot", "did you mean `report`?"),
    ] {
        assert_mentions(site.text(status, words).await.stderr, &[meant]);
    }
    assert!(!site.text(2, "run elsewhere").await.stderr.contains("did you mean"));
    assert_eq!(site.text(0, "runs list --bot report").await.stderr, "");

    let paused = site.json(3, "run asks").await;
    let refusal = site.json(2, &format!("runs resume {} --node nowhere", id(&paused))).await;
    assert_mentions(&refusal["hint"], &[paused["pause"]["node"].as_str().unwrap()]);
}

#[tokio::test]
async fn a_terminal_shows_what_is_at_work_and_a_pipe_gets_plain_lines() {
    let (site, gate) = (Site::embedded(), Gate::open().await);
    site.write("kit/main.bot", one_tool(&gate.visit("here")));
    let mut running = on_terminal(&site, "run kit").stdout(Stdio::piped()).spawn().unwrap();
    let (visitor, mut screen) = (gate.visitor().await, running.stdout.take().unwrap());
    let mut seen = Vec::new();
    while !String::from_utf8_lossy(&seen).contains("s step") {
        let read = timeout(PATIENCE, screen.read_buf(&mut seen)).await;
        assert!(read.expect("no line names the step").unwrap() > 0, "{seen:?}");
    }
    visitor.release(1).await;
    screen.read_to_end(&mut seen).await.unwrap();
    let seen = String::from_utf8(seen).unwrap();
    assert_mentions(&seen, &[RED, "✗", "\x1b[2K", "botferry runs retry"]);
    assert!(!seen.contains("· step"), "{seen}");

    site.write("kit/main.bot", one_tool("sleep 0.5; false"));
    let plain = Printed::by(on_terminal(&site, "run kit").env("NO_COLOR", "1")).await.exited(1);
    assert!(plain.stdout.contains("✗ step") && !plain.stdout.contains(RED), "{plain:?}");
    let dumb = Printed::by(on_terminal(&site, "run kit").env("TERM", "dumb")).await.exited(1);
    let piped =
        Printed::by(site.command("run kit").env_remove("NO_COLOR").env("TERM", "xterm")).await;
    for text in [dumb.stdout.replace("\r\n", "\n"), piped.stderr + &piped.stdout] {
        assert_mentions(&text, &["  · step\n", "  ✗ step"]);
        assert!(!text.contains(['\x1b', '\r']), "{text:?}");
    }
}

#[tokio::test]
async fn a_list_fits_a_terminal_and_its_ids_can_be_typed() {
    let site = Site::embedded();
    site.write("kit/main.bot", one_tool("true"));
    site.write("parent/main.bot", PARENT);
    site.json(0, "run parent").await;
    let listed = Printed::by(&mut on_terminal(&site, "runs list")).await.exited(0).stdout;
    let mut found = Vec::new();
    for line in listed.lines().skip(1) {
        assert!(line.len() <= 80, "{line}");
        let shown = line.split(' ').next().unwrap();
        found.push(id(&site.json(0, &format!("runs show {shown}")).await).to_owned());
    }
    assert_eq!(found, column(&site.json(0, "runs list").await["runs"], "run_id"));
}

#[tokio::test]
async fn what_a_bot_writes_never_steers_the_terminal() {
    let site = Site::embedded();
    let command =
        format!("t=$(printf '{STEERING}'); echo \"$t\" | tee a.txt \"$t\"; echo \"$t\" >&2");
    site.write("kit/main.bot", one_tool(&command));
    let run = site.json(0, "run kit").await;
    let about = ["show", "logs", "events", "files", "logs --json", "wait"];
    let mut commands = Vec::from(about.map(|verb| format!("runs {verb} {}", id(&run))));
    commands.extend([format!("runs files {} a.txt", id(&run)), format!("provenance {}", id(&run))]);
    for words in commands {
        let mut command = on_terminal(&site, &words);
        let shown = Printed::by(command.env("NO_COLOR", "1")).await.exited(0).stdout;
        assert_mentions(&shown, &["]0;title"]);
        assert!(!shown.contains(['\x07', '\u{9b}', '\u{202e}']), "{words}: {shown:?}");
    }
    let exact = "\x1b]0;title\x07 \u{9b}2J \u{202e}\n";
    assert_eq!(site.text(0, &format!("runs files {} a.txt", id(&run))).await.stdout, exact);
    assert_eq!(run["outputs"]["step"]["result"], exact.trim_end());
}

/// Every command that has none below it, with its help.
async fn helps(site: &Site) -> Vec<(String, String)> {
    let (mut left, mut found) = (vec![String::new()], Vec::new());
    while let Some(path) = left.pop() {
        let help = site.text(0, &format!("{path} --help")).await.stdout;
        let Some((_, list)) = help.split_once("\nCommands:\n") else {
            found.push((path, help));
            continue;
        };
        let names = list.lines().map_while(|line| line.split_whitespace().next());
        left.extend(names.filter(|name| *name != "help").map(|name| format!("{path} {name}")));
    }
    found
}

#[tokio::test]
async fn every_command_has_an_example_that_parses() {
    let site = Site::embedded();
    let helps = helps(&site).await;
    assert!(helps.len() > 80, "{}", helps.len());
    for (path, help) in helps {
        let (_, examples) = help.split_once("Examples:").unwrap();
        let calls = calls(examples);
        assert!(!calls.is_empty(), "`botferry{path}` has no example");
        for call in calls {
            assert_eq!(usage_error(&site, &call).await, None);
        }
    }
    let (short, wrong) = (site.text(0, "runs show --help").await, site.text(2, "runs show").await);
    assert!(!short.stdout.contains("--tools-env") && !wrong.stderr.contains("--home"));
    assert_mentions(wrong.stderr, &["<RUN>", "Examples:"]);
    assert_mentions(site.text(2, "").await.stderr, &["Commands:", "Examples:"]);
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let (site, gate) = (Site::embedded(), Gate::open().await);
    site.write("kit/main.bot", one_tool("echo said; echo said >&2; echo saved > a.txt"));
    site.write("slow/main.bot", one_tool(&format!("echo said; {}", gate.visit("here"))));
    let closed = || pipe().unwrap().1;
    let cut_off = async |words: &str, stderr: Stdio| {
        let started = site.command(words).stdout(closed()).stderr(stderr).spawn().unwrap();
        let ended = timeout(PATIENCE, started.wait_with_output()).await.expect("it goes on");
        let ended = ended.unwrap();
        assert_eq!(ended.status.code(), Some(0), "{words}: {ended:?}");
        String::from_utf8(ended.stderr).unwrap()
    };
    let run = site.json(0, "run kit").await;
    let reads = ["show", "logs", "events", "files", "attempts", "workflow", "verify"];
    let mut commands = BTreeSet::from(reads.map(|verb| format!("runs {verb} {}", id(&run))));
    commands.insert(format!("runs files {} a.txt", id(&run)));
    let lists = ["runs", "bots", "tokens", "schedules", "audit", "limits"];
    commands.extend(lists.map(|group| format!("{group} list")));
    commands.extend(["--help", "validate kit", "graph kit", "doctor --json"].map(String::from));
    for words in commands {
        assert_eq!(cut_off(&words, Stdio::piped()).await, "", "{words}");
    }
    cut_off("run kit", closed().into()).await;

    let slow = site.json(0, "launch slow").await;
    let follow = async {
        let visitor = gate.visitor().await;
        assert_eq!(cut_off(&format!("runs logs {} -f", id(&slow)), Stdio::piped()).await, "");
        visitor.release(0).await;
    };
    let wait = format!("runs wait {}", id(&slow));
    tokio::join!(site.json(0, &wait), follow);
}
