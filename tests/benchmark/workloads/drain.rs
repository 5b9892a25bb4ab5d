//! A backlog is launched while no worker is up, and then drained.
//!
//! The drain lasts from the first run's start to the last one's end, by the times in their results.
//! CPU covers both phases, but not the reading of the results.

use std::slice;
use std::time::Duration;

use anyhow::Result;

use crate::bots::Bot;
use crate::processes::{Meter, Stat, program_mebibytes};
use crate::report::{Row, milliseconds};
use crate::systems::{Botferry, SERVER, System};

pub async fn of_botferry(bot: &Bot, runs: usize) -> Result<Vec<Row>> {
    measure(Botferry::start(slice::from_ref(bot)).await?, bot, runs).await
}

pub async fn measure(mut system: impl System, bot: &Bot, runs: usize) -> Result<Vec<Row>> {
    let services = system.services().into_iter().map(|(name, id)| (name, id.map(Meter::from_now)));
    let services: Vec<_> = services.collect();
    // Without its living descendants: Botferry's caller is the parent of all else.
    let caller_cpu = |id| Stat::of(id).map(|stat| stat.cpu);
    let caller_before = caller_cpu(system.caller());

    let launch_rate = system.launch(bot, runs).await?;
    let caller = caller_cpu(system.caller()).zip(caller_before).map(|(now, before)| now - before);
    let workers = system.start_workers().await?;
    system.wait().await?;

    let tools: Duration = workers.iter().map(Meter::read).sum();
    let mut cpu = vec![("workers and tools", Some(tools))];
    cpu.extend(services.iter().map(|(name, meter)| (*name, meter.as_ref().map(Meter::read))));
    cpu.push(("in all", cpu.iter().map(|(_, time)| *time).sum()));
    cpu.push(("the caller's launch, not in the sum", caller));

    let workers = workers.iter().map(|meter| program_mebibytes(meter.id)).sum::<Result<_>>()?;
    let mut memory = vec![("workers", workers)];
    if let Some((name, Some(server))) = services.iter().find(|(name, _)| *name == SERVER) {
        memory.push((*name, program_mebibytes(server.id)?));
    }

    let drain_rate = runs as f64 / system.check(bot).await?.as_secs_f64();
    let name = &bot.name;
    let mut rows = vec![
        Row::new(format!("{name} backlog"), format!("{runs} runs")),
        Row::amount(format!("{name} launch rate"), launch_rate, "runs/s"),
        Row::amount(format!("{name} drain"), drain_rate, "runs/s"),
    ];
    rows.extend(cpu.into_iter().map(|(spender, time)| {
        let measure = format!("{name} CPU per run: {spender}");
        match time {
            Some(time) => Row::amount(measure, milliseconds(time) / runs as f64, "ms"),
            None => Row::new(measure, "unknown"),
        }
    }));
    rows.extend(memory.into_iter().map(|(holder, mebibytes)| {
        Row::amount(format!("{name} memory after the drain: {holder}"), mebibytes, "MiB")
    }));
    Ok(rows)
}
