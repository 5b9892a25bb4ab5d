//! What a tool starts with, and what its caller hears.

use std::sync::Arc;
use std::time::Duration;

use botferry_warden::{COMMAND_BYTES_MAX, CellSpec, Command, Exit, Output, SpawnError};

use crate::support::{PATIENCE, Site, finish, line};

pub const TESTS: &[crate::Test] = crate::tests![
    output_and_exit_arrive,
    the_environment_is_exactly_the_given_one,
    programs_are_found_as_a_shell_finds_them,
    refusals_name_their_cause,
    a_tool_ends_with_its_main_process,
    cancelled_reads_lose_nothing,
    an_unread_tool_is_held_back,
    tools_run_side_by_side,
    stop_asks_first_and_then_kills,
    wardens_are_reused,
];

async fn output_and_exit_arrive() {
    let site = Site::new();
    let run = site.run();
    let mut process = run.start("cat; echo out >/dev/stdout; echo err >/dev/stderr; exit 3").await;
    let ended = finish(&mut process).await;
    assert_eq!((&*ended.stdout, &*ended.stderr, ended.exit), ("out\n", "err\n", Exit::Code(3)));
    assert_eq!(process.next().await, Output::Exited(Exit::Code(3)));
    assert_eq!(
        finish(&mut run.start("kill -USR1 $$").await).await.exit,
        Exit::Signal(libc::SIGUSR1)
    );
    assert_eq!(run.ok("pwd -P").await, run.work.to_str().unwrap());
}

async fn the_environment_is_exactly_the_given_one() {
    let site = Site::new();
    let run = site.run();
    let env = [("A", "old"), ("B", "é = \"x\"\n$y"), ("A", "new")]
        .map(|(name, value)| (name.into(), value.into()));
    let ended = run.execute(Command { env: env.into(), ..run.command(&["env"]) }).await;
    assert_eq!(ended.stdout, "A=new\nB=é = \"x\"\n$y\n");
}

async fn programs_are_found_as_a_shell_finds_them() {
    let site = Site::new();
    site.write("scratch/a/work/first/greet", "not executable");
    site.write_program("scratch/a/work/second/greet", "echo \"no shebang: $1\"");
    let run = site.run();
    let env = vec![("PATH".into(), "/missing:first:second".into())];
    assert_eq!(
        run.execute(Command { env, ..run.command(&["greet", "a b"]) }).await.stdout,
        "no shebang: a b\n"
    );
    assert_eq!(run.execute(run.command(&["second/greet", "c"])).await.stdout, "no shebang: c\n");
}

async fn refusals_name_their_cause() {
    let site = Site::new();
    site.write_program("scratch/a/work/windows", "#!/bin/sh\r\necho\r\n");
    let run = site.run();
    let refusal = async |command| run.cell.spawn(command).await.err().unwrap();
    let of = async |argv: &[&str]| refusal(run.command(argv)).await;

    assert_eq!(
        of(&["no-such-tool"]).await,
        SpawnError::NotFound { program: "no-such-tool".into() }
    );
    assert!(matches!(of(&["./file"]).await, SpawnError::NotExecutable { .. }));
    assert!(
        matches!(of(&["./windows"]).await, SpawnError::NotExecutable { reason, .. } if reason.contains("CRLF"))
    );
    for argv in [&[][..], &[""], &["echo", "a\0b"]] {
        assert!(matches!(of(argv).await, SpawnError::Invalid { .. }));
    }
    let misnamed = Command { env: vec![("A=B".into(), "c".into())], ..run.command(&["true"]) };
    assert!(matches!(refusal(misnamed).await, SpawnError::Invalid { .. }));
    let misplaced = Command { cwd: run.work.join("missing"), ..run.command(&["true"]) };
    assert!(matches!(refusal(misplaced).await, SpawnError::Directory { .. }));
    // At the limit it is the kernel that refuses.
    for bytes in [COMMAND_BYTES_MAX, COMMAND_BYTES_MAX + 1] {
        let argument = "x".repeat(bytes - "true\0\0".len());
        let command = Command { env: vec![], ..run.command(&["true", &argument]) };
        assert_eq!(refusal(command).await, SpawnError::ArgumentsTooLong);
    }

    let long = "y".repeat(100_000);
    assert_eq!(
        run.execute(run.command(&["echo", &long, &long, &long])).await.stdout.len(),
        300_003
    );
    if cfg!(target_os = "linux") {
        let cell = site
            .wardens()
            .open(CellSpec { writable: vec![site.path("scratch/gone")], readable: vec![] });
        let error = cell.spawn(run.command(&["true"])).await.err().unwrap();
        assert!(matches!(error, SpawnError::Warden { reason } if reason.contains("scratch/gone")));
    }
}

