//! What a sleeping thread waits in, from its system call.

use std::path::Path;

use crate::model::{Pid, Text, Wait, WaitKind};
use crate::os::files;
use crate::os::memory::{Memory, ProcessMemory};

const MAX_PATH: u64 = 1024;

/// What a call waits on.
#[derive(Clone, Copy)]
enum Object {
    Known(WaitKind),
    /// Its first argument is a descriptor.
    Descriptor,
    /// The argument with this index is a path.
    Path(usize),
    /// The argument with this index counts descriptors. With none, the call is a sleep.
    Descriptors(usize),
}

use Object::{Descriptor, Descriptors, Known};

#[rustfmt::skip]
const CALLS: &[(libc::c_long, &str, Object)] = &[
    (libc::SYS_futex, "futex", Known(WaitKind::Lock)),
    (libc::SYS_semtimedop, "semop", Known(WaitKind::Lock)),
    (libc::SYS_nanosleep, "sleep", Known(WaitKind::Sleep)),
    (libc::SYS_clock_nanosleep, "sleep", Known(WaitKind::Sleep)),
    (libc::SYS_rt_sigsuspend, "sigsuspend", Known(WaitKind::Sleep)),
    (libc::SYS_rt_sigtimedwait, "sigwait", Known(WaitKind::Sleep)),
    (libc::SYS_accept, "accept", Known(WaitKind::Connection)),
    (libc::SYS_accept4, "accept", Known(WaitKind::Connection)),
    (libc::SYS_wait4, "wait", Known(WaitKind::Child)),
    (libc::SYS_waitid, "wait", Known(WaitKind::Child)),
    (libc::SYS_epoll_pwait, "epoll_wait", Known(WaitKind::Events)),
    (libc::SYS_io_uring_enter, "io_uring_enter", Known(WaitKind::Events)),
    (libc::SYS_ppoll, "poll", Descriptors(1)),
    (libc::SYS_pselect6, "select", Descriptors(0)),
    (libc::SYS_read, "read", Descriptor), (libc::SYS_readv, "read", Descriptor),
    (libc::SYS_pread64, "read", Descriptor), (libc::SYS_preadv, "read", Descriptor),
    (libc::SYS_write, "write", Descriptor), (libc::SYS_writev, "write", Descriptor),
    (libc::SYS_pwrite64, "write", Descriptor), (libc::SYS_pwritev, "write", Descriptor),
    (libc::SYS_recvfrom, "recv", Descriptor), (libc::SYS_recvmsg, "recv", Descriptor),
    (libc::SYS_sendto, "send", Descriptor), (libc::SYS_sendmsg, "send", Descriptor),
    (libc::SYS_fsync, "fsync", Descriptor), (libc::SYS_fdatasync, "fsync", Descriptor),
    (libc::SYS_connect, "connect", Descriptor), (libc::SYS_getdents64, "readdir", Descriptor),
    (libc::SYS_flock, "flock", Descriptor), (libc::SYS_fcntl, "fcntl", Descriptor),
    (libc::SYS_ioctl, "ioctl", Descriptor), (libc::SYS_close, "close", Known(WaitKind::File)),
    (libc::SYS_openat, "open", Object::Path(1)),
    (libc::SYS_newfstatat, "stat", Object::Path(1)), (libc::SYS_statx, "stat", Object::Path(1)),
    #[cfg(target_arch = "x86_64")] (libc::SYS_poll, "poll", Descriptors(1)),
    #[cfg(target_arch = "x86_64")] (libc::SYS_select, "select", Descriptors(0)),
    #[cfg(target_arch = "x86_64")] (libc::SYS_epoll_wait, "epoll_wait", Known(WaitKind::Events)),
    #[cfg(target_arch = "x86_64")] (libc::SYS_pause, "pause", Known(WaitKind::Sleep)),
];

/// None if the thread runs, or this user may not know.
pub fn read(process: &Path, tid: Pid, memory: Option<&ProcessMemory>) -> Option<Wait> {
    let thread = process.join(format!("task/{tid}"));
    let line = files::read_text(thread.join("syscall")).ok()?;
    let mut words = line.split_ascii_whitespace();
    let number: libc::c_long = words.next()?.parse().ok()?;
    let arguments: Vec<_> =
        words.flat_map(|it| u64::from_str_radix(it.trim_start_matches("0x"), 16)).collect();
    let Some(&(_, call, object)) = CALLS.iter().find(|it| it.0 == number) else {
        return in_kernel_function(&thread);
    };
    let (kind, path) = match object {
        Known(kind) => (kind, None),
        Descriptors(index) if *arguments.get(index)? == 0 => (WaitKind::Sleep, None),
        Descriptors(_) => (WaitKind::Events, None),
        Descriptor => describe(process, *arguments.first()?),
        Object::Path(index) => {
            (WaitKind::File, memory.and_then(|it| path_at(it, *arguments.get(index)?)))
        }
    };
    Some(Wait { kind, call: call.into(), path })
}

/// For a page fault, a rare call, or a timed wait that goes on after its thread was paused.
fn in_kernel_function(thread: &Path) -> Option<Wait> {
    let function = files::read_text(thread.join("wchan")).ok().filter(|it| it.len() > 1)?;
    let parts = [
        ("nanosleep", WaitKind::Sleep, "sleep"),
        ("futex", WaitKind::Lock, "futex"),
        ("poll", WaitKind::Events, "poll"),
        ("folio_wait", WaitKind::File, "page_fault"),
        ("on_page_bit", WaitKind::File, "page_fault"),
    ];
    let known = parts.iter().find(|it| function.contains(it.0));
    let (kind, call) = known.map_or((WaitKind::Other, &*function), |it| (it.1, it.2));
    (!function.ends_with("_stop")).then(|| Wait { kind, call: call.into(), path: None })
}

fn describe(process: &Path, descriptor: u64) -> (WaitKind, Option<Text>) {
    let link = process.join(format!("fd/{descriptor}"));
    let Ok(target) = std::fs::read_link(&link) else { return (WaitKind::Other, None) };
    let name = Text::from_bytes(target.as_os_str().as_encoded_bytes());
    let starts = |prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
    let kind = match () {
        () if starts(&["/dev/pts/", "/dev/tty", "/dev/console"]) => WaitKind::Terminal,
        () if descriptor == 0 && starts(&["pipe:", "socket:"]) => WaitKind::Input,
        () if starts(&["pipe:"]) || is_fifo(&link) => WaitKind::Pipe,
        () if starts(&["socket:"]) => WaitKind::Socket,
        () if starts(&["anon_inode:"]) => WaitKind::Events,
        () if starts(&["/dev/nvidia", "/dev/dri/", "/dev/kfd"]) => WaitKind::Other,
        () => WaitKind::File,
    };
    (kind, target.is_absolute().then_some(name))
}

/// The file's server may be the one that hangs, so only what the kernel has cached is asked for.
fn is_fifo(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
    statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)
        .is_ok_and(|it| FileType::from_raw_mode(it.stx_mode.into()) == FileType::Fifo)
}

fn path_at(memory: &ProcessMemory, address: u64) -> Option<Text> {
    let room = memory.mapping_at(address)?.addresses.end - address;
    let mut bytes = vec![0; room.min(MAX_PATH) as usize];
    memory.read(address, &mut bytes).ok()?;
    let path = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?;
    (!path.is_empty()).then(|| Text::from_bytes(path.to_bytes()))
}
