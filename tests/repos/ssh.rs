//! Repositories over SSH, against a real `sshd` on loopback.

use std::{fs, net::TcpListener, path::Path, process::Command};

use botferry_harness::{GitServer, Process};
use botferry_tests::{Site, assert_mentions};

use crate::support::{keygen, run_in};

/// `sshd` serves only users that the system knows, so it gets a list of its own.
const AS_GIT: &str =
    r#"mount --bind passwd /etc/passwd && exec unshare -U --map-user=1000 --map-group=1000 "$@""#;

/// Lets in the holder of the key `user`.
async fn start_sshd(site: &Site) -> (Process, u16) {
    let (home, tools) = (site.directory.display(), std::env::var_os("BOTFERRY_TEST_TOOLS"));
    site.write_local("passwd", format!("git:x:1000:1000::{home}:/bin/sh\n"));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut sshd = Command::new("unshare");
    sshd.current_dir(&*site.directory).args(["-Urm", "sh", "-c", AS_GIT, "sh"]);
    sshd.arg(Path::new(&tools.expect("run the tests with `tests/run`")).join("openssh/bin/sshd"));
    sshd.args([
        "-De",
        "-f/dev/null",
        "-oStrictModes=no",
        "-oPidFile=none",
        "-oPerSourcePenalties=no",
    ]);
    sshd.arg(format!("-h{home}/host")).arg(format!("-oListenAddress=127.0.0.1:{port}"));
    sshd.arg(format!("-oAuthorizedKeysFile={home}/user.pub"));
    let mut sshd = Process::spawn_logged(&mut sshd, &site.directory.join("sshd.log")).unwrap();
    sshd.logged("Server listening").await.unwrap();
    (sshd, port)
}

#[tokio::test]
async fn a_key_serves_only_the_host_whose_keys_are_pinned() {
    let site = Site::cluster().await;
    let [host, _, stranger] =
        ["host", "user", "stranger"].map(|name| keygen(&site, name, &["-t", "ed25519"]));
    let (_sshd, port) = start_sshd(&site).await;
    let repo = GitServer::start().await.unwrap().create("app").unwrap();
    repo.commit("main", &[("a.txt", "one")]).unwrap();
    let url = format!("ssh://git@127.0.0.1:{port}{}", repo.path.display());
    let store = async |key: &str, host_key: &str| {
        site.write_local("known", format!("[127.0.0.1]:{port} {host_key}"));
        site.text(
            0,
            &format!("credentials set 127.0.0.1:{port} --ssh-known-hosts known --file {key}"),
        )
        .await;
    };
    // As an editor on Windows saves it.
    let key = fs::read_to_string(site.directory.join("user")).unwrap();
    site.write_local("saved", format!("\u{feff}{}", key.trim().replace('\n', "\r\n")));
    store("saved", &host).await;
    run_in(&site, 0, &url, "--push out", "git commit -q --allow-empty -m Done").await;
    assert_eq!(repo.git(&["log", "-1", "--format=%s", "out"]).unwrap(), "Done");

    let launch = format!("launch bot --repo {url}");
    store("user", &stranger).await;
    assert_mentions(
        site.refused("repo_access_denied", &launch).await,
        &["Host key verification failed"],
    );
    store("stranger", &host).await;
    assert_mentions(site.refused("repo_access_denied", &launch).await, &["Permission denied"]);
}
