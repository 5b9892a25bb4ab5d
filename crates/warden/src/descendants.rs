//! Finds and kills a warden's descendants.
//!
//! On Linux a warden adopts every orphan below it, so killing its children until it has none kills them all.
//! A child's id cannot be reused before it is reaped, so no stranger is hit. Elsewhere these lists are empty,
//! and only process groups are killed.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpgid, getpid, kill_process,
    kill_process_group, wait, waitid,
};

pub(crate) const CHILDREN_FILE: &str = "/proc/thread-self/children";

/// The runner waits this long, on one of its threads, for the tools of a lost warden to die.
const SESSION_WAIT_MAX: Duration = Duration::from_secs(1);

/// Reaps one child, if one has ended.
pub(crate) fn reap() -> Option<(Pid, WaitStatus)> {
    wait(WaitOptions::NOHANG).ok().flatten()
}

pub(crate) fn any_child() -> bool {
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT)
        .is_ok()
}

/// Returns once no descendant lives.
pub(crate) fn kill_all(groups: impl Iterator<Item = Pid>) {
    groups.for_each(|group| _ = kill_process_group(group, Signal::KILL));
    while any_child() {
        let listed = fs::read_to_string(CHILDREN_FILE).unwrap_or_default();
        let children: Vec<Pid> = listed.split_whitespace().filter_map(parse_pid).collect();
        // A whole group dies at once, however fast its members fork.
        let mut killed_groups = HashSet::from([getpid()]);
        for &child in &children {
            if let Some(group) =
                getpgid(Some(child)).ok().filter(|group| killed_groups.insert(*group))
            {
                let _ = kill_process_group(group, Signal::KILL);
            }
            let _ = kill_process(child, Signal::KILL);
        }
        let _ = wait(WaitOptions::empty());
        while reap().is_some() {}
    }
}

/// Kills the processes that have not left the session that `leader` made.
pub(crate) fn kill_session(leader: Pid) {
    let started = Instant::now();
    let mut found = true;
    while found && started.elapsed() < SESSION_WAIT_MAX {
        found = false;
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        for pid in entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?)) {
            if session_if_alive(pid) == Some(leader) {
                found |= kill_process(pid, Signal::KILL).is_ok();
            }
        }
    }
}

fn session_if_alive(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // After the name, which may hold any byte, come the state, parent, group and session.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    parse_pid(fields.nth(2)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&raw| raw > 0)?)
}
