//! A warm checkout against a local `git clone`, and an unchanged checkpoint against `git status`.
//!
//! Each tool connects to a socket that this process holds. A checkout's cost is the time from the
//! launch to the first tool, and a checkpoint's is the time between two tools, each less the same
//! in a run without a repository. The repository is on this machine, as that of the clone is.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use botferry_harness::{Cluster, GitServer, git};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::bots::Bot;
use crate::report::{Row, Samples};
use crate::stage::Stage;

const FILES_PER_DIRECTORY: usize = 20;
const STEPS: usize = 6;

#[derive(Default)]
struct Times {
    start: Samples,
    step: Samples,
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let began = Instant::now();
    work().map(|_| began.elapsed())
}

async fn run(
    stage: &Stage,
    gate: &TcpListener,
    bot: &Bot,
    launch: &Value,
    times: &mut Times,
) -> Result<()> {
    stage.settle().await?;
    let mut moments = vec![Instant::now()];
    let keep_gate = async {
        loop {
            gate.accept().await?;
            moments.push(Instant::now());
        }
    };
    let run: Result<Value> = tokio::select! {
        biased;
        failed = keep_gate => failed,
        run = stage.publisher.api().run(launch) => run,
    };
    bot.check(&run?)?;
    ensure!(moments.len() == STEPS + 1, "a tool did not run exactly once");
    times.start.push(moments[1] - moments[0]);
    moments[1..].windows(2).for_each(|pair| times.step.push(pair[1] - pair[0]));
    Ok(())
}

pub async fn measure(files: usize, samples: usize) -> Result<Vec<Row>> {
    let repo = GitServer::start().await?.create("large")?;
    let file =
        |n: usize| (format!("d{}/f{n}", n / FILES_PER_DIRECTORY), format!("{n:07}\n").repeat(128));
    let contents: Vec<_> = (0..files).map(file).collect();
    repo.commit("main", &Vec::from_iter(contents.iter().map(|(path, text)| (&**path, &**text))))?;

    let cluster = Cluster::shared().await?;
    let publisher = cluster.publisher()?.env("BOTFERRY_GIT_ALLOW_PATHS", "true").start().await?;
    let runner = cluster.runner()?.env("BOTFERRY_GIT_ALLOW_PATHS", "true").start().await?;
    let stage = Stage { runner, publisher, cluster };
    let gate = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let knock = format!("bash -c ': < /dev/tcp/127.0.0.1/{}'", gate.local_addr()?.port());
    let (count, expected) = (format!("{knock} && find . -name 'f*' | wc -l"), files.to_string());
    let bot = |name, found| {
        let mut steps = vec![(&*knock, ""); STEPS - 1];
        steps.push((&count, found));
        Bot::commands(name, &steps)
    };
    let (bare, checked_out) = (bot("bare", "0"), bot("checked-out", &expected));
    bare.write(&stage.cluster.catalog)?;
    checked_out.write(&stage.cluster.catalog)?;
    let (mut launch, source) = (checked_out.launch(), repo.path.display().to_string());
    launch["repo"] = source.as_str().into();
    run(&stage, &gate, &bare, &bare.launch(), &mut Times::default()).await?;
    run(&stage, &gate, &checked_out, &launch, &mut Times::default()).await?;

    let (mut without, mut with, mut plain) = <(Times, Times, Times)>::default();
    let (directory, clone) = (&stage.cluster.directory, stage.cluster.directory.join("clone"));
    for _ in 0..samples {
        run(&stage, &gate, &bare, &bare.launch(), &mut without).await?;
        run(&stage, &gate, &checked_out, &launch, &mut with).await?;
        stage.settle().await?;
        plain.start.push(timed(|| git(directory, &["clone", "--quiet", &source, "clone"]))?);
        // git reads again each file that is as new as its index, until it writes one a second later.
        tokio::time::sleep(Duration::from_secs(1)).await;
        git(&clone, &["status", "--porcelain"])?;
        for _ in 1..STEPS {
            plain.step.push(timed(|| git(&clone, &["status", "--porcelain"]))?);
        }
        std::fs::remove_dir_all(&clone)?;
    }
    let checkout = with.start.median() - without.start.median();
    let checkpoint = with.step.median() - without.step.median();
    Ok(vec![
        Row::amount(format!("a local `git clone` of {files} files"), plain.start.median(), "ms"),
        Row::ratio("a pin and a warm checkout, against that", checkout, plain.start.median())
            .target("at most 1.2x"),
        Row::amount("`git status` in the clone", plain.step.median(), "ms"),
        Row::ratio("a checkpoint with no change, against that", checkpoint, plain.step.median())
            .target("at most 1.5x"),
    ])
}
