//! Measures what an attempt of one `/bin/true` costs: opening a cell, running the tool and closing. Linux only.

use std::time::Instant;
use std::{error::Error, fs, path::Path};

use botferry_warden::{Cell, CellSpec, Command, Exit, Output, Policy, Reach, Wardens};

const ROUNDS: u32 = 2000;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn main() -> Outcome {
    botferry_warden::serve_if_warden();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        measure(false, Reach::System, "/var/tmp").await?;
        measure(true, Reach::System, "/var/tmp").await?;
        measure(true, Reach::System, "/tmp").await?;
        measure(true, Reach::Host, "/var/tmp").await
    })
}

async fn measure(confine: bool, reach: Reach, parent: &str) -> Outcome {
    let scratch = tempfile::tempdir_in(parent)?;
    let [work, bundle] = ["work", "bundle"].map(|name| scratch.path().join(name));
    fs::create_dir(&work)?;
    fs::create_dir(&bundle)?;
    let hidden = vec![scratch.path().to_owned()];
    let wardens =
        Wardens::new(Policy { confine, reach, hidden, readable: vec![], writable: vec![] })?;
    let spec = CellSpec { writable: vec![work.clone()], readable: vec![bundle] };

    let cell = wardens.open(spec.clone());
    let warden = run(&cell, &["/bin/sh", "-c", "printf $PPID"], &work).await?;
    cell.close().await;
    let (started, cpu_before) = (Instant::now(), cpu_ms("self")? + cpu_ms(&warden)?);
    for _ in 0..ROUNDS {
        let cell = wardens.open(spec.clone());
        run(&cell, &["/bin/true"], &work).await?;
        cell.close().await;
    }
    let cpu = (cpu_ms("self")? + cpu_ms(&warden)? - cpu_before) / f64::from(ROUNDS);
    let memory = fs::read_to_string(format!("/proc/{warden}/status"))?;
    let memory =
        memory.lines().find_map(|line| line.strip_prefix("RssAnon:")).ok_or("no RssAnon")?.trim();
    let elapsed = started.elapsed() / ROUNDS;
    println!(
        "confine={confine} {reach:?}, scratch in {parent}: {cpu:.2} ms CPU, {elapsed:.2?} elapsed, warden {memory}"
    );
    Ok(())
}

async fn run(cell: &Cell, argv: &[&str], cwd: &Path) -> Outcome<String> {
    let argv = argv.iter().map(|&word| word.to_owned()).collect();
    let mut process = cell.spawn(Command { argv, env: vec![], cwd: cwd.to_owned() }).await?;
    let mut stdout = String::new();
    loop {
        match process.next().await {
            Output::Stdout(chunk) => stdout += str::from_utf8(&chunk)?,
            Output::Exited(Exit::Code(0)) => return Ok(stdout),
            other => return Err(format!("{other:?}").into()),
        }
    }
}

/// The user and system time of a process and of the children that it has reaped, from ticks of 10 ms.
fn cpu_ms(process: &str) -> Outcome<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let ticks =
        stat.split_whitespace().skip(13).take(4).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks * 10.0)
}
