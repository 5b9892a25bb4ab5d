//! One audit row for each root run, and a record of every request for one.

use botferry_tests::{Site, id, on_both};
use serde_json::{Value, json};

on_both!(each_root_run_has_one_row_and_nothing_else_has, pages_neither_skip_nor_repeat);

const ASKS: &str = "\
vars:
  token: string = \"none\"

human ask:
  instructions: question

prompt question:
  Go on?

subbot part:
  source: \"part.bot\"

workflow review:
  entry: part
  part -> ask
  ask -> fail
";

fn fields(list: &Value, pointer: &str) -> Vec<Value> {
    let items = list.as_array().unwrap().iter().rev();
    items.map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

async fn each_root_run_has_one_row_and_nothing_else_has(site: Site) {
    site.write("job/main.bot", ASKS);
    site.write("job/part.bot", botferry_tests::one_tool("true"));
    let run = site.json(3, "run job --var token=hunter2").await;
    site.refused("bot_not_found", "launch absent").await;
    site.json(1, &format!("runs resume {} --answer go=yes", id(&run))).await;
    let fork = site.json(1, &format!("runs fork {} --var token=hunter3", id(&run))).await;
    let replay = site.json(3, &format!("runs replay {}", id(&run))).await;

    let audit = &site.json(0, "audit list").await["audit"];
    assert_eq!(fields(audit, "/action"), ["run.launched", "run.forked", "run.launched"]);
    assert_eq!(fields(audit, "/target"), [id(&run), id(&fork), id(&replay)]);
    assert_eq!(
        fields(audit, "/meta/parent_run_id"),
        [json!(null), json!(id(&run)), json!(id(&run))]
    );
    for (pointer, value) in [
        ("/actor", "admin"),
        ("/meta/bot", "job"),
        ("/meta/workflow", "review"),
        ("/meta/trigger", "api"),
    ] {
        assert_eq!(fields(audit, pointer), [value; 3]);
    }
    assert!(audit[0]["user_agent"].as_str().unwrap().starts_with("botferry/"));
    assert!(audit[0]["ip"].is_null() || audit[0]["ip"] == "127.0.0.1");
    assert!(!audit.to_string().contains("hunter"));

    let invocations = &site.json(0, "audit invocations").await["invocations"];
    assert_eq!(fields(invocations, "/outcome"), ["admitted", "refused", "admitted", "admitted"]);
    assert_eq!(invocations[2]["reason"]["code"], "bot_not_found");
    assert!(site.text(0, "audit list --action run.forked").await.stdout.contains(id(&fork)));
}

async fn pages_neither_skip_nor_repeat(site: Site) {
    site.write("job/main.bot", botferry_tests::one_tool("true"));
    let mut expected = Vec::new();
    for n in 0..3 {
        site.json(0, &format!("hold --bot other{n}")).await;
        site.json(0, "launch job").await;
        expected.extend(["hold.set", "run.launched"]);
    }
    for limit in [1, 2, 4] {
        let (mut actions, mut from) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = from {
            let page = site.json(0, &format!("audit list --limit {limit} {cursor}")).await;
            actions.splice(..0, fields(&page["audit"], "/action"));
            from = page["next_cursor"].as_str().map(|cursor| format!("--cursor {cursor}"));
        }
        assert_eq!(actions, expected);
    }
}
