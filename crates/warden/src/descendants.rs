//! Finds and kills a warden's descendants.
//!
//! On Linux a warden adopts every orphan below it, so killing its children until it has none kills them all.
//! Elsewhere these lists are empty, and only process groups are killed.

use std::collections::HashSet;
use std::fs;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpgid, getpid, kill_process,
    kill_process_group, wait, waitid,
};

/// A killed child has usually ended well before this.
const STALL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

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

pub(crate) fn silence(child_bell: &UnixStream) {
    let _ = rustix::io::read(child_bell, &mut [0; 256]);
}

/// Returns once no descendant lives.
pub(crate) fn kill_all(groups: impl Iterator<Item = Pid>, child_bell: &UnixStream) {
    groups.for_each(|group| _ = kill_process_group(group, Signal::KILL));
    while any_child() {
        // A whole group dies at once, however fast its members fork.
        let mut killed_groups = HashSet::from([getpid()]);
        for child in children(getpid()) {
            if let Some(group) =
                getpgid(Some(child)).ok().filter(|group| killed_groups.insert(*group))
            {
                let _ = kill_process_group(group, Signal::KILL);
            }
            let _ = kill_process(child, Signal::KILL);
        }
        if poll(&mut [PollFd::new(child_bell, PollFlags::IN)], Some(&STALL)) == Ok(0) {
            kill_all_depths();
        }
        silence(child_bell);
        while reap().is_some() {}
    }
}

/// A child that cannot finish dying, such as one traced by its own child, hands over no orphans.
fn kill_all_depths() {
    let mut found = children(getpid());
    while let Some(pid) = found.pop() {
        let _ = kill_process(pid, Signal::KILL);
        found.extend(children(pid));
    }
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: Vec<String> = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists.iter().flat_map(|list| list.split_whitespace()).filter_map(parse_pid).collect()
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
