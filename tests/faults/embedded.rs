//! `botferry run` without a cluster: interrupted, killed and taken up again.

use std::process::Stdio;

use botferry_harness::{Directory, Held, Signal, Witness, embedded_cli};
use rustix::process::{Pid, kill_process};
use tokio::process::Child;

use crate::stage::*;

struct Laptop {
    witness: Witness,
    home: Directory,
}

impl Laptop {
    /// Starts `botferry run`, and returns once its second step is held.
    async fn running() -> (Self, Child, Held) {
        let laptop =
            Self { witness: Witness::start().await.unwrap(), home: Directory::new().unwrap() };
        write_bot(&laptop.home.join("bot"), &laptop.witness, &chain(&THREE_STEPS));
        let command = laptop.spawn(&["run", "./bot", "--lease", SHORT_LEASE]);
        let second = laptop.witness.held("second").await.unwrap();
        (laptop, command, second)
    }

    fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = embedded_cli(&self.home).unwrap();
        command.args(arguments).arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    /// Resumes the run, and checks that it ends with its files and without repeating `first`.
    async fn resume(&self, interrupted: &Held) -> serde_json::Value {
        let command = self.spawn(&["runs", "resume", &interrupted.call.run_id]);
        self.witness.held("second").await.unwrap().release().await;
        let run = document(&in_time(command.wait_with_output()).await, 0);
        assert_eq!(result(&run, "third"), "first\nsecond\nthird");
        assert_eq!(self.witness.notes(), ["first", "second", "second", "third"]);
        run
    }
}

#[tokio::test]
async fn ctrl_c_cancels_an_embedded_run() {
    let (laptop, command, second) = Laptop::running().await;

    let pid = Pid::from_raw(command.id().unwrap().cast_signed()).unwrap();
    kill_process(pid, Signal::INT).unwrap();

    let cancelled = document(&in_time(command.wait_with_output()).await, 1);
    assert_eq!(cancelled["status"], "cancelled");
    assert!(second.is_gone());
    assert_eq!(laptop.resume(&second).await["lineage"]["parent_run_id"], cancelled["run_id"]);
}

#[tokio::test]
async fn a_killed_embedded_run_is_continued() {
    let (laptop, mut command, second) = Laptop::running().await;

    command.kill().await.unwrap();
    second.gone().await.unwrap();

    let run = laptop.resume(&second).await;
    assert_eq!((id_of(&run), attempts(&run)), (second.call.run_id, 2));
    let calls = laptop.witness.calls();
    assert_eq!(calls[1].operation_key, calls[2].operation_key);
}
