//! The system calls that have no safe wrapper. Only the nursery and a warden's main thread make them.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{fs, io, ptr};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Access;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::wire::Moment;

const SHELL: &CStr = c"/bin/sh";

/// Closes whatever the runner left open across `exec`. Call it before anything here owns a descriptor.
pub(crate) fn close_inherited_descriptors() -> io::Result<()> {
    let listing =
        fs::read_dir(if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" })?;
    let open: Vec<RawFd> =
        listing.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > libc::STDERR_FILENO) {
        // SAFETY: no value owns these. The listing's own descriptor is closed already, and just fails.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Blocks every signal but SIGCHLD, which makes the returned socket readable.
///
/// No signal stays ignored, because tools would inherit that.
pub(crate) fn take_over_signals() -> io::Result<UnixStream> {
    static RINGER: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn ring(_: c_int) {
        // SAFETY: the descriptor is stored before this handler is installed, and is never closed.
        let _ = rustix::io::write(
            unsafe { BorrowedFd::borrow_raw(RINGER.load(Ordering::Relaxed)) },
            &[0],
        );
    }

    let (bell, ringer) = UnixStream::pair()?;
    bell.set_nonblocking(true)?;
    ringer.set_nonblocking(true)?;
    RINGER.store(ringer.into_raw_fd(), Ordering::Relaxed);
    // SAFETY: every pointer is to a local that is large enough, all zeroes is a valid `sigaction` that asks
    // for the default, and the handler makes one system call.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        let mut blocked = MaybeUninit::uninit();
        libc::sigfillset(blocked.as_mut_ptr());
        libc::sigdelset(blocked.as_mut_ptr(), libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_SETMASK, blocked.as_ptr(), ptr::null_mut());
        for signal in 1..=64 {
            // The C library refuses to touch the two signals that its own `posix_spawn` leaves ignored.
            #[cfg(target_os = "linux")]
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &raw const action,
                ptr::null::<c_void>(),
                8_usize,
            );
            #[cfg(not(target_os = "linux"))]
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        action.sa_sigaction = ring as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_RESTART | libc::SA_NOCLDSTOP;
        libc::sigaction(libc::SIGCHLD, &action, ptr::null_mut());
    }
    Ok(bell)
}

#[cfg(target_os = "linux")]
pub(crate) fn install_seccomp(filter: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads the program, which outlives the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(target_os = "linux")]
pub(crate) fn unshare(namespaces: c_int) -> io::Result<()> {
    // SAFETY: only CLONE_FILES could take descriptors from their owners, and it is masked out.
    match unsafe { libc::unshare(namespaces & !libc::CLONE_FILES) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Gives the copy's id, and `None` in the copy. Call it before any second thread starts.
pub(crate) fn fork() -> Result<Option<Pid>, Errno> {
    // SAFETY: with one thread no lock is held, so the copy may run any code.
    match unsafe { libc::fork() } {
        -1 => Err(last_errno()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Tries something that cannot be undone in a forked process.
#[cfg(target_os = "linux")]
pub(crate) fn succeeds_in_a_copy(attempt: fn() -> io::Result<()>) -> io::Result<bool> {
    let Some(copy) = fork()? else {
        // SAFETY: `_exit` runs none of the original's clean-up.
        unsafe { libc::_exit(attempt().is_err().into()) }
    };
    let ended = waitpid(Some(copy), WaitOptions::empty())?;
    Ok(ended.is_some_and(|(_, status)| status.exit_status() == Some(0)))
}

pub(crate) struct Launch<'a> {
    /// The files to try executing, in order.
    pub candidates: Vec<CString>,
    /// Never empty.
    pub argv: Vec<CString>,
    pub env: Vec<CString>,
    pub cwd: CString,
    pub stdio: [BorrowedFd<'a>; 3],
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub ruleset: Option<BorrowedFd<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Failure {
    NotFound,
    /// The file exists, but the kernel would not run it.
    Exec(Errno),
    Directory(Errno),
    Host(Errno),
    TimedOut,
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Host(errno)
    }
}

/// All that the child uses, prepared beforehand because it must not allocate.
struct Child<'a> {
    launch: &'a Launch<'a>,
    /// The shell, then the arguments, then a null: a script without `#!` uses all, a program all but the first.
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    /// Closed by `exec`. Otherwise it carries the bytes of a `Failure`.
    report: BorrowedFd<'a>,
}

/// Starts a process, and returns once it runs the program. One that has not by `give_up_at` is killed.
///
/// On Linux the child shares this process's memory until then, as after `vfork`. But `vfork` waits without a
/// timeout, and a tool that stopped the child would so have stopped its warden.
pub(crate) fn spawn(launch: &Launch, give_up_at: Moment) -> Result<Pid, Failure> {
    let (reader, writer) = io::pipe().map_err(|error| errno_of(&error))?;
    let mut child = Child {
        launch,
        argv: [SHELL.as_ptr()].into_iter().chain(null_terminated(&launch.argv)).collect(),
        env: null_terminated(&launch.env).collect(),
        report: writer.as_fd(),
    };
    let mut stack = [MaybeUninit::<u128>::uninit(); 4096];
    // SAFETY: `child` and `stack` stay in place and untouched until the pipe has closed, which the kernel does
    // only after the child has left this memory, or until the child is reaped. Meanwhile this thread makes only
    // system calls that leave `errno` alone, which the two also share.
    let pid =
        unsafe { clone(run_child, stack.as_mut_ptr_range().end.cast(), (&raw mut child).cast()) };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(last_errno)?;
    let Some(failure) = await_exec(reader, writer, give_up_at) else { return Ok(pid) };
    let _ = kill_process(pid, Signal::KILL);
    let _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
    Err(failure)
}

fn await_exec(
    reader: io::PipeReader,
    writer: io::PipeWriter,
    give_up_at: Moment,
) -> Option<Failure> {
    drop(writer);
    let wait = || {
        poll(
            &mut [PollFd::new(&reader, PollFlags::IN)],
            give_up_at.remaining().try_into().ok().as_ref(),
        )
    };
    let mut report = [MaybeUninit::<u8>::uninit(); size_of::<Failure>()];
    match retry_on_intr(wait) {
        Ok(0) => Some(Failure::TimedOut),
        Ok(_) => match rustix::io::read(&reader, &mut report).map(|(filled, _)| filled.len()) {
            Ok(0) => None,
            // SAFETY: only `run_child` writes to this pipe: one whole `Failure`, which a pipe never splits.
            Ok(_) => Some(unsafe { report.as_ptr().cast::<Failure>().read_unaligned() }),
            Err(errno) => Some(errno.into()),
        },
        Err(errno) => Some(errno.into()),
    }
}

fn null_terminated(strings: &[CString]) -> impl Iterator<Item = *const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()])
}

/// # Safety
/// `stack` is the top of a stack for `run`. It and `argument` stay valid until the child calls `exec` or exits.
unsafe fn clone(
    run: extern "C" fn(*mut c_void) -> c_int,
    stack: *mut c_void,
    argument: *mut c_void,
) -> c_int {
    #[cfg(target_os = "linux")]
    // SAFETY: the caller's promise.
    return unsafe { libc::clone(run, stack, libc::CLONE_VM | libc::SIGCHLD, argument) };
    #[cfg(not(target_os = "linux"))]
    // SAFETY: there is one thread, and `run` never returns. The child has its own copy of the stack.
    match (unsafe { libc::fork() }, stack) {
        (0, _) => run(argument),
        (pid, _) => pid,
    }
}

extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a `Child` that nothing else uses while this runs.
    let child = unsafe { &mut *child.cast::<Child>() };
    let failure = child.prepare().err().unwrap_or_else(|| child.exec());
    // SAFETY: the pointer and length describe `failure`, and `_exit` runs none of the parent's clean-up.
    unsafe {
        libc::write(child.report.as_raw_fd(), (&raw const failure).cast(), size_of::<Failure>());
        libc::_exit(127)
    }
}

impl Child<'_> {
    fn prepare(&self) -> Result<(), Failure> {
        let [stdin, stdout, stderr] = self.launch.stdio;
        rustix::process::setpgid(None, None)?;
        rustix::stdio::dup2_stdin(stdin)?;
        rustix::stdio::dup2_stdout(stdout)?;
        rustix::stdio::dup2_stderr(stderr)?;
        rustix::process::chdir(self.launch.cwd.as_c_str()).map_err(Failure::Directory)?;
        #[cfg(target_os = "linux")]
        {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if let Some(ruleset) = self.launch.ruleset
                // SAFETY: the call takes no pointer.
                && unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } != 0
            {
                return Err(last_errno().into());
            }
        }
        let mut none = MaybeUninit::uninit();
        // SAFETY: the first call fills the set that the second reads.
        unsafe {
            libc::sigemptyset(none.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
        }
        Ok(())
    }

    /// Returns only if no candidate would run.
    fn exec(&mut self) -> Failure {
        let mut failure = Failure::NotFound;
        for file in &self.launch.candidates {
            if rustix::fs::access(file.as_c_str(), Access::EXISTS).is_err() {
                continue;
            }
            // SAFETY: both arrays end in a null, and point to strings that `launch` keeps alive.
            unsafe {
                libc::execve(file.as_ptr(), self.argv[1..].as_ptr(), self.env.as_ptr());
                if last_errno() == Errno::NOEXEC {
                    self.argv[1] = file.as_ptr();
                    libc::execve(SHELL.as_ptr(), self.argv.as_ptr(), self.env.as_ptr());
                    return Failure::Exec(last_errno());
                }
            }
            failure = Failure::Exec(last_errno());
            if last_errno() != Errno::ACCESS {
                break;
            }
        }
        failure
    }
}

fn last_errno() -> Errno {
    errno_of(&io::Error::last_os_error())
}

fn errno_of(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
