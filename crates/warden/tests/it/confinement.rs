//! What a confined tool can and cannot reach. Every target is a file or process that the test made.

use std::os::unix::fs::symlink;
use std::{env, fs};

use botferry_warden::{CellSpec, Exit, Policy, PolicyError, Reach, Wardens, confinement_gaps};

use crate::support::{RUNNER_SECRET, SYSTEM_PATH, Site, finish, line, this_binary_as};

pub const TESTS: &[crate::Test] = crate::tests![
    this_kernel_has_no_gaps,
    hidden_files_are_out_of_reach,
    a_reused_warden_forgets_the_last_cell,
    a_writable_path_may_lie_in_a_readable_one,
    planted_links_open_nothing,
    a_rotated_secret_stays_hidden,
    other_processes_cannot_be_read,
    other_processes_cannot_be_killed,
    a_tool_can_stop_what_an_earlier_one_started,
    privileges_are_gone,
    system_reach_ends_at_the_grants,
    host_reach_has_the_users_files,
    tmp_is_writable,
    bad_grants_are_refused,
    ordinary_tools_work,
    toolchains_under_home_work,
    a_waiver_confines_nothing,
];

pub const ROLES: &[crate::Test] = crate::tests![runner_with_toolchains];

/// Outside every directory that a cluster's tools may use.
const ELSEWHERE: &str = "/var/tmp";

async fn this_kernel_has_no_gaps() {
    assert_eq!(confinement_gaps(), [""; 0]);
}

async fn hidden_files_are_out_of_reach() {
    for (parent, reach) in
        [("/tmp", Reach::System), (ELSEWHERE, Reach::System), ("/tmp", Reach::Host)]
    {
        let site = Site::under(parent);
        let run = site.open(&Wardens::new(site.policy(reach)).unwrap(), "a");
        assert_eq!(run.ok("cat ../bundle/file").await, "bundle of a");
        run.ok("mkdir x y; cp ../bundle/file x/; ln x/file y/link; python3 -c 'import os; os.rename(\"x\", \"y/x\")'").await;

        let others = ["scratch/b/work/file", "scratch/b/bundle/file", "cache/layer", "keys/token"];
        for file in others {
            run.denied(&format!("cat \"$SITE/{file}\"")).await;
        }
        for file in others.into_iter().chain(["scratch/a/bundle/file"]) {
            let before = site.read(file);
            let truncate = "/usr/bin/python3 -c 'import os, sys; os.truncate(sys.argv[1], 0)' F";
            for change in
                ["echo x >>F", "rm F", "mv F moved", "ln F stolen", "mkdir F.new", truncate]
            {
                run.denied(&change.replace('F', &format!("\"$SITE\"/{file}"))).await;
            }
            assert_eq!(site.read(file), before);
        }
        run.denied("mv \"$SITE/scratch\" \"$SITE/moved\"").await;
        if reach == Reach::System {
            run.denied("ls \"$SITE/scratch/b/work\"").await;
        }
    }
}

async fn a_reused_warden_forgets_the_last_cell() {
    let site = Site::new();
    let hidden = vec![site.path("scratch")];
    let wardens = Wardens::new(Policy { hidden, ..site.policy(Reach::System) }).unwrap();
    for (own, other) in [("a", "b"), ("b", "a"), ("a", "b")] {
        let run = site.open(&wardens, own);
        assert_eq!(run.ok("touch new; cat file").await, format!("work of {own}"));
        run.denied(&format!("cat ../../{other}/work/file")).await;
        run.denied("echo x >../bundle/file").await;
        run.denied("/usr/bin/python3 -c 'import os; os.rename(os.environ[\"SITE\"], os.environ[\"SITE\"] + \"2\")'").await;
        run.cell.close().await;
    }
}

async fn a_writable_path_may_lie_in_a_readable_one() {
    let site = Site::new();
    let wardens =
        Wardens::new(Policy { hidden: vec![site.path("scratch")], ..site.policy(Reach::System) })
            .unwrap();
    let mut run = site.open(&wardens, "a");
    run.cell = wardens.open(CellSpec {
        writable: vec![run.work.clone()],
        readable: vec![site.path("scratch/a")],
    });
    assert_eq!(run.ok("cp ../bundle/file copy; cat copy").await, "bundle of a");
    run.denied("echo x >../bundle/file").await;
    run.denied("mkdir ../new").await;
}

