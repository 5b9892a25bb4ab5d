//! Skills reach the workspace from the snapshot, in both layouts, and stay out of what is saved.

use botferry_tests::{Site, assert_mentions, column, id, one_tool, result};

botferry_tests::on_both!(
    skills_are_in_both_layouts_and_in_neither_the_files_nor_a_commit,
    each_attempt_has_the_snapshots_skills
);

/// `before`, then a question, then `after` in a new attempt.
fn around_a_pause(before: &str, after: &str) -> String {
    format!(
        "dsl: 2\nschema reply:\n  go: string\ntool before:\n  command: `{before}`\nhuman ask:\n  output: reply\ntool after:\n  command: `{after}`\n\
         workflow w:\n  entry: before\n  before -> ask\n  ask -> after\n  after -> done\n"
    )
}

async fn saved_paths(site: &Site, run: &serde_json::Value) -> String {
    column(&site.json(0, &format!("runs files {}", id(run))).await["files"], "path").join(" ")
}

async fn skills_are_in_both_layouts_and_in_neither_the_files_nor_a_commit(site: Site) {
    let read = "cat flat.md flat/SKILL.md deep.md deep/SKILL.md deep/notes.txt 'é [1].md'";
    let command = format!(
        "(cd .claude/skills && {read}); cat $BUNDLE_SKILLS_DIR/flat/SKILL.md
         touch own; export GIT_DIR=$TMPDIR/git GIT_WORK_TREE=.
         git init -q; git add -A; git ls-files"
    );
    site.write("bot/main.bot", one_tool(&command));
    let skills =
        [("flat.md", "F"), ("deep/SKILL.md", "D"), ("deep/notes.txt", "N"), ("é [1].md", "E")];
    for (path, text) in skills {
        site.write(&format!("bot/skills/{path}"), text);
    }
    let run = site.json(0, "run bot").await;
    assert_eq!(result(&run, "step"), "FFDDNEFown");
    assert_eq!(saved_paths(&site, &run).await, "own");
}

async fn each_attempt_has_the_snapshots_skills(mut site: Site) {
    let meddle =
        "cd .claude/skills; echo edited > x.md; cat x.md; rm x.md; echo new | tee x.md > own.md";
    site.write(
        "bot/main.bot",
        around_a_pause(meddle, "cat .claude/skills/x.md .claude/skills/own.md"),
    );
    site.write("bot/skills/x.md", "launched ");
    let paused = site.json(3, "run bot").await;
    site.write("bot/skills/x.md", "changed in the catalog ");
    site.new_runner().await;
    let run = site.json(0, &format!("runs resume {} --frozen --answer go=on", id(&paused))).await;
    assert_eq!(result(&run, "before"), "launched");
    assert_eq!(result(&run, "after"), "launched new");
    assert!(!saved_paths(&site, &run).await.contains("x.md"));
}

#[tokio::test]
async fn a_child_has_its_own_skills_and_the_parent_has_its_own_again() {
    let (site, read) = (Site::embedded(), "cat .claude/skills/x/SKILL.md");
    let parent = around_a_pause(read, read)
        .replace("human ask:\n  output: reply", "subbot ask:\n  source: \"../kid/main.bot\"");
    site.write("bot/main.bot", parent);
    site.write("kid/main.bot", one_tool(read));
    site.write("bot/skills/x.md", "parent");
    site.write("kid/skills/x.md", "child");
    let run = site.json(0, "run bot").await;
    let seen =
        [result(&run, "before"), result(&site.child_of(&run).await, "step"), result(&run, "after")]
            .join(" ");
    assert_eq!(seen, "parent child parent");
}

#[tokio::test]
async fn a_link_that_a_tool_left_does_not_lead_the_runner_out_of_the_workspace() {
    let site = Site::embedded();
    site.write_local("outside/skills/x.md", "mine");
    let outside = site.directory.join("outside");
    let link = format!("rm -r .claude; ln -s {} .claude", outside.display());
    site.write("bot/main.bot", around_a_pause(&link, "true"));
    site.write("bot/skills/x.md", "x");
    let paused = site.json(3, "run bot").await;
    let run = site.json(1, &format!("runs resume {} --answer go=on", id(&paused))).await;
    assert_mentions(&run["reason"], &["MATERIALIZE_FAILED", "`.claude` is a file or a link"]);
    assert_eq!(std::fs::read_to_string(outside.join("skills/x.md")).unwrap(), "mine");
}

#[tokio::test]
async fn a_bot_without_skills_starts_in_an_empty_workspace() {
    let site = Site::embedded();
    site.write("bot/main.bot", one_tool("echo $(ls -A . ..)"));
    let run = site.json(0, "run bot").await;
    assert!(!result(&run, "step").contains("skills") && !result(&run, "step").contains(".claude"));
}
