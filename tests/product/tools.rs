//! What a tool gets, what it may give back, and what is left of it afterwards.

use std::{collections::BTreeMap, path::Path};

use botferry_tests::{Gate, Printed, Site, assert_mentions, id, on_both, one_tool, result};
use serde_json::json;

on_both!(
    nothing_of_an_attempt_outlives_it,
    hostile_values_stay_data,
    values_may_be_larger_than_an_argument,
    branches_run_at_the_same_time,
);

async fn nothing_of_an_attempt_outlives_it(site: Site) {
    let gate = Gate::open().await;
    let litter = "mkdir -p locked/in; chmod 0 locked/in; touch \"$HOME/a\" \"$TMPDIR/b\"\n\
                  sleep 600 & child=$!\n\
                  setsid sleep 600 & stray=$!\n";
    let report = gate.visit(r#""$BUNDLE_DIR" "$PWD" "$HOME" /proc/$$ /proc/$child /proc/$stray"#);
    site.write("messy/main.bot", one_tool(&format!("{litter}{report}")));
    for (ending, exit) in [("completed", 0), ("failed", 1), ("cancelled", 1)] {
        let queued = site.json(0, "launch messy").await;
        let steer = async {
            let tool = gate.visitor().await;
            let traces: Vec<String> = tool.said.split(' ').map(String::from).collect();
            assert!(traces.len() == 6 && traces.iter().all(|trace| Path::new(trace).exists()));
            assert_eq!(site.attempts_in_scratch().len(), 1);
            match ending {
                "cancelled" => drop(site.json(0, &format!("runs cancel {}", id(&queued))).await),
                _ => tool.release(exit as u8).await,
            }
            traces
        };
        let wait = format!("runs wait {}", id(&queued));
        let (run, mut traces) = tokio::join!(site.json(exit, &wait), steer);
        assert_eq!(run["status"], ending);
        traces.retain(|trace| Path::new(trace).exists());
        assert_eq!((traces, site.attempts_in_scratch()), (vec![], vec![]), "{ending}");
    }
    site.write("slow/main.bot", one_tool("sleep 600"));
    assert_eq!(site.json(1, "run slow --timeout 200ms").await["status"], "timed_out");
    assert!(site.attempts_in_scratch().is_empty());
}

async fn hostile_values_stay_data(site: Site) {
    let command = "printf '<%s>' {{vars.v}} '{{vars.v}}' \"{{vars.v}}\" \"$(printf %s {{vars.v}})\"\n\
                   cat <<END\n<{{vars.v}}>\nEND\nls";
    site.write("echo/main.bot", one_tool(command) + "vars:\n  v: string = \"\"\n");
    for value in [
        "$(touch ran) `touch ran`",
        "'; touch ran; '",
        "\"; touch ran; \"",
        "a\nEND\ntouch ran",
        "$HOME ${PATH} $5 * ~ \\",
        "{{vars.v}} ${X:-y} é ✓",
        "",
    ] {
        let mut run = site.command("run echo --json --var");
        let run = Printed::by(run.arg(format!("v={value}"))).await.exited(0).json();
        assert_eq!(result(&run, "step"), format!("<{value}>").repeat(5));
    }
}

async fn values_may_be_larger_than_an_argument(site: Site) {
    let source = "vars:\n  text: string = \"\"\n\
                  tool twice:\n  command: `printf %s {{vars.text}} {{vars.text}}`\n\
                  human check:\n  description: \"stores the checkpoint\"\n\
                  tool again:\n  command: `printf %s \"{{outputs.twice.result}}\"`\n\
                  workflow w:\n  entry: twice\n  twice -> check -> again -> done\n";
    site.write("large/main.bot", source);
    let text: String = (0..100_000).map(|number| format!("{number}'é")).collect();
    site.write_local("text.txt", &text);
    let paused = site.json(3, "run large --var-file text=text.txt").await;
    let run = site.json(0, &format!("runs resume {} --answer go=yes", id(&paused))).await;
    assert!(result(&run, "again") == text.repeat(2), "the text has changed");

    site.write("endless/main.bot", one_tool("cat /dev/zero"));
    assert_mentions(&site.json(1, "run endless").await["reason"], &["OUTPUT_TOO_LARGE", "16 MiB"]);
}

async fn branches_run_at_the_same_time(site: Site) {
    let gate = Gate::open().await;
    let source = format!(
        "vars:\n  items: string[] = \"a,b,c\"\n\
         router spread:\n  mode: fan_out_each\n  over: \"{{{{vars.items}}}}\"\n\
         tool work:\n  parallel_safe: true\n  command: `{}`\n\
         tool join:\n  await: wait_all\n  command: `echo joined`\n\
         workflow w:\n  entry: spread\n  spread -> work -> join -> done\n",
        gate.visit("{{outputs.spread.item}}")
    );
    site.write("wide/main.bot", source);
    let meet = async {
        let mut tools = [gate.visitor().await, gate.visitor().await, gate.visitor().await];
        tools.sort_by_key(|tool| tool.said.clone());
        for (tool, item) in tools.into_iter().zip(["a", "b", "c"]) {
            assert_eq!(tool.said, item);
            tool.release(0).await;
        }
    };
    let (run, ()) = tokio::join!(site.json(0, "run wide"), meet);
    assert_eq!(result(&run, "join"), "joined");
}

#[tokio::test]
async fn a_tool_gets_a_built_environment_and_none_of_the_runners() {
    let site = Site::without_runner().await;
    let runner = site.settings().runner().unwrap().env("BOTFERRY_TOOLS_ENV", "LISTED");
    let runner = runner.env("LISTED", "yes").env("UNLISTED", "leaked").start().await.unwrap();
    let source = one_tool("env; echo EXPANDED=${UNLISTED:-no}-${BOTFERRY_MONGO_URL:-no}");
    let run = site.api().run(&json!({"source": source})).await.unwrap();

    let printed = result(&run, "step");
    let seen: BTreeMap<_, _> = printed.lines().map(|line| line.split_once('=').unwrap()).collect();
    assert_eq!((seen["LISTED"], seen["EXPANDED"]), ("yes", "no-no"));
    for name in ["HOME", "TMPDIR", "PROJECT_DIR", "BUNDLE_DIR"] {
        assert!(Path::new(seen[name]).starts_with(runner.scratch()), "{name}={}", seen[name]);
    }
    for setting in ["AWS_", "AMQP", "MONGO", "S3_", "LISTEN", "leaked", &site.settings().bucket] {
        assert!(!printed.contains(setting), "{setting} is in {printed}");
    }
}
