//! Nothing that a tool starts outlives its cell, its runner or the deadline.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs};

use botferry_warden::{Exit, Policy, Reach, SpawnError, Wardens};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::support::{PATIENCE, Run, Site, finish, line, this_binary_as};

pub const TESTS: &[crate::Test] = crate::tests![
    a_tool_starts_with_a_clean_slate,
    a_cell_without_tools_starts_no_warden,
    closing_kills_every_descendant,
    dropping_a_cell_kills_every_descendant,
    dropping_a_process_kills_only_its_group,
    the_grace_outlasts_the_main_process,
    a_tool_that_forks_away_is_caught,
    a_tool_traced_by_its_own_child_is_killed,
    tools_die_with_a_killed_runner,
    a_frozen_runner_loses_its_tools,
    the_deadline_stops_and_refuses_tools,
    a_renewal_replaces_the_deadline,
    a_lost_warden_is_reported_and_replaced,
    wardens_outlive_their_nursery_which_is_replaced,
    closing_kills_what_an_earlier_tool_left,
    a_dismissed_warden_leaves_no_zombie,
];

pub const ROLES: &[crate::Test] = crate::tests![runner];

/// Prints its warden, itself, a child, a child in a new session and an orphan in a new session.
const FAMILY: &str = "trap '' TERM HUP
    sleep 300 & child=$!
    read away < <(setsid sh -c 'echo $$; exec sleep 300')
    read orphan < <(setsid sh -c 'sleep 300 & echo $!')
    echo $PPID $$ $child $away $orphan; exec sleep 300";

/// A process, by a handle that cannot come to mean another.
struct Watched(OwnedFd);

impl Watched {
    fn all(pids: &str) -> Vec<Self> {
        let open = |pid: &str| {
            pidfd_open(Pid::from_raw(pid.parse().unwrap()).unwrap(), PidfdFlags::empty()).unwrap()
        };
        pids.split_whitespace().map(open).map(Self).collect()
    }

    fn lives(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Default::default())).unwrap() == 0
    }

    async fn end(&self) {
        let (handle, patience) = (self.0.try_clone().unwrap(), PATIENCE.try_into().unwrap());
        let wait = move || poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&patience));
        assert_eq!(tokio::task::spawn_blocking(wait).await.unwrap(), Ok(1));
    }

    fn signal(&self, signal: Signal) {
        pidfd_send_signal(&self.0, signal).unwrap();
    }
}

async fn all_end(processes: &[Watched]) {
    for process in processes {
        process.end().await;
    }
}

async fn a_tool_starts_with_a_clean_slate() {
    // `dup` leaves a descriptor open across `exec`.
    let _inherited = rustix::io::dup(std::io::stderr()).unwrap();
    let site = Site::new();
    let run = site.run();
    let mut sibling = run.start("echo; exec sleep 300").await;
    line(&mut sibling).await;
    // The fourth is the listing's own.
    assert_eq!(run.execute(run.command(&["ls", "/proc/self/fd"])).await.stdout, "0\n1\n2\n3\n");
    let status = run.execute(run.command(&["cat", "/proc/self/status"])).await.stdout;
    let field =
        |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    assert_eq!([field("SigBlk:"), field("SigIgn:")], ["0000000000000000"; 2]);
    assert_eq!(field("NSpgid:"), field("NSpid:"));
    assert_eq!(field("NSsid:"), field("PPid:"));
}

async fn a_cell_without_tools_starts_no_warden() {
    let site = Site::new();
    let wardens = site.wardens();
    site.open(&wardens, "a").cell.close().await;
    assert_eq!(fs::read_to_string("/proc/thread-self/children").unwrap(), "");
}

async fn closing_kills_every_descendant() {
    for confine in [true, false] {
        let site = Site::new();
        let wardens = Wardens::new(Policy { confine, ..site.policy(Reach::System) }).unwrap();
        let (run, other) = (site.open(&wardens, "a"), site.open(&wardens, "b"));
        let (mut tool, mut other_tool) = (run.start(FAMILY).await, other.start(FAMILY).await);
        let (family, others) =
            (Watched::all(&line(&mut tool).await), Watched::all(&line(&mut other_tool).await));
        run.cell.close().await;
        assert!(!family[1..].iter().any(Watched::lives));
        assert!(others.iter().all(Watched::lives));
        assert_eq!(finish(&mut tool).await.exit, Exit::Lapsed);
    }
}

