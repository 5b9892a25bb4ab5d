//! A git host that a site can log in to.

use botferry_harness::{GitRepo, GitServer};
use botferry_tests::{Site, one_tool};
use serde_json::Value;

/// Stores the server's token as the site's credential for it.
pub async fn trust(site: &Site, server: &GitServer) {
    site.write_local("token.txt", format!("{}\r\n", server.token()));
    site.text(0, &format!("credentials set {} --file token.txt", server.host())).await;
    std::fs::remove_file(site.directory.join("token.txt")).unwrap();
}

/// A trusted server, and on it a repository with one commit.
pub async fn hosted(site: &Site) -> (GitServer, GitRepo) {
    let server = GitServer::start().await.unwrap();
    trust(site, &server).await;
    let repo = server.create("team/app").unwrap();
    repo.commit("main", &[("a.txt", "one\n"), ("docs/b.txt", "two\n")]).unwrap();
    (server, repo)
}

/// Runs one tool in a checkout, with these further words on the command line.
pub async fn run_in(site: &Site, status: i32, repo: &str, words: &str, command: &str) -> Value {
    site.write("bot/main.bot", one_tool(&format!("set -e\n{command}")));
    site.json(status, &format!("run bot --repo {repo} {words}")).await
}

/// A bot that runs one tool, waits for a person, and runs another.
pub fn around_a_pause(before: &str, after: &str) -> String {
    let tool = |name, command: &str| {
        format!("tool {name}:\n  command: |\n    set -e\n    {}\n", command.replace('\n', "\n    "))
    };
    format!(
        "dsl: 2\n{}{}schema verdict:\n  go: bool\nhuman ask:\n  output: verdict\n\
         workflow w:\n  entry: before\n  before -> ask\n  ask -> after\n  after -> done\n",
        tool("before", before),
        tool("after", after)
    )
}

/// Makes a key pair where commands work, and gives its public half.
pub fn keygen(site: &Site, name: &str, options: &[&str]) -> String {
    let mut keygen = std::process::Command::new("ssh-keygen");
    keygen.args(["-q", "-N", "", "-f"]).arg(site.directory.join(name)).args(options);
    assert!(keygen.status().unwrap().success());
    std::fs::read_to_string(site.directory.join(format!("{name}.pub"))).unwrap()
}
