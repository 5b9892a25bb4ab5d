//! The CPU time and memory of processes, from `/proc`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Url;

/// The unit of times in `/proc`, whatever the kernel's own tick is.
const TICK: Duration = Duration::from_millis(10);

const TCP_LISTEN: &str = "0A";

pub struct Stat {
    pub id: u32,
    pub name: String,
    parent: u32,
    /// User and system time, with that of the children that it has reaped.
    pub cpu: Duration,
}

impl Stat {
    /// `None` once the process is gone.
    pub fn of(id: u32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        let ticks = fields.get(11..15)?.iter().map(|field| field.parse::<u32>().ok());
        let cpu = TICK * ticks.sum::<Option<u32>>()?;
        Some(Self { id, name: name.into(), parent: fields[1].parse().ok()?, cpu })
    }
}

fn all() -> impl Iterator<Item = Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Stat::of(entry.file_name().to_str()?.parse().ok()?))
}

/// A process and its living descendants.
pub fn family(root: u32) -> Vec<Stat> {
    let (mut family, mut others): (Vec<_>, Vec<_>) = all().partition(|stat| stat.id == root);
    let mut next = 0;
    while let Some(parent) = family.get(next).map(|stat| stat.id) {
        family.extend(others.extract_if(.., |stat| stat.parent == parent));
        next += 1;
    }
    family
}

pub fn family_cpu(root: u32) -> Duration {
    family(root).iter().map(|stat| stat.cpu).sum()
}

/// Counts the CPU time of a process and its descendants.
pub struct Meter {
    pub id: u32,
    uncounted: Duration,
}

impl Meter {
    pub fn from_start(id: u32) -> Self {
        Self { id, uncounted: Duration::ZERO }
    }

    pub fn from_now(id: u32) -> Self {
        Self { id, uncounted: family_cpu(id) }
    }

    pub fn read(&self) -> Duration {
        family_cpu(self.id).saturating_sub(self.uncounted)
    }
}

/// The proportional set size of a process and of those descendants that are the same program.
pub fn program_mebibytes(root: u32) -> Result<f64> {
    program_memory(root, "Pss:")
}

/// Of that, what is not a copy of a file, and so cannot be dropped when memory is short.
pub fn anonymous_mebibytes(root: u32) -> Result<f64> {
    program_memory(root, "Pss_Anon:")
}

fn program_memory(root: u32, field: &str) -> Result<f64> {
    let program = |id| fs::read_link(format!("/proc/{id}/exe"));
    let (own, mut kibibytes) = (program(root)?, 0.0);
    for Stat { id, .. } in family(root) {
        if program(id).is_ok_and(|program| program == own) {
            let text = fs::read_to_string(format!("/proc/{id}/smaps_rollup"))?;
            let line = text.lines().find_map(|line| line.strip_prefix(field));
            kibibytes += line.context("no PSS")?.trim_end_matches("kB").trim().parse::<f64>()?;
        }
    }
    Ok(kibibytes / 1024.0)
}

/// The process called `name` that serves `url`, if that is on this host's loopback.
pub fn serving(name: &str, url: &str) -> Option<u32> {
    let url = Url::parse(url).ok().filter(|url| url.host_str() == Some("127.0.0.1"))?;
    let port = format!(":{:04X}", url.port()?);
    let table = fs::read_to_string("/proc/net/tcp").ok()?;
    let socket = table.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_it = fields.get(1)?.ends_with(&port) && *fields.get(3)? == TCP_LISTEN;
        is_it.then(|| PathBuf::from(format!("socket:[{}]", fields[9])))
    })?;
    all().filter(|stat| stat.name == name).map(|stat| stat.id).find(|id| {
        let mut open = fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten();
        open.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == socket))
    })
}
