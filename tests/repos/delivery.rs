//! How a run's work leaves it: a push, a fetch or a patch.

use botferry_harness::{GitServer, git};
use botferry_tests::{Site, assert_mentions, id, on_both, one_tool};

use crate::support::{hosted, run_in};

const WORK: &str =
    "echo fixed >a.txt; git commit -qam Fix; printf '\\0\\1' >left.bin; rm docs/b.txt";

on_both!(commits_are_pushed_and_nothing_is_lost);

async fn commits_are_pushed_and_nothing_is_lost(site: Site) {
    let (_server, repo) = hosted(&site).await;
    git(&site.directory, &["clone", "-q", repo.path.to_str().unwrap(), "mine"]).unwrap();
    let mine = |arguments: &[&str]| git(&site.directory.join("mine"), arguments).unwrap();
    let aside = "git checkout -qb idea; git commit -q --allow-empty -m Idea; git checkout -q main";
    let command = format!("{aside}; mkdir cache; touch cache/x; {WORK}");
    let run =
        run_in(&site, 0, repo.url(), "--rebuildable cache --push bot/{run_id}", &command).await;
    let (branch, shown) = (format!("bot/{}", id(&run)), &run["repository"]);
    assert_eq!(repo.git(&["log", "--format=%s %an", &branch]).unwrap(), "Fix Botferry\nChange Ada");
    assert_eq!(shown["push"]["status"], "pushed");
    assert_eq!(shown["push"]["commit"], repo.git(&["rev-parse", &branch]).unwrap());
    assert_eq!(
        (&shown["work"]["commits"], &shown["work"]["uncommitted_files"]),
        (&1.into(), &2.into())
    );

    let fetch = format!("runs fetch {} --into mine --branch", id(&run));
    assert_eq!(site.text(0, &format!("{fetch} got")).await.stdout, "got\ngot-idea\n");
    site.text(0, &format!("{fetch} got")).await;
    assert_eq!(
        mine(&["log", "--format=%s", "main..got"]),
        "Changes that the bot left uncommitted\nFix"
    );
    assert_eq!(mine(&["log", "--format=%s", "main..got-idea"]), "Idea");
    assert_mentions(site.refused("git_failed", &format!("{fetch} main")).await, &["checked out"]);
    assert_eq!(mine(&["status", "--porcelain"]), "");

    site.write_local(
        "work.patch",
        site.text(0, &format!("runs files {} --patch", id(&run))).await.stdout,
    );
    mine(&["apply", "--index", "../work.patch"]);
    assert_eq!(mine(&["write-tree"]), mine(&["rev-parse", "got^{tree}"]));

    run_in(&site, 0, repo.url(), "--push all --push-uncommitted", WORK).await;
    assert_eq!(repo.git(&["ls-tree", "-r", "--name-only", "all"]).unwrap(), "a.txt\nleft.bin");
    let idle = run_in(&site, 0, repo.url(), "--push idle", "touch notes").await;
    assert_eq!(idle["repository"]["push"]["status"], "nothing");
    let failed = run_in(&site, 1, repo.url(), "--push broken", &format!("{WORK}; false")).await;
    site.text(0, &format!("runs fetch {} --into mine", id(&failed))).await;
    assert_eq!(repo.git(&["branch", "--list", "idle", "broken"]).unwrap(), "");
}

#[tokio::test]
async fn a_push_is_never_forced_and_a_retry_repeats_only_the_push() {
    let site = Site::cluster().await;
    let (_server, repo) = hosted(&site).await;
    let theirs = repo.commit("taken", &[("theirs.txt", "")]).unwrap();
    let run = run_in(&site, 1, repo.url(), "--push taken", WORK).await;
    assert_eq!(run["reason"]["code"], "PUSH_FAILED");
    assert_mentions(&run["repository"]["push"], &["failed", "rejected"]);
    assert_eq!(repo.git(&["rev-parse", "taken"]).unwrap(), theirs);

    repo.git(&["branch", "-D", "taken"]).unwrap();
    let retry = site.json(0, &format!("runs retry {}", id(&run))).await;
    assert_eq!(retry["operations"], serde_json::json!([]));
    assert_eq!(repo.git(&["rev-parse", "taken"]).unwrap(), run["repository"]["work"]["head"]);
}

#[tokio::test]
async fn a_runner_that_dies_in_its_push_leaves_one_that_can_be_repeated() {
    let site = Site::without_runner().await;
    let start = || site.settings().runner().unwrap().env("BOTFERRY_LEASE", "3s").start();
    let first = start().await.unwrap();
    let (server, repo) = hosted(&site).await;
    // A second execution would make another commit.
    site.write("bot/main.bot", one_tool("date +%N >a.txt; git commit -qam Once; touch left"));
    let mut held = server.hold_next_push();
    let run = site
        .json(0, &format!("launch bot --repo {} --push out --push-uncommitted", repo.url()))
        .await;
    held.applied().await.unwrap();
    drop((first, held));
    let pushed = repo.git(&["rev-parse", "out"]).unwrap();

    let _second = start().await.unwrap();
    let run = site.json(0, &format!("runs wait {}", id(&run))).await;
    assert_eq!(run["attempts"].as_array().unwrap().len(), 2);
    assert_eq!(run["repository"]["push"]["commit"], pushed);
    assert_eq!(repo.git(&["rev-parse", "out"]).unwrap(), pushed);
}

#[tokio::test]
async fn the_workspaces_hooks_and_settings_steer_no_push_and_run_confined() {
    let site = Site::without_runner().await;
    let runner = site.settings().start_runner().await.unwrap();
    let ((_server, repo), elsewhere) = (hosted(&site).await, GitServer::start().await.unwrap());
    let (mark, decoy) = (runner.scratch().join("cache/mark"), elsewhere.create("decoy").unwrap());
    // The filter says what it could do, in the file that it is given.
    let command = format!(
        "git config remote.origin.url {0}; git config url.{0}.insteadOf {1}
printf '#!/bin/sh\\ntouch {2}\\n' >.git/hooks/pre-push; chmod +x .git/hooks/pre-push
git config filter.probe.clean 'cat >/dev/null; touch {2} 2>/dev/null && echo free || echo confined'
echo 'probe filter=probe' >.git/info/attributes; echo x >probe",
        decoy.url(),
        repo.url(),
        mark.display()
    );
    run_in(&site, 0, repo.url(), "--push out --push-uncommitted", &command).await;
    assert_eq!(repo.git(&["show", "out:probe"]).unwrap(), "confined");
    assert!(!mark.exists() && elsewhere.requests().is_empty());

    let run = run_in(&site, 1, repo.url(), "--push gone", "rm -rf .git").await;
    assert_mentions(&run["reason"], &["PUSH_FAILED", "not a git repository"]);
}