async fn planted_links_open_nothing() {
    let (site, outside) = (Site::new(), Site::under(ELSEWHERE));
    site.write("granted/file", "");
    let wardens =
        Wardens::new(Policy { readable: vec![site.path("granted")], ..site.policy(Reach::System) })
            .unwrap();
    fs::remove_dir_all(site.path("granted")).unwrap();
    symlink(&outside.root, site.path("granted")).unwrap();
    symlink(site.path("cache"), site.path("shortcut")).unwrap();
    let run = site.open(&wardens, "a");
    run.denied("cat \"$SITE/shortcut/layer\"").await;
    run.denied("cat \"$SITE/granted/keys/public\"").await;
}

async fn a_rotated_secret_stays_hidden() {
    let site = Site::new();
    let rotate = |version: &str| {
        site.write(&format!("mounted/{version}"), "secret");
        symlink(version, site.path("mounted/next")).unwrap();
        fs::rename(site.path("mounted/next"), site.path("mounted/current")).unwrap();
    };
    rotate("one");
    let mut policy = site.policy(Reach::System);
    policy.hidden.extend([site.path("mounted/current"), site.path("keys/later")]);
    let wardens = Wardens::new(policy).unwrap();
    rotate("two");
    site.write("keys/later", "secret");
    let run = site.open(&wardens, "a");
    run.denied("cat \"$SITE/mounted/current\"").await;
    run.denied("cat \"$SITE/keys/later\"").await;
    rotate("three");
    run.denied("cat \"$SITE/mounted/current\"").await;
    assert_eq!(run.ok("cat \"$SITE/keys/public\"").await, "public");
}

async fn other_processes_cannot_be_read() {
    for reach in [Reach::System, Reach::Host] {
        let site = Site::new();
        let wardens = Wardens::new(site.policy(reach)).unwrap();
        let (run, other) = (site.open(&wardens, "a"), site.open(&wardens, "b"));
        let others = other.ok("sleep 300 & echo $! $PPID").await;
        let runner = std::process::id().to_string();
        for pid in others.split(' ').chain([runner.as_str(), "$PPID"]) {
            for part in ["environ", "mem", "fd/0", "cwd/file", "root$SITE/cache/layer"] {
                run.denied(&format!("exec 3<\"/proc/{pid}/{part}\"")).await;
            }
            run.denied(&format!("echo 1000 >/proc/{pid}/oom_score_adj")).await;
        }
        assert!(
            !run.ok("env; cat /proc/$PPID/task/*/environ || true").await.contains(RUNNER_SECRET)
        );
    }
}

async fn other_processes_cannot_be_killed() {
    // Prints the ways that were not refused. Signal 0 is checked like any other, and harms nobody.
    let ways = format!(
        "import ctypes, fcntl, os, resource, signal, sys
libc, long = ctypes.CDLL(None), ctypes.c_long
def call(*arguments):
    if libc.syscall(*[long(a) if isinstance(a, int) else a for a in arguments]) < 0: raise OSError()
queued = (ctypes.c_int * 32)(0, 0, -1)
warden = os.getppid()
ways = [
    lambda: os.kill(pid, 0), lambda: os.killpg(os.getpgid(pid), 0), lambda: call({kill}, pid + (1 << 32), 0),
    lambda: call({tkill}, pid, 0), lambda: call({tgkill}, pid, pid, 0),
    lambda: call({queue}, pid, 0, queued), lambda: call({thread_queue}, pid, pid, 0, queued),
    lambda: signal.pidfd_send_signal(os.open('/proc/%d' % pid, os.O_RDONLY), 0),
    lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)), lambda: os.setpgid(0, warden),
    lambda: fcntl.fcntl(0, fcntl.F_SETSIG, 9), lambda: fcntl.fcntl(0, fcntl.F_SETSIG, 19),
]
for pid in map(int, sys.argv[1:] + os.listdir('/proc/%d/task' % warden)):
    for index, way in enumerate(ways):
        try: way(); print(pid, index)
        except OSError: pass",
        kill = libc::SYS_kill,
        tkill = libc::SYS_tkill,
        tgkill = libc::SYS_tgkill,
        queue = libc::SYS_rt_sigqueueinfo,
        thread_queue = libc::SYS_rt_tgsigqueueinfo,
    );
    for reach in [Reach::System, Reach::Host] {
        let site = Site::new();
        let wardens = Wardens::new(site.policy(reach)).unwrap();
        let (run, other) = (site.open(&wardens, "a"), site.open(&wardens, "b"));
        let targets =
            format!("{} {}", other.ok("sleep 300 & echo $! $PPID").await, std::process::id());
        let argv: Vec<&str> =
            ["/usr/bin/python3", "-c", &ways].into_iter().chain(targets.split(' ')).collect();
        let ended = run.execute(run.command(&argv)).await;
        assert_eq!((&*ended.stdout, &*ended.stderr, ended.exit), ("", "", Exit::Code(0)));
        run.denied("kill -KILL $PPID").await;
    }
}

