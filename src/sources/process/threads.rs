//! One process's threads from one reading to the next. Most of them sleep, and cost nothing here.

use crate::model::{CpuSet, Pid, RunState, Text, ThreadSample};
use crate::os::stat::Stat;
use crate::os::tasks::Tasks;
use crate::os::{Root, scheduler};

/// `stat` counts CPU time in steps of this many nanoseconds, so less could not show.
const TICK: u64 = 10_000_000;

#[derive(Default)]
pub(super) struct ThreadCache {
    /// In the order of their numbers.
    threads: Vec<Known>,
    /// What `unaccounted` was when they were all read.
    balance: Option<u64>,
}

struct Known {
    sample: ThreadSample,
    /// Nanoseconds on a CPU and waiting for one, and the number of its turns.
    schedule: Option<[u64; 3]>,
    /// Whether it had slept from the reading before to this one.
    is_idle: bool,
}

impl ThreadCache {
    /// A thread that ends while it is read is left out.
    pub fn read_all(
        &mut self,
        root: &Root,
        pid: Pid,
        thread_count: u32,
        online: &CpuSet,
    ) -> Vec<ThreadSample> {
        let earlier = std::mem::take(&mut self.threads);
        // If there are as many as before, and all of those are still there, there are no others.
        let same = || {
            let tasks = Tasks::unlisted(root, pid).ok()?;
            earlier.iter().map(|it| read(&tasks, it.sample.tid, Some(it), online)).collect()
        };
        let listed = || {
            let tasks = Tasks::of(root, pid).ok()?;
            let thread = |&tid: &Pid| {
                let place = earlier.binary_search_by_key(&tid, |it| it.sample.tid);
                read(&tasks, tid, place.ok().map(|place| &earlier[place]), online)
            };
            Some(tasks.tids.iter().filter_map(thread).collect())
        };
        let may_be_same = root.is_real() && earlier.len() == thread_count as usize;
        self.threads = may_be_same.then(same).flatten().or_else(listed).unwrap_or_default();
        self.balance = unaccounted(root, pid, self.threads.iter());
        self.threads.iter().map(|known| known.sample.clone()).collect()
    }

    /// Only those that were not idle. None unless the process's own count of threads and CPU clock
    /// show that the others still are.
    pub fn read_active(
        &mut self,
        root: &Root,
        pid: Pid,
        thread_count: u32,
        online: &CpuSet,
    ) -> Option<Vec<ThreadSample>> {
        let balance = self.balance.filter(|_| self.threads.len() == thread_count as usize)?;
        let tasks = Tasks::unlisted(root, pid).ok()?;
        let active = self.threads.iter().filter(|known| !known.is_idle);
        let fresh = active.map(|known| read(&tasks, known.sample.tid, Some(known), online));
        let fresh: Vec<Known> = fresh.collect::<Option<_>>()?;
        let idle = self.threads.iter().filter(|known| known.is_idle);
        let drift = unaccounted(root, pid, idle.chain(&fresh))?.wrapping_sub(balance);
        // Nothing is kept otherwise, or the full reading that follows would find these idle.
        (drift.cast_signed().unsigned_abs() < TICK).then_some(())?;
        let samples = fresh.iter().map(|known| known.sample.clone()).collect();
        for (known, fresh) in self.threads.iter_mut().filter(|known| !known.is_idle).zip(fresh) {
            *known = fresh;
        }
        Some(samples)
    }
}

/// The process's CPU time that these readings of its threads do not hold, in nanoseconds.
fn unaccounted<'a>(
    root: &Root,
    pid: Pid,
    mut threads: impl Iterator<Item = &'a Known>,
) -> Option<u64> {
    let whole = root.is_real().then(|| scheduler::cpu_clock(pid))??;
    threads.try_fold(whole, |rest, it| Some(rest.wrapping_sub(it.schedule?[0])))
}

fn read(tasks: &Tasks, tid: Pid, before: Option<&Known>, online: &CpuSet) -> Option<Known> {
    let (schedule, allowed_cpus) =
        (tasks.parse(tid, "schedstat", schedule), tasks.allowed_cpus(tid)?);
    // A pinned one can wake and be starved, which no clock shows.
    let is_free = allowed_cpus.count() > 2 || allowed_cpus == *online;
    let sleeper =
        before.filter(|it| is_free && schedule.is_some() && it.sample.state == RunState::Sleeping);
    // With no turn since, it has nothing new in its `stat`.
    if let Some(Known { sample, .. }) = sleeper.filter(|it| it.schedule == schedule) {
        let sample = ThreadSample { allowed_cpus, ..sample.clone() };
        return Some(Known { sample, schedule, is_idle: true });
    }
    let Stat { name, state, cpu_ms, last_cpu, .. } = tasks.parse(tid, "stat", Stat::parse)?;
    let function = |text: &[u8]| (text.len() > 1).then(|| Text::from_bytes(text));
    let blocked_in =
        (state == RunState::Blocked).then(|| tasks.parse(tid, "wchan", function)).flatten();
    let waited_ms = schedule.map(|[_, waited, _]| waited / 1_000_000);
    let sample =
        ThreadSample { tid, name, state, cpu_ms, waited_ms, allowed_cpus, last_cpu, blocked_in };
    Some(Known { sample, schedule, is_idle: false })
}

fn schedule(line: &[u8]) -> Option<[u64; 3]> {
    let mut numbers = str::from_utf8(line).ok()?.split_ascii_whitespace().map(|it| it.parse().ok());
    // With the accounting off, even the count of its turns is zero.
    Some([numbers.next()??, numbers.next()??, numbers.next()?.filter(|&turns| turns > 0)?])
}
