//! The system calls through which a tool could end its warden or, by lowering its limits, the runner.
//!
//! The warden blocks every signal that can be blocked, so only SIGKILL and SIGSTOP need to be kept from it.

use std::io;
use std::mem::offset_of;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, ENOSYS, EPERM, c_int, c_long,
};
use libc::{seccomp_data, sock_filter};

use crate::sys;

/// The kernel's `AUDIT_ARCH_*` for this build.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xC000_00B7)
} else {
    None
};

/// Numbers from here up reach the same calls through the x32 interface.
const X32_FIRST: u32 = 0x4000_0000;

const F_SETSIG: c_int = 10;

/// A test of one argument as the C `int` that the kernel takes it for.
#[derive(Clone, Copy)]
enum Test {
    Is(usize, c_int),
    IsNot(usize, c_int),
}

pub(super) fn is_available() -> bool {
    ARCHITECTURE.is_some() && rustix::thread::secure_computing_mode().is_ok()
}

/// Filters the calling warden and all that it starts.
pub(super) fn install() -> io::Result<()> {
    use Test::{Is, IsNot};
    let warden = rustix::process::getpid().as_raw_pid();
    let refusals: &[(c_long, &[Test], c_int)] = &[
        (libc::SYS_kill, &[Is(0, warden)], EPERM),
        (libc::SYS_kill, &[Is(0, -warden)], EPERM),
        (libc::SYS_kill, &[Is(0, -1)], EPERM),
        (libc::SYS_tkill, &[Is(0, warden)], EPERM),
        (libc::SYS_tgkill, &[Is(1, warden)], EPERM),
        (libc::SYS_rt_sigqueueinfo, &[Is(0, warden)], EPERM),
        (libc::SYS_rt_tgsigqueueinfo, &[Is(1, warden)], EPERM),
        // From inside the warden's group, `kill(0)` would reach it.
        (libc::SYS_setpgid, &[Is(1, warden)], EPERM),
        // A descriptor's owner gets the signal of the caller's choice.
        (libc::SYS_fcntl, &[Is(1, F_SETSIG), Is(2, libc::SIGKILL)], EPERM),
        (libc::SYS_fcntl, &[Is(1, F_SETSIG), Is(2, libc::SIGSTOP)], EPERM),
        // A filter cannot see whom a descriptor names. Runtimes fall back to `kill` when this call is missing.
        (libc::SYS_pidfd_send_signal, &[], ENOSYS),
        (libc::SYS_prlimit64, &[IsNot(0, 0)], EPERM),
    ];

    let mut filter = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, ARCHITECTURE.unwrap_or_default(), 1, 0),
        fail(ENOSYS),
        load(offset_of!(seccomp_data, nr)),
        jump(BPF_JGE, X32_FIRST, 0, 1),
        fail(ENOSYS),
    ];
    for &(call, tests, errno) in refusals {
        // Each mismatch skips to the next refusal: two instructions for each test left, and the failure.
        let skip = |tests_done: usize| (2 * (tests.len() - tests_done) + 1) as u8;
        filter.extend([load(offset_of!(seccomp_data, nr)), jump(BPF_JEQ, call as u32, 0, skip(0))]);
        for (done, &test) in tests.iter().enumerate() {
            let (index, comparison) = match test {
                Is(index, value) => {
                    (index, jump(BPF_JEQ, value.cast_unsigned(), 0, skip(done + 1)))
                }
                IsNot(index, value) => {
                    (index, jump(BPF_JEQ, value.cast_unsigned(), skip(done + 1), 0))
                }
            };
            filter.extend([
                load(offset_of!(seccomp_data, args) + index * size_of::<u64>()),
                comparison,
            ]);
        }
        filter.push(fail(errno));
    }
    filter.push(instruction(BPF_RET, libc::SECCOMP_RET_ALLOW));
    sys::install_seccomp(&filter)
}

fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn jump(comparison: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { jt: skip_if_true, jf: skip_if_false, ..instruction(BPF_JMP | comparison, value) }
}

fn fail(errno: c_int) -> sock_filter {
    instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | errno.cast_unsigned())
}
