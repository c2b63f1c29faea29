//! What processes cost, for the benchmarks.

use std::time::Duration;

use super::descendants;

pub fn family(pid: u32) -> Vec<u32> {
    [vec![pid], descendants(pid)].concat()
}

fn status_mib(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches([' ', '\t', 'k', 'B']).parse::<f64>().unwrap() / 1024.0
}

pub fn resident_mib(pid: u32) -> f64 {
    status_mib(pid, "VmRSS:")
}

pub fn anonymous_mib(pid: u32) -> f64 {
    status_mib(pid, "RssAnon:")
}

pub fn peak_resident_mib(pid: u32) -> f64 {
    status_mib(pid, "VmHWM:")
}

/// From its CPU clock, which has all its threads, and no steps of 10 ms.
#[allow(unsafe_code)]
pub fn cpu_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each only writes to the place that it is given.
    let results = unsafe {
        [
            libc::clock_getcpuclockid(pid.cast_signed(), &raw mut clock),
            libc::clock_gettime(clock, &raw mut time),
        ]
    };
    assert_eq!(results, [0, 0], "process {pid} has ended");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