async fn dropping_a_cell_kills_every_descendant() {
    let site = Site::new();
    let wardens = site.wardens();
    let run = site.open(&wardens, "a");
    let mut tool = run.start(FAMILY).await;
    let family = Watched::all(&line(&mut tool).await);
    drop(run);
    all_end(&family).await;
    assert_eq!(finish(&mut tool).await.exit, Exit::Lapsed);
}

async fn dropping_a_process_kills_only_its_group() {
    let site = Site::new();
    let run = site.run();
    let mut tool = run.start(FAMILY).await;
    let family = Watched::all(&line(&mut tool).await);
    drop(tool);
    all_end(&family[1..3]).await;
    assert!(family[3..].iter().all(Watched::lives));
    run.ok("true").await;
}

async fn the_grace_outlasts_the_main_process() {
    let site = Site::new();
    let run = site.run();
    let mut tool = run.start("sh -c 'trap \"\" TERM; echo $$; exec sleep 300' & wait").await;
    let deaf_child = Watched::all(&line(&mut tool).await);
    tool.stop(Duration::from_millis(200));
    assert_eq!(finish(&mut tool).await.exit, Exit::Signal(libc::SIGTERM));
    all_end(&deaf_child).await;
}

async fn a_tool_that_forks_away_is_caught() {
    // Four chains, in which each process starts the next in a new session and exits. They share one lock.
    const HOPPER: &str = "import fcntl, os, time
lock = open('file'); fcntl.flock(lock, fcntl.LOCK_EX)
os.fork(); os.fork()
until = time.time() + 20
while time.time() < until:
    if os.fork(): os._exit(0)
    os.setsid()
open('escaped', 'w')";
    let site = Site::new();
    let run = site.run();
    assert_eq!(
        run.execute(run.command(&["/usr/bin/python3", "-c", HOPPER])).await.exit,
        Exit::Code(0)
    );
    let lock = fs::File::open(run.work.join("file")).unwrap();
    assert!(lock.try_lock().is_err());
    run.cell.close().await;
    assert!(lock.try_lock().is_ok());
    assert!(!site.path("scratch/a/work/escaped").exists());
}

async fn a_tool_traced_by_its_own_child_is_killed() {
    const TRACER: &str = "import ctypes, os, time
libc, long, parent = ctypes.CDLL(None), ctypes.c_long, os.getpid()
PR_SET_PTRACER, PTRACE_SEIZE, PTRACE_O_TRACEEXIT = 0x59616d61, 0x4206, 0x40
libc.prctl(PR_SET_PTRACER, long(-1))
if os.fork() == 0:
    os.setsid()
    assert libc.ptrace(PTRACE_SEIZE, parent, long(0), long(PTRACE_O_TRACEEXIT)) == 0
    os.write(1, b'%d %d' % (parent, os.getpid()))
time.sleep(300)";
    let site = Site::new();
    let run = site.run();
    let mut tool = run.cell.spawn(run.command(&["/usr/bin/python3", "-c", TRACER])).await.unwrap();
    let pair = Watched::all(&line(&mut tool).await);
    run.cell.close().await;
    assert!(!pair.iter().any(Watched::lives));
}

/// Starts a family, takes a short lease when told to and renews it for ever, and prints how the tool ended.
async fn runner() {
    let root = PathBuf::from(env::var("SITE").unwrap());
    let hidden = vec![root.join("scratch")];
    let policy =
        Policy { confine: true, reach: Reach::System, hidden, readable: vec![], writable: vec![] };
    let wardens = Wardens::new(policy).unwrap();
    let run = Run::open(&wardens, &root, "a");
    let mut tool = run.start(FAMILY).await;
    println!("{}", line(&mut tool).await);
    BufReader::new(tokio::io::stdin()).read_line(&mut String::new()).await.unwrap();
    let renew = move || wardens.permit_until(Instant::now() + Duration::from_secs(1));
    renew();
    println!("leased");
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            renew();
        }
    });
    println!("{:?}", finish(&mut tool).await.exit);
    println!("{:?}", run.cell.spawn(run.command(&["true"])).await.err());
}

async fn start_runner(site: &Site) -> (Child, Lines<BufReader<ChildStdout>>, Vec<Watched>) {
    let mut command = this_binary_as("runner");
    command.env("SITE", &site.root).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    let mut runner = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    let mut said = BufReader::new(runner.stdout.take().unwrap()).lines();
    let family = Watched::all(&said.next_line().await.unwrap().unwrap());
    assert!(family.len() == 5 && family.iter().all(Watched::lives));
    (runner, said, family)
}

