//! Measures what unpinning does for two `PoCL` jobs, and how soon `--keep` frees a thread.

#[path = "../tests/suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the tests do")]
mod support;

use std::time::{Duration, Instant};

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use support::node::Node;
use support::pinned::PinnedJob;

const SPAN: Duration = Duration::from_secs(5);
const PINNINGS: u64 = 40;

/// Kernels a second, of each job.
fn throughput(jobs: &mut [PinnedJob; 2]) -> [f64; 2] {
    let count = |job: &mut PinnedJob| {
        let mut until = |start: Instant, span| {
            (0..u32::MAX)
                .take_while(|_| !job.lines.next_line().is_empty() && start.elapsed() < span)
                .count()
        };
        // First past the lines that were waiting in the pipe.
        until(Instant::now(), SPAN / 10);
        let start = Instant::now();
        (until(start, SPAN) + 1) as f64 / start.elapsed().as_secs_f64()
    };
    std::thread::scope(|scope| {
        jobs.each_mut().map(|job| scope.spawn(move || count(job))).map(|it| it.join().unwrap())
    })
}

fn main() {
    let node = Node::without_gpu();
    let mut jobs = [(); 2].map(|()| PinnedJob::start(&node, ""));
    println!("kernels a second, pinned together: {:.1?}", throughput(&mut jobs));
    let mut keeper = node.start(&format!("unpin --keep {} {}", jobs[0].pid(), jobs[1].pid()));
    let mut lines = keeper.lines();
    while !lines.next_line().starts_with("Changed") {}
    println!("kernels a second, unpinned: {:.1?}", throughput(&mut jobs));

    let (worker, mut first) = (Pid::from_raw(jobs[0].worker.cast_signed()), CpuSet::new());
    first.set(0);
    let freeing = |turn| {
        // At every phase of the keeper's period.
        std::thread::sleep(Duration::from_millis(50 + 3 * turn));
        let start = Instant::now();
        sched_setaffinity(worker, &first).unwrap();
        while sched_getaffinity(worker).unwrap() == first {
            std::thread::sleep(Duration::from_millis(1));
        }
        start.elapsed()
    };
    let times = (0..PINNINGS).map(freeing).map(|time| time.as_secs_f64() * 1e3);
    println!("ms from pinned until freed: {}", support::cost::spread(times.collect()));
}
