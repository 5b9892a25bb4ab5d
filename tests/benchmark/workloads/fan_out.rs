//! `botferry run` of a fan-out and of one of ten times as many items, and of nested subbots.
//!
//! The time of the same bot with one item is taken off first. The items leave their numbers in a
//! file outside the workspace, which the collector adds up.

use std::fs;

use anyhow::{Result, ensure};

use crate::places::Place;
use crate::report::{Row, Samples};
use crate::stage::Stage;

const FACTOR: usize = 10;
const DEPTH_MAX: usize = 8;
const NOTE: &str = "command: `echo {{vars.n}} >> \"$TMPDIR/seen\"`";

/// Level 0 is a tool, and each further level a subbot of the one below.
fn step(level: usize, n: &str) -> String {
    match level.checked_sub(1) {
        None => format!("tool step:\n  parallel_safe: true\n  {}\n", NOTE.replace("vars.n", n)),
        Some(below) => format!(
            "subbot step:\n  source: \"level{below}.bot\"\n  isolated: true\n  \
             with {{ n: \"{{{{{n}}}}}\" }}\n"
        ),
    }
}

fn write_bot(stage: &Stage, depth: usize) -> Result<String> {
    let name = format!("spread{depth}");
    let directory = stage.cluster.catalog.join(&name);
    fs::create_dir(&directory)?;
    for level in 0..depth {
        let source = format!(
            "vars:\n  n: int = 0\n{}workflow w:\n  entry: step\n  step -> done\n",
            step(level, "vars.n")
        );
        fs::write(directory.join(format!("level{level}.bot")), source)?;
    }
    let around = "vars:\n  items: json = \"[]\"\n\
        router each:\n  mode: fan_out_each\n  over: \"{{vars.items}}\"\n  as: n\n\
        tool sum:\n  await: wait_all\n  command: `awk '{s += $1} END {print \"sum\", s}' \"$TMPDIR/seen\"`\n\
        workflow w:\n  entry: each\n  each -> step -> sum -> done\n";
    fs::write(directory.join("main.bot"), around.to_owned() + &step(depth, "outputs.each.n"))?;
    Ok(name)
}

pub async fn measure(items: usize, rounds: usize) -> Result<Vec<Row>> {
    let (stage, mut rows) = (Stage::start().await?, Vec::new());
    for (kind, depth, items) in
        [("tool", 0, items), ("subbot", 1, items), ("subbot 8 deep", DEPTH_MAX, items.div_ceil(5))]
    {
        let (bot, sizes) = (write_bot(&stage, depth)?, [1, items, items * FACTOR]);
        for place in Place::BOTH {
            let mut samples = <[Samples; 3]>::default();
            for (size, index) in (0..rounds).flat_map(|_| sizes.into_iter().zip(0..)) {
                let list = serde_json::to_string(&Vec::from_iter(1..=size))?;
                let (time, run) =
                    place.time(&stage, &format!("run {bot} --var items={list}")).await?;
                let sum = &run["outputs"]["sum"]["result"];
                ensure!(
                    *sum == format!("sum {}", size * (size + 1) / 2),
                    "{size} items gave {sum}"
                );
                samples[index].push(time);
            }
            let each =
                |n: usize| (samples[n].median() - samples[0].median()) / (sizes[n] - 1) as f64;
            let measure = format!("{}, per {kind}", place.name());
            rows.extend([
                Row::amount(format!("{measure}, of {items}"), each(1), "ms"),
                Row::amount(format!("{measure}, of {}", sizes[2]), each(2), "ms"),
                Row::ratio(format!("{measure}, growth"), each(2), each(1)).at_most(1.5),
            ]);
        }
    }
    Ok(rows)
}