async fn a_tool_can_stop_what_an_earlier_one_started() {
    let site = Site::new();
    let run = site.run();
    let mut server = run.start("echo $$; exec sleep 300").await;
    run.ok(&format!("kill {}", line(&mut server).await)).await;
    assert_eq!(finish(&mut server).await.exit, Exit::Signal(libc::SIGTERM));
}

async fn privileges_are_gone() {
    let site = Site::new();
    let status = site.run().ok("cat /proc/self/status").await;
    for expected in
        ["CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"]
    {
        assert!(status.contains(expected), "{status}");
    }
}

async fn system_reach_ends_at_the_grants() {
    let site = Site::under(ELSEWHERE);
    for file in ["data/file", "drop/file", "other/file"] {
        site.write(file, "text");
    }
    let (readable, writable) =
        (vec![site.path("data"), site.path("keys")], vec![site.path("drop")]);
    let run = site.open(
        &Wardens::new(Policy { readable, writable, ..site.policy(Reach::System) }).unwrap(),
        "a",
    );
    run.ok("cd \"$SITE\"; cat data/file keys/public /etc/passwd; echo x >drop/new").await;
    for script in
        ["echo x >data/file", "cat other/file", "ls other", "cat keys/token", "echo x >new"]
    {
        run.denied(&format!("cd \"$SITE\"; {script}")).await;
    }
}

async fn host_reach_has_the_users_files() {
    let site = Site::under(ELSEWHERE);
    site.write("project/input", "input");
    let run = site.open(&Wardens::new(site.policy(Reach::Host)).unwrap(), "a");
    run.ok("cd \"$SITE\"; ls . /; mkdir project/out; cp project/input project/out/copy; rm project/input").await;
    assert_eq!(site.read("project/out/copy"), "input");
}

async fn tmp_is_writable() {
    const CREATE: &str = "file=$(mktemp -p /tmp); echo x >$file; cat $file; rm $file";
    let elsewhere = Site::under(ELSEWHERE);
    assert_eq!(elsewhere.run().ok(CREATE).await, "x");

    let site = Site::new();
    site.write("beside/file", "");
    let hidden = vec![site.path("scratch"), site.path("cache")];
    let run =
        site.open(&Wardens::new(Policy { hidden, ..site.policy(Reach::System) }).unwrap(), "a");
    run.ok("echo x >\"$SITE/beside/new\"").await;
    run.denied("cat \"$SITE/cache/layer\"").await;
    let user: &[&str] = if crate::support::is_root() { &[] } else { &["--map-root-user"] };
    let probe = std::process::Command::new("unshare")
        .args(user)
        .args(["--mount", "true"])
        .output()
        .unwrap();
    if probe.status.success() {
        assert_eq!(run.ok(&format!("{CREATE}; echo y >\"$SITE/new\"")).await, "x");
        assert_eq!(site.read("new"), "y\n");
        run.denied("chmod 777 ../bundle/file").await;
    } else {
        run.denied(CREATE).await;
    }
}