fn signal_group(runner: &Child, signal: Signal) {
    kill_process_group(Pid::from_raw(runner.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}

async fn tools_die_with_a_killed_runner() {
    let site = Site::new();
    let (runner, _said, family) = start_runner(&site).await;
    signal_group(&runner, Signal::KILL);
    all_end(&family).await;
}

async fn a_frozen_runner_loses_its_tools() {
    let site = Site::new();
    let (mut runner, mut said, family) = start_runner(&site).await;
    let mut hear = async || said.next_line().await.unwrap().unwrap();
    runner.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    assert_eq!(hear().await, "leased");
    signal_group(&runner, Signal::STOP);
    all_end(&family[1..]).await;
    signal_group(&runner, Signal::CONT);
    assert_eq!([hear().await, hear().await], ["Lapsed", "Some(Lapsed)"]);
}

async fn the_deadline_stops_and_refuses_tools() {
    let site = Site::new();
    let wardens = site.wardens();
    let (run, untouched) = (site.open(&wardens, "a"), site.open(&wardens, "b"));
    let background = Watched::all(&run.ok("setsid sleep 300 & echo $!").await);
    wardens.permit_until(Instant::now());
    all_end(&background).await;
    assert_eq!(
        untouched.cell.spawn(untouched.command(&["true"])).await.err(),
        Some(SpawnError::Lapsed)
    );

    wardens.permit_until(Instant::now() + PATIENCE);
    untouched.ok("true").await;
    assert_eq!(run.cell.spawn(run.command(&["true"])).await.err(), Some(SpawnError::Lapsed));
    run.cell.close().await;
    site.open(&wardens, "a").ok("true").await;
}

async fn a_renewal_replaces_the_deadline() {
    let site = Site::new();
    let wardens = site.wardens();
    let run = site.open(&wardens, "a");
    let mut tool = run.start("sleep 1.5").await;
    wardens.permit_until(Instant::now() + Duration::from_secs(1));
    wardens.permit_until(Instant::now() + PATIENCE);
    assert_eq!(finish(&mut tool).await.exit, Exit::Code(0));
}

async fn a_lost_warden_is_reported_and_replaced() {
    let site = Site::new();
    let wardens = site.wardens();
    let run = site.open(&wardens, "a");
    let mut tool = run.start("sleep 300 & echo $PPID $$ $!; wait").await;
    let family = Watched::all(&line(&mut tool).await);
    family[0].signal(Signal::KILL);
    assert_eq!(finish(&mut tool).await.exit, Exit::Lapsed);
    all_end(&family).await;
    assert!(matches!(run.cell.spawn(run.command(&["true"])).await, Err(SpawnError::Warden { .. })));
    run.cell.close().await;

    let run = site.open(&wardens, "a");
    let idle = Watched::all(&run.ok("echo $PPID").await);
    run.cell.close().await;
    idle[0].signal(Signal::KILL);
    all_end(&idle).await;
    site.open(&wardens, "a").ok("true").await;
}

async fn wardens_outlive_their_nursery_which_is_replaced() {
    let site = Site::new();
    let wardens = site.wardens();
    let run = site.open(&wardens, "a");
    let nursery = Watched::all(&run.ok("cut -d ' ' -f 4 /proc/$PPID/stat").await);
    nursery[0].signal(Signal::KILL);
    all_end(&nursery).await;
    run.ok("true").await;
    site.open(&wardens, "b").ok("true").await;
}

async fn closing_kills_what_an_earlier_tool_left() {
    let site = Site::new();
    let run = site.run();
    run.ok("true").await;
    let stray = Watched::all(&run.ok("setsid sleep 300 >/dev/null 2>&1 & echo $!").await);
    run.ok("true").await;
    assert!(stray[0].lives());
    assert!(run.cell.close().await);
    assert!(!stray[0].lives());
}

async fn a_dismissed_warden_leaves_no_zombie() {
    let site = Site::new();
    let wardens = site.wardens();
    let run = site.open(&wardens, "a");
    let Watched(warden) = Watched::all(&run.ok("echo $PPID").await).remove(0);
    drop(run);
    let patience = PATIENCE.try_into().unwrap();
    // The handle hangs up once its process is reaped.
    let wait = move || poll(&mut [PollFd::new(&warden, PollFlags::HUP)], Some(&patience));
    assert_eq!(tokio::task::spawn_blocking(wait).await.unwrap(), Ok(1));
}
