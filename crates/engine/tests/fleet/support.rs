use botferry_engine::fleet::{
    Backlog, Census, Fleet, Hold, Identity, Member, Process, Role, Scope, Window,
};
use botferry_types::Timestamp;

pub const OLD: Window = Window { min: 1, max: 1 };
pub const BOTH: Window = Window { min: 1, max: 2 };
pub const NEW: Window = Window { min: 2, max: 2 };

pub fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn process(role: Role, epoch: u64, window: Window) -> Process {
    let identity = Identity { role, epoch, build: format!("b{epoch}"), window };
    let member = Member {
        identity,
        ready: true,
        has_reached_broker: true,
        leaving: false,
        acknowledged: 0,
        completed: 0,
        failed: 0,
        secrets_keys: Vec::new(),
    };
    Process { id: name("host"), is_live: true, member }
}

pub fn publisher(epoch: u64, window: Window) -> Process {
    process(Role::Publisher, epoch, window)
}

pub fn runner(pool: &str, epoch: u64, window: Window) -> Process {
    process(Role::Runner { pool: name(pool) }, epoch, window)
}

pub fn changed(mut process: Process, change: impl FnOnce(&mut Process)) -> Process {
    change(&mut process);
    process
}

pub fn census(mark: u64, write_version: u32, processes: &[Process]) -> Census {
    Census {
        fleet: Fleet { mark, write_version, ..Fleet::new(OLD) },
        processes: processes.to_vec(),
    }
}

pub fn queued(pool: &str, version: u32) -> Backlog {
    Backlog { pool: name(pool), version, runs: 3, kept_back: 0 }
}

pub fn hold(tenant: &str, scope: Scope) -> Hold {
    Hold {
        scope,
        tenant: name(tenant),
        reason: None,
        actor: "me".into(),
        by_platform: false,
        at: Timestamp::default(),
    }
}
