//! The scheduler's system calls: affinity and CPU clocks. Files in /proc take twenty times as long.

#![allow(unsafe_code)]

use std::io;

use crate::model::{CpuSet, Pid};

/// As many CPUs as Linux can be built for. libc's own set holds only 1,024.
type Mask = [u64; 128];

pub fn affinity(tid: Pid) -> io::Result<CpuSet> {
    let mut mask: Mask = [0; 128];
    // SAFETY: the mask is as long as the call is told.
    match unsafe {
        libc::sched_getaffinity(tid.0.cast_signed(), size_of::<Mask>(), mask.as_mut_ptr().cast())
    } {
        0 => {
            let words = (0..).step_by(64).zip(mask).filter(|&(_, word)| word != 0);
            Ok(words
                .flat_map(|(first, word)| {
                    (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| first + bit)
                })
                .collect())
        }
        _ => Err(io::Error::last_os_error()),
    }
}

/// All the CPU time of a process, in nanoseconds. It never blocks, and anyone may ask.
pub fn cpu_clock(pid: Pid) -> Option<u64> {
    // Linux's name for that clock. `clock_getcpuclockid` would spend a second call on checking it.
    let clock = !pid.0.cast_signed() << 3 | 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only writes to the place that it is given.
    let has_worked = unsafe { libc::clock_gettime(clock, &raw mut time) == 0 };
    has_worked.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

pub fn set_affinity(tid: Pid, cpus: &CpuSet) -> io::Result<()> {
    let mut mask: Mask = [0; 128];
    for cpu in cpus.cpus() {
        mask.get_mut(cpu as usize / 64).into_iter().for_each(|word| *word |= 1 << (cpu % 64));
    }
    // SAFETY: the mask is as long as the call is told.
    match unsafe {
        libc::sched_setaffinity(tid.0.cast_signed(), size_of::<Mask>(), mask.as_ptr().cast())
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
