//! A user's own repository, with no remote and no cluster.

use std::{fs, path::PathBuf};

use botferry_harness::git;
use botferry_tests::{Printed, Site, assert_mentions, id, one_tool, result, write_file};

/// On a branch of its own, with a staged, an unstaged, a new and an ignored change.
fn project(site: &Site) -> PathBuf {
    let root = site.directory.join("my projé");
    for (path, text) in [("src/a.txt", "one\n"), ("b.txt", "two\n"), (".gitignore", ".env\n")] {
        write_file(&root.join(path), text);
    }
    for words in [
        "init -q -b main",
        "add .",
        "commit -qm First",
        "checkout -qb feature",
        "commit -q --allow-empty -m Second",
    ] {
        git(&root, &Vec::from_iter(words.split(' '))).unwrap();
    }
    for (path, text) in
        [("src/a.txt", "staged\n"), ("b.txt", "edited\n"), ("new.txt", "new\n"), (".env", "key")]
    {
        write_file(&root.join(path), text);
    }
    git(&root, &["add", "src"]).unwrap();
    root
}

#[tokio::test]
async fn from_uncommitted_changes_to_a_local_branch() {
    let site = Site::embedded();
    let root = project(&site);
    let here = async |status, words: &str| {
        Printed::by(site.command(words).current_dir(root.join("src"))).await.exited(status)
    };
    let state = || {
        let files = [".git/index", ".git/HEAD", "src/a.txt", "b.txt", "new.txt"]
            .map(|path| fs::read(root.join(path)).unwrap());
        (files, git(&root, &["--no-optional-locks", "status", "--porcelain", "--ignored"]).unwrap())
    };
    let before = state();
    let command =
        "git branch --show-current; git log --format=%s main..; cat src/a.txt b.txt; ls -A | xargs
echo bot >>b.txt; git commit -qam 'By the bot'";
    site.write("bot/main.bot", one_tool(command));

    let without = here(0, "run bot --repo . --json").await;
    assert_mentions(&without.stderr, &["3 uncommitted changes: NOT included", "--uncommitted"]);
    assert_eq!(
        result(&without.json(), "step"),
        "feature\nSecond\none\ntwo\n.git .gitignore b.txt src"
    );

    let with = here(0, "run bot --repo . --uncommitted --json").await;
    let run = with.json();
    assert_mentions(
        &with.stderr,
        &["3 uncommitted changes: included", &format!("botferry runs fetch {}", id(&run))],
    );
    assert_mentions(
        result(&run, "step"),
        &["feature\n", "staged\nedited\n.git .gitignore b.txt new.txt src"],
    );
    let branch = here(0, &format!("runs fetch {}", id(&run))).await.stdout;
    let subjects =
        git(&root, &["log", "--format=%s", &format!("feature..{}", branch.trim())]).unwrap();
    assert_eq!(subjects, "By the bot\nUncommitted changes at the launch");
    assert_eq!(git(&root, &["show", &format!("{}:b.txt", branch.trim())]).unwrap(), "edited\nbot");

    git(&root, &["config", "receive.denyCurrentBranch", "ignore"]).unwrap();
    assert_mentions(
        here(1, "run bot --repo . --push feature --json").await.stdout,
        &["PUSH_FAILED"],
    );
    here(0, "run bot --repo . --push proposal").await;
    assert_eq!(git(&root, &["log", "--format=%s", "feature..proposal"]).unwrap(), "By the bot");
    assert_eq!(state(), before);
    assert_mentions(
        site.refused("repo_invalid", "run bot --repo catalog").await,
        &["not a git repository"],
    );
}

#[tokio::test]
async fn uncommitted_changes_on_the_default_branch_differ_from_it() {
    let site = Site::embedded();
    let root = project(&site);
    git(&root, &["checkout", "-q", "main"]).unwrap();
    let command = "git branch --show-current; git diff --name-only main | xargs
git diff --name-only origin/main...HEAD | xargs";
    site.write("bot/main.bot", one_tool(command));
    let changed = "b.txt new.txt src/a.txt";
    for (option, seen) in
        [("--uncommitted", format!("uncommitted\n{changed}\n{changed}")), ("", "main".into())]
    {
        let mut command = site.command(&format!("run bot --repo . --json {option}"));
        assert_eq!(result(&Printed::by(command.current_dir(&root)).await.json(), "step"), seen);
    }
}

#[tokio::test]
async fn a_bot_that_expects_a_repository_is_stopped_without_one() {
    let site = Site::embedded();
    site.write("diffs/main.bot", one_tool("echo \"['git', '-C', dir, 'diff']\""));
    site.write("declares/main.bot", one_tool("true") + "  worktree: auto\n");
    assert_mentions(site.refused("repo_required", "run diffs").await, &["`git diff`"]);
    assert_mentions(site.refused("repo_required", "run declares").await, &["worktree: auto"]);
    assert_eq!(site.run_count().await, 0);
    site.text(0, "run diffs --without repository").await;
    site.write("own/main.bot", one_tool("git init -q && git status"));
    site.write("opted-out/main.bot", one_tool("echo git status") + "  worktree: none\n");
    site.text(0, "run own").await;
    site.text(0, "run opted-out").await;
}

#[tokio::test]
async fn the_users_toolchains_work_and_logins_need_a_grant() {
    let site = Site::embedded();
    site.write_local(
        ".asdf/shims/lang",
        "#!/bin/sh\ncat \"${ASDF_DATA_DIR:-$HOME/.asdf}/version\"\n",
    );
    site.write_local(".asdf/version", "v9");
    site.write_local(".config/gh/hosts.yml", " login");
    site.write_local("notes/todo", " note");
    let path = format!(
        "{}:{}",
        site.directory.join(".asdf/shims").display(),
        std::env::var("PATH").unwrap()
    );
    let site = site.with_env([("PATH", path), ("GH_HOST", " host".into())]);
    site.write(
        "bot/main.bot",
        one_tool("lang; cat ~/.config/gh/hosts.yml ~/notes/todo; echo \"$GH_HOST\""),
    );
    assert_eq!(result(&site.json(0, "run bot").await, "step"), "v9");
    assert_eq!(
        result(&site.json(0, "run bot --grant gh,notes").await, "step"),
        "v9 login note host"
    );
    assert!(site.directory.join("notes/todo").exists());
    assert_mentions(site.text(2, "run bot --grant npm").await.stderr, &["no `npm`"]);
}
