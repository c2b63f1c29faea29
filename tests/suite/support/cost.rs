//! What processes cost, for the benchmarks.

use std::collections::BTreeMap;
use std::time::Duration;

use super::descendants;
use super::node::Node;
use super::terminal::Terminal;

pub fn process_tree(pid: u32) -> Vec<u32> {
    [vec![pid], descendants(pid)].concat()
}

fn mib(pid: u32, file: &str, field: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches([' ', '\t', 'k', 'B']).parse::<f64>().unwrap() / 1024.0
}

pub fn resident_mib(pid: u32) -> f64 {
    mib(pid, "status", "VmRSS:")
}

/// A page that n processes share counts 1/n.
fn proportional_mib(pid: u32) -> f64 {
    mib(pid, "smaps_rollup", "Pss:")
}

pub fn anonymous_mib(pid: u32) -> f64 {
    mib(pid, "status", "RssAnon:")
}

pub fn peak_resident_mib(pid: u32) -> f64 {
    mib(pid, "status", "VmHWM:")
}

/// Reads the process's CPU clock, which covers all its threads and is finer than /proc's 10 ms.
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

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

pub fn spread(values: Vec<f64>) -> String {
    let worst = values.iter().copied().fold(f64::MIN, f64::max);
    format!("median {:.2}, worst {worst:.2}", median(values))
}

/// Also prints the name, with the driver's version.
pub fn idle_gpu_name(node: &Node) -> String {
    let snapshot = node.snapshot();
    assert_eq!(snapshot["gpus"][0]["contexts"], 0, "this benchmark needs an idle NVIDIA GPU");
    let name = snapshot["gpus"][0]["name"].as_str().unwrap();
    println!("{name}, driver {}", snapshot["driver"]["version"]);
    name.to_owned()
}

/// The cost of a program in a terminal and all its children, while it gets no input.
pub struct Steady {
    pub cpu_ms_a_second: f64,
    pub resident_mib: f64,
    pub proportional_mib: f64,
    pub anonymous_mib: f64,
    pub bytes_a_second: f64,
    /// Each thread's name, and its part of the CPU time.
    pub threads: Vec<(String, f64)>,
}

fn thread_times(pids: &[u32]) -> BTreeMap<String, f64> {
    let mut times = BTreeMap::new();
    for (place, pid) in pids.iter().enumerate() {
        for thread in std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
            let read = |name| std::fs::read_to_string(thread.path().join(name)).unwrap_or_default();
            let nanoseconds =
                read("schedstat").split(' ').next().and_then(|it| it.parse::<f64>().ok());
            let name =
                format!("{place}:{}", read("comm").trim().trim_end_matches(char::is_numeric));
            *times.entry(name).or_default() += nanoseconds.unwrap_or(0.0) / 1e6;
        }
    }
    times
}

impl Steady {
    pub fn of(terminal: &Terminal, span: Duration) -> Self {
        let pids = process_tree(terminal.program.pid());
        let totals = || {
            (
                pids.iter().copied().map(cpu_time).sum::<Duration>(),
                terminal.traffic().0,
                thread_times(&pids),
            )
        };
        let before = totals();
        std::thread::sleep(span);
        let (after, seconds) = (totals(), span.as_secs_f64());
        let part = |(name, time): (String, f64)| {
            let spent = time - before.2.get(&name).unwrap_or(&0.0);
            (name, spent / seconds)
        };
        let cpu_ms_a_second = after.0.saturating_sub(before.0).as_secs_f64() * 1e3 / seconds;
        let mut threads: Vec<_> = after.2.into_iter().map(part).collect();
        let of_living: f64 = threads.iter().map(|(_, time)| time).sum();
        threads.push(("ended threads".into(), cpu_ms_a_second - of_living));
        threads.retain(|(_, time)| *time >= 0.005);
        Self {
            cpu_ms_a_second,
            resident_mib: pids.iter().copied().map(resident_mib).sum(),
            proportional_mib: pids.iter().copied().map(proportional_mib).sum(),
            anonymous_mib: pids.iter().copied().map(anonymous_mib).sum(),
            bytes_a_second: (after.1 - before.1) as f64 / seconds,
            threads,
        }
    }
}

impl std::fmt::Display for Steady {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { cpu_ms_a_second, bytes_a_second, threads, .. } = self;
        let Self { resident_mib, proportional_mib, anonymous_mib, .. } = self;
        write!(
            f,
            "CPU {cpu_ms_a_second:.2} ms/s, resident {resident_mib:.1} MiB ({anonymous_mib:.1} anonymous), \
             proportional {proportional_mib:.1} MiB, terminal {bytes_a_second:.0} B/s; ms/s by thread {threads:.2?}"
        )
    }
}