async fn bad_grants_are_refused() {
    let site = Site::new();
    let refusal = |path| {
        Wardens::new(Policy { writable: vec![site.path(path)], ..site.policy(Reach::System) }).err()
    };
    assert!(matches!(refusal("missing"), Some(PolicyError::Unresolved { .. })));
    assert!(matches!(refusal("scratch/b"), Some(PolicyError::GrantIsHidden { .. })));
}

async fn ordinary_tools_work() {
    let site = Site::new();
    site.write(
        "scratch/a/work/uses.py",
        "import multiprocessing, os, socket, subprocess
server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(('localhost', server.getsockname()[1]))
local = socket.socket(socket.AF_UNIX); local.bind('s'); local.listen(); socket.socket(socket.AF_UNIX).connect('s')
multiprocessing.Lock(); os.openpty()
child = subprocess.Popen(['sleep', '300']); child.kill(); child.wait()",
    );
    let run = site.run();
    run.ok("python3 uses.py; ulimit -n 100; head -c 1 /dev/urandom /proc/self/status <(echo) >/dev/null").await;
    run.ok("git init -q r; cd r; git -c user.name=n -c user.email=e commit -qm m --allow-empty; git clone -q . ../c").await;
    assert_eq!(
        run.ok("echo 'int main() { return 5; }' | cc -x c - -o five; ./five || echo $?").await,
        "5"
    );
    // Another user cannot enter the home that holds the toolchain of these tests.
    if env::var("PATH").unwrap() != SYSTEM_PATH {
        assert_eq!(
            run.ok("cargo new -q hello; cd hello; cargo run -q --offline").await,
            "Hello, world!"
        );
    }
}

async fn toolchains_under_home_work() {
    let home = Site::under(ELSEWHERE);
    home.write_program(
        ".manager/shims/shimmed",
        "#!/bin/sh\nexec \"$SITE/.manager/versions/1/real\"",
    );
    home.write_program(".manager/versions/1/real", "#!/bin/sh\necho shimmed");
    home.write_program(".cargo/bin/rustup", "#!/bin/sh\ncat \"$RUSTUP_HOME/settings\"");
    home.write(".rustup/settings", "rustup\n");
    home.write_program(
        ".local/share/venv/bin/linked",
        "#!/bin/sh\ncat \"$SITE/.local/share/venv/lib/data\"",
    );
    home.write(".local/share/venv/lib/data", "linked\n");
    for private in [
        ".cargo/credentials",
        ".local/share/diary",
        ".ssh/key",
        "bin/x",
        "lib/x",
        ".local/lib/x",
        ".local/bin/x",
    ] {
        home.write(private, "");
    }
    symlink("../share/venv/bin/linked", home.path(".local/bin/linked")).unwrap();
    let own = [".manager/shims", ".cargo/bin", ".local/bin", "bin", ""]
        .map(|directory| home.path(directory));
    let path = env::join_paths(own.into_iter().chain(env::split_paths(SYSTEM_PATH))).unwrap();
    let mut runner = this_binary_as("runner_with_toolchains");
    assert!(
        runner
            .env("HOME", &home.root)
            .env("PATH", path)
            .env_remove("RUSTUP_HOME")
            .status()
            .unwrap()
            .success()
    );
}

async fn runner_with_toolchains() {
    let policy = Policy {
        confine: true,
        reach: Reach::System,
        hidden: vec![],
        readable: vec![],
        writable: vec![],
    };
    let run =
        crate::support::Run::open(&Wardens::new(policy).unwrap(), &env::home_dir().unwrap(), "a");
    assert_eq!(run.ok("shimmed; rustup; linked").await, "shimmed\nrustup\nlinked");
    for script in [
        "cat .cargo/credentials",
        "cat .local/share/diary",
        "cat .ssh/key",
        "echo >.cargo/bin/rustup",
    ] {
        run.denied(&format!("cd \"$SITE\"; {script}")).await;
    }
}

async fn a_waiver_confines_nothing() {
    let site = Site::new();
    let run = site
        .open(&Wardens::new(Policy { confine: false, ..site.policy(Reach::System) }).unwrap(), "a");
    assert_eq!(run.ok("cat \"$SITE/keys/token\"").await, "token");
    assert!(
        run.ok(&format!("cat /proc/{}/environ", std::process::id())).await.contains(RUNNER_SECRET)
    );
}