async fn a_tool_ends_with_its_main_process() {
    let site = Site::new();
    let run = site.run();
    let background = "(read <go; head -c 1000000 /dev/zero; head -c 1000000 /dev/zero >&2; echo survived >done) &";
    let mut first = run.start(&format!("mkfifo go done; {background} echo started")).await;
    assert_eq!(finish(&mut first).await.stdout, "started\n");
    assert_eq!(run.ok("echo >go; cat done").await, "survived");
    assert_eq!(first.next().await, Output::Exited(Exit::Code(0)));

    assert_eq!(finish(&mut run.start("yes & exit 4").await).await.exit, Exit::Code(4));
    run.cell.close().await;
}

async fn cancelled_reads_lose_nothing() {
    let site = Site::new();
    let run = site.run();
    let mut process = run.start("seq -f %.0f 200000").await;
    let mut stdout = Vec::new();
    loop {
        tokio::select! {
            biased;
            output = process.next() => match output {
                Output::Stdout(chunk) => stdout.extend_from_slice(&chunk),
                other => break assert_eq!(other, Output::Exited(Exit::Code(0))),
            },
            () = tokio::task::yield_now() => {}
        }
    }
    assert!(
        stdout
            == (1..=200_000).map(|number| format!("{number}\n")).collect::<String>().into_bytes()
    );
}

async fn an_unread_tool_is_held_back() {
    let site = Site::new();
    let run = site.run();
    let mut flood = run.start("head -c 5000000 /dev/zero; touch through").await;
    run.ok("head -c 50000000 /dev/zero; test ! -e through").await;
    assert_eq!(finish(&mut flood).await.stdout.len(), 5_000_000);
}

async fn tools_run_side_by_side() {
    let site = Site::new();
    let run = Arc::new(site.run());
    run.ok("for i in $(seq 0 19); do mkfifo pipe$i; done").await;
    let mut tasks = tokio::task::JoinSet::new();
    for index in 0..20 {
        // Neither of a pair can finish unless the other is running.
        for (script, said) in [("cat pipeN", "N"), ("echo N >pipeN", "")] {
            let [script, said] = [script, said].map(|text| text.replace('N', &index.to_string()));
            let run = run.clone();
            tasks.spawn(async move { assert_eq!(run.ok(&script).await, said) });
        }
    }
    tasks.join_all().await;
}

async fn stop_asks_first_and_then_kills() {
    let site = Site::new();
    let run = site.run();
    let mut polite =
        run.start("trap 'echo bye; exit 7' TERM; (echo ready; exec sleep 300) & wait").await;
    line(&mut polite).await;
    polite.stop(PATIENCE);
    let ended = finish(&mut polite).await;
    assert_eq!((&*ended.stdout, ended.exit), ("bye\n", Exit::Code(7)));

    let mut deaf = run.start("trap '' TERM; echo ready; sleep 300").await;
    line(&mut deaf).await;
    deaf.stop(Duration::from_millis(50));
    assert_eq!(finish(&mut deaf).await.exit, Exit::Signal(libc::SIGKILL));
}

async fn wardens_are_reused() {
    let site = Site::new();
    let wardens = site.wardens();
    let (first, second) = (site.open(&wardens, "a"), site.open(&wardens, "b"));
    let warden = first.ok("echo $PPID").await;
    assert_ne!(second.ok("echo $PPID").await, warden);
    first.cell.close().await;
    assert_eq!(
        site.open(&wardens, "b").ok("echo $PPID $(cat file)").await,
        format!("{warden} work of b")
    );
}
