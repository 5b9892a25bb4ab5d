//! The commands that read one run, on a large run and on one a tenth of its size.
//!
//! A command that prints the whole may take ten times as long. `runs show` should hardly change,
//! unless the outputs grow.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::bots::Bot;
use crate::places::Place;
use crate::report::{Row, Samples};
use crate::stage::Stage;

const FACTOR: usize = 10;
const PIECE_BYTES: usize = 1_000_000;

/// A bot, the commands to time on its run, and what its logs come to.
struct Subject {
    bot: Bot,
    commands: &'static [&'static str],
    events_min: usize,
    log_bytes: usize,
}

type OfSize = fn(usize) -> Subject;

fn long(events: usize) -> Subject {
    let commands = &["show", "events", "verify", "export"];
    Subject { bot: Bot::looping(events / 2), commands, events_min: events, log_bytes: 0 }
}

/// A megabyte from each step, as its log alone or as its output too.
fn talking(steps: usize, is_output: bool) -> Subject {
    let (redirect, printed) = if is_output { ("", PIECE_BYTES) } else { (">&2", 0) };
    let letters = || ('a'..='z').cycle().take(steps);
    let command = |letter| format!("head -c {PIECE_BYTES} /dev/zero | tr -c z {letter} {redirect}");
    let chain: Vec<_> = letters().map(|it| (command(it), it.to_string().repeat(printed))).collect();
    let chain: Vec<_> = chain.iter().map(|(command, printed)| (&**command, &**printed)).collect();
    Subject {
        bot: Bot::commands(&format!("talking-{steps}-{printed}"), &chain),
        commands: if is_output { &["show", "verify"] } else { &["show", "logs", "export"] },
        events_min: steps,
        log_bytes: steps * PIECE_BYTES,
    }
}

impl Subject {
    fn check(&self, command: &str, printed: &Value) -> Result<()> {
        let list = |name: &str| printed[name].as_array().into_iter().flatten();
        let is_right = match command {
            "show" => return self.bot.check(printed),
            "events" => list("events").count() >= self.events_min,
            "logs" => {
                let texts = list("logs").filter_map(|log| log["text"].as_str());
                texts.map(str::len).sum::<usize>() == self.log_bytes
            }
            _ => printed["intact"] == true,
        };
        ensure!(
            is_right,
            "`runs {command}` of {} gave {:.500}",
            self.bot.name,
            printed.to_string()
        );
        Ok(())
    }

    /// The median of each command.
    async fn time(&self, stage: &Stage, place: Place, rounds: usize) -> Result<Vec<f64>> {
        let (_, run) = place.time(stage, &format!("run {}", self.bot.name)).await?;
        let (run_id, mut medians) = (run["run_id"].as_str().context("no run")?, Vec::new());
        for &command in self.commands {
            let mut samples = Samples::default();
            for round in 0..rounds {
                let archive = format!("{run_id}-{round}.tar");
                let to = if command == "export" { format!(" -o {archive}") } else { String::new() };
                let (time, mut printed) =
                    place.time(stage, &format!("runs {command} {run_id}{to}")).await?;
                if command == "export" {
                    (_, printed) = place.time(stage, &format!("runs verify {archive}")).await?;
                    std::fs::remove_file(stage.cluster.directory.join(archive))?;
                }
                self.check(command, &printed)?;
                samples.push(time);
            }
            medians.push(samples.median());
        }
        Ok(medians)
    }
}

pub async fn measure(events: usize, megabytes: usize, rounds: usize) -> Result<Vec<Row>> {
    let (stage, mut rows) = (Stage::start().await?, Vec::new());
    let shapes: [(_, _, OfSize); 3] = [
        ("events", events, long),
        ("MB of logs", megabytes, |steps| talking(steps, false)),
        ("MB of outputs", megabytes.div_ceil(3), |steps| talking(steps, true)),
    ];
    for (unit, size, shape) in shapes {
        let (small, large) = (shape(size), shape(size * FACTOR));
        small.bot.write(&stage.cluster.catalog)?;
        large.bot.write(&stage.cluster.catalog)?;
        for place in Place::BOTH {
            let less = small.time(&stage, place, rounds).await?;
            let more = large.time(&stage, place, rounds).await?;
            for (command, (less, more)) in small.commands.iter().zip(less.into_iter().zip(more)) {
                let (place, larger) = (place.name(), size * FACTOR);
                let measure = format!("{place} `runs {command}`, {size} and {larger} {unit}");
                rows.push(Row::new(measure, format!("{less:.0} and {more:.0} ms")));
            }
        }
    }
    Ok(rows)
}
