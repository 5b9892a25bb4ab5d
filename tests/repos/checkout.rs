//! What a bot finds in its workspace, at first and after a move to another runner.

use std::fs;

use botferry_harness::{GitServer, git};
use botferry_tests::{Site, assert_mentions, column, id, on_both, one_tool, result, write_file};

use crate::support::{around_a_pause, hosted, run_in};

on_both!(a_checkout_is_as_a_clone_would_be);

async fn a_checkout_is_as_a_clone_would_be(site: Site) {
    let (_server, repo) = hosted(&site).await;
    repo.git(&["tag", "-a", "-m", "First", "v1", "main"]).unwrap();
    let pinned = repo.commit("deps/é#1", &[("package.json", "{}\n")]).unwrap();
    repo.commit("main", &[("later.txt", "")]).unwrap();
    let command = "git branch --show-current; git rev-list --count HEAD; git describe --abbrev=0
git diff --name-only \"$(git merge-base main HEAD)\"; git symbolic-ref refs/remotes/origin/HEAD
git remote get-url origin; git rev-parse --abbrev-ref '@{upstream}'; git status --porcelain
git commit -q --allow-empty -m x; git log -1 --format='%an <%ae>'";
    let run =
        run_in(&site, 0, repo.url(), "--ref deps/é#1 --author Zoë<z@example.com>", command).await;
    let expected = [
        "deps/é#1",
        "2",
        "v1",
        "package.json",
        "refs/remotes/origin/main",
        repo.url(),
        "origin/deps/é#1",
        "Zoë <z@example.com>",
    ];
    assert_eq!(Vec::from_iter(result(&run, "step").lines()), expected);
    assert_eq!(run["repository"]["commit"], pinned);

    let first = repo.git(&["rev-parse", "v1^{commit}"]).unwrap();
    let run = run_in(&site, 0, repo.url(), "--ref v1", "git rev-parse HEAD").await;
    assert_eq!(result(&run, "step"), first);
    // No ref names it any more.
    repo.git(&["tag", "-d", "v1"]).unwrap();
    let run =
        run_in(&site, 0, repo.url(), &format!("--ref {first}"), "git rev-parse HEAD; git tag")
            .await;
    assert_eq!(result(&run, "step"), first);

    site.write("plain/main.bot", one_tool("true"));
    site.text(0, "run plain").await;
    let listed =
        site.json(0, &format!("runs list --repo {}", repo.url().trim_end_matches(".git"))).await;
    assert_eq!(column(&listed["runs"], "bot"), ["bot"; 3]);
    assert_mentions(site.json(0, "audit list").await, &[&format!(r#""repo":"{}""#, repo.url())]);
}

#[tokio::test]
async fn another_runner_continues_with_the_same_repository() {
    let mut site = Site::cluster().await;
    let (_server, repo) = hosted(&site).await;
    repo.git(&["tag", "-a", "-m", "First", "v1", "main"]).unwrap();
    // The first runner's mirror has the very content that the bot will write.
    let unpinned = repo.commit("last-night", &[("fix.txt", "fixed\n")]).unwrap();
    let probe = format!("git cat-file -e {unpinned} 2>/dev/null && echo lent || echo absent");
    assert_eq!(result(&run_in(&site, 0, repo.url(), "", &probe).await, "step"), "absent");
    let state =
        "git fsck --no-dangling >&2; git diff-files --name-status; git for-each-ref; git status -sb
git stash list; git log --all -p; git diff --cached; ls -R";
    let work =
        "git checkout -qb work; echo fixed >fix.txt; git add .; git commit -qm Fix; rm fix.txt
git commit -qam Undo; echo x >>a.txt; git stash -q; echo staged >c.txt; git add c.txt; rm -r docs";
    site.write("bot/main.bot", around_a_pause(&format!("{work}\n{state}"), state));
    let paused = site.json(3, &format!("run bot --repo {}", repo.url())).await;

    repo.git(&["branch", "-D", "last-night"]).unwrap();
    repo.git(&["tag", "-d", "v1"]).unwrap();
    repo.commit("main", &[("a.txt", "moved on\n")]).unwrap();
    site.new_runner().await;
    let run = site.json(0, &format!("runs resume {} --answer go=true", id(&paused))).await;
    assert_mentions(result(&run, "before"), &["refs/tags/v1", "+fixed", "stash@{0}", "A  c.txt"]);
    assert_eq!(result(&run, "after"), result(&run, "before"));
}

#[tokio::test]
async fn layers_hold_only_what_differs_and_a_warm_mirror_is_not_fetched() {
    let site = Site::cluster().await;
    let (server, repo) = hosted(&site).await;
    let files =
        async |run| site.json(0, &format!("runs files {}", id(&run))).await["files"].clone();
    let run = run_in(&site, 0, repo.url(), "", "cat a.txt").await;
    assert_eq!(files(run).await, serde_json::json!([]));
    let cold = server.requests().len();
    let listed = files(run_in(&site, 0, repo.url(), "", "echo new >c.txt; rm a.txt").await).await;
    assert_eq!(column(&listed, "path"), ["a.txt", "c.txt"]);
    assert_eq!(column(&listed, "kind"), ["removed", "file"]);
    assert_eq!(server.requests().len() - cold, 2, "only the pin asks the host");

    repo.commit("main", &[("a.txt", "newer\n")]).unwrap();
    let run = run_in(&site, 0, repo.url(), "", "git fsck; git show HEAD~:a.txt; cat a.txt").await;
    assert_eq!(result(&run, "step"), "one\nnewer");
}

#[tokio::test]
async fn a_pinned_commit_that_has_vanished_fails_the_run() {
    let mut site = Site::without_runner().await;
    let (_server, repo) = hosted(&site).await;
    let first = repo.git(&["rev-parse", "main"]).unwrap();
    site.write("bot/main.bot", one_tool("git rev-parse HEAD"));
    let launch = format!("launch bot --repo {}", repo.url());
    let kept = site.json(0, &launch).await;
    let gone = repo.commit("main", &[("secret.txt", "oops")]).unwrap();
    let lost = site.json(0, &launch).await;
    repo.git(&["update-ref", "refs/heads/main", &first]).unwrap();
    repo.commit("main", &[("other.txt", "")]).unwrap();
    repo.git(&["gc", "--quiet", "--prune=now"]).unwrap();
    site.new_runner().await;

    assert_eq!(result(&site.json(0, &format!("runs wait {}", id(&kept))).await, "step"), first);
    let lost = site.json(1, &format!("runs wait {}", id(&lost))).await;
    assert_mentions(&lost["reason"], &["REPO_COMMIT_VANISHED", &gone]);
    assert_eq!(lost["operations"], serde_json::json!([]));
}

#[tokio::test]
async fn submodules_come_with_their_own_hosts_credential() {
    let site = Site::cluster().await;
    let (server, repo) = hosted(&site).await;
    let (inner, library) =
        (server.create("team/inner").unwrap(), server.create("team/lib").unwrap());
    let deep = inner.commit("main", &[("deep.txt", "deep\n")]).unwrap();
    let commit = library.link("main", "inner", inner.url(), &deep).unwrap();
    library.commit("main", &[("later.txt", "")]).unwrap();
    repo.link("main", "vendor/lib", "../lib.git", &commit).unwrap();
    let command = "cat vendor/lib/inner/deep.txt; ls vendor/lib; git status --porcelain; git submodule status";
    let run = run_in(&site, 0, repo.url(), "", command).await;
    assert_mentions(result(&run, "step"), &[&format!("deep\ninner\n {commit} vendor/lib")]);

    let other = GitServer::start().await.unwrap();
    crate::support::trust(&site, &other).await;
    let foreign = other.create("foreign").unwrap();
    repo.link("main", "foreign", foreign.url(), &foreign.commit("main", &[("f", "far")]).unwrap())
        .unwrap();
    assert_eq!(result(&run_in(&site, 0, repo.url(), "", "cat foreign/f").await, "step"), "far");
    for host in [&server, &other] {
        let logins: std::collections::BTreeSet<_> =
            host.requests().into_iter().map(|it| it.authorization).collect();
        assert_eq!(logins.len(), 1, "a host saw another's login");
    }

    repo.link("main", "local", inner.path.to_str().unwrap(), &deep).unwrap();
    assert_mentions(
        &run_in(&site, 1, repo.url(), "", "true").await["reason"],
        &["REPO_INVALID", "`local`"],
    );
}

#[tokio::test]
async fn tools_reach_no_mirror_and_mirrors_are_bounded() {
    let site = Site::without_runner().await;
    let runner = site.settings().runner().unwrap().env("BOTFERRY_MIRROR_BYTES", "100000");
    let runner = runner.start().await.unwrap();
    let (server, repo) = hosted(&site).await;
    // Each takes about 70,000 bytes in a repository, and as much in a cut.
    let noise = || String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(90_000));
    repo.commit("main", &[("noise", &noise())]).unwrap();
    let mirrors = runner.scratch().join("mirrors");
    let command = format!(
        "history=$(cat .git/objects/info/alternates); ls $history/pack/*.pack >/dev/null
for pack in $history/pack/*.pack; do (echo x >>$pack) 2>/dev/null && echo appended; done
touch $history/new 2>/dev/null && echo added; ls {}/*/repository 2>/dev/null && echo listed; git fsck",
        mirrors.display()
    );
    assert_eq!(result(&run_in(&site, 0, repo.url(), "", &command).await, "step"), "");
    let names =
        || Vec::from_iter(fs::read_dir(&mirrors).unwrap().map(|entry| entry.unwrap().file_name()));
    let before = names();
    let second = server.create("second").unwrap();
    second.commit("main", &[("s", &noise())]).unwrap();
    run_in(&site, 0, second.url(), "", "true").await;
    assert!(before.len() == 1 && names().len() == 1 && names() != before, "{:?}", names());

    second.commit("main", &[("t", &noise())]).unwrap();
    let reason = &run_in(&site, 1, second.url(), "", "true").await["reason"];
    assert_mentions(reason, &["REPO_TOO_LARGE", "100000 bytes", "BOTFERRY_MIRROR_BYTES"]);
    assert!(!mirrors.join(&names()[0]).join("repository").exists());
}

#[tokio::test]
async fn skills_stay_out_of_commits_even_where_the_repository_has_their_names() {
    let site = Site::embedded();
    let (_server, repo) = hosted(&site).await;
    repo.commit(
        "main",
        &[(".claude/skills/guard/SKILL.md", "stale"), (".claude/skills/own.md", "own ")],
    )
    .unwrap();
    site.write("bot/skills/guard.md", "fresh");
    let command = "cat .claude/skills/own.md .claude/skills/guard/SKILL.md; git add -A; git status --porcelain";
    let run = run_in(&site, 0, repo.url(), "", command).await;
    assert_eq!(result(&run, "step"), "own fresh");
    assert!(run["repository"]["work"].is_null(), "{run:#}");
}

#[tokio::test]
async fn skills_hide_a_tracked_file_or_link_from_commits_across_a_pause() {
    let site = Site::embedded();
    let commit = "cat .claude/skills/guard.md; echo x >>a.txt; git add -A; git commit -qam Work
git diff --name-only origin/main";
    site.write("bot/main.bot", around_a_pause(commit, commit));
    site.write("bot/skills/guard.md", "fresh ");
    for (name, link) in [("file", ".claude/skills/guard.md"), ("link", ".claude/skills")] {
        let root = site.directory.join(name);
        write_file(&root.join("shared/guard.md"), "stale");
        fs::create_dir_all(root.join(link).parent().unwrap()).unwrap();
        match name {
            "file" => fs::write(root.join(link), "stale").unwrap(),
            _ => std::os::unix::fs::symlink("../shared", root.join(link)).unwrap(),
        }
        for words in ["init -q -b main", "add .", "commit -qm First"] {
            git(&root, &Vec::from_iter(words.split(' '))).unwrap();
        }
        let paused = site.json(3, &format!("run bot --repo {name}")).await;
        let run = site.json(0, &format!("runs resume {} --answer go=true", id(&paused))).await;
        assert_eq!(result(&run, "after"), "fresh a.txt", "{name}");
        assert_eq!(run["repository"]["work"]["uncommitted_files"], 0, "{name}");
    }
}

#[tokio::test]
async fn commits_in_rebuildable_directories_are_not_undone_after_a_pause() {
    let site = Site::embedded();
    let (_server, repo) = hosted(&site).await;
    repo.commit("main", &[("dist/app.js", "old\n"), ("dist/gone.js", "")]).unwrap();
    let build = "echo new >dist/app.js; rm dist/gone.js; mkdir docs/dist; touch docs/dist/made.js
git add -A; git commit -qm Build; touch dist/cache";
    let finish = "echo x >>a.txt; git add -A; git commit -qm Finish";
    site.write("bot/main.bot", around_a_pause(build, finish));
    let launch = format!("run bot --repo {} --rebuildable dist --push out", repo.url());
    let paused = site.json(3, &launch).await;
    site.json(0, &format!("runs resume {} --answer go=true", id(&paused))).await;
    assert_eq!(
        repo.git(&["diff", "--name-status", "--no-renames", "main", "out"]).unwrap(),
        "M\ta.txt\nM\tdist/app.js\nD\tdist/gone.js\nA\tdocs/dist/made.js"
    );
}

#[tokio::test]
async fn submodules_have_a_limit() {
    let site = Site::embedded();
    let (_server, repo) = hosted(&site).await;
    let commit = repo.commit("main", &[(".gitmodules", "")]).unwrap();
    git(&site.directory, &["clone", "-q", repo.path.to_str().unwrap(), "mine"]).unwrap();
    let add = |numbers: std::ops::Range<usize>| {
        let entries: Vec<_> = numbers.map(|n| format!("160000,{commit},m{n}")).collect();
        let mut arguments = vec!["update-index", "--add"];
        arguments.extend(entries.iter().flat_map(|entry| ["--cacheinfo", entry]));
        for arguments in [&arguments[..], &["commit", "-qm", "More"]] {
            git(&site.directory.join("mine"), arguments).unwrap();
        }
    };
    add(0..256);
    run_in(&site, 0, "mine", "", "test -d m255").await;
    add(256..257);
    assert_mentions(&run_in(&site, 1, "mine", "", "true").await["reason"], &["256 submodules"]);
}

#[tokio::test]
async fn a_repeated_launch_asks_the_git_host_nothing() {
    let site = Site::without_runner().await;
    let (server, repo) = hosted(&site).await;
    site.write("bot/main.bot", one_tool("true"));
    let launch = format!("launch bot --repo {} --idempotency-key once", repo.url());
    let first = site.json(0, &launch).await;
    let asked = server.requests().len();
    assert!(asked > 0);
    assert_eq!(id(&site.json(0, &launch).await), id(&first));
    let other = site.json(2, &format!("{launch} --ref other")).await;
    assert_eq!(other["error_code"], "idempotency_conflict");
    assert_eq!(server.requests().len(), asked);
}
