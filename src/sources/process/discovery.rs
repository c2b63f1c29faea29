//! Finds the processes that no GPU lists and that matter all the same: those that use OpenCL on the
//! CPU, and those whose running threads are pinned together.
//!
//! A round asks each process's CPU clock. Only those that have used CPU time have their `stat` and
//! their threads read, and a memory map is read again only if the number of threads has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::details;
use crate::model::{CpuSet, Pid, ProcessId, Timestamp};
use crate::os::stat::Stat;
use crate::os::tasks::Tasks;
use crate::os::{BlockingPool, Root, files, scheduler};

const PERIOD: Duration = Duration::from_secs(5);
/// CPU time comes in steps of 10 ms, so the first two rounds must be at least this far apart.
const FIRST_PERIOD: Duration = Duration::from_millis(150);
/// Of one round: threads whose CPUs are asked for, and files read of those that are confined.
const THREAD_BUDGET: u32 = 2048;
const FILE_BUDGET: usize = 1024;
const MAP_BUDGET: usize = 64;
const MAX_FOUND: usize = 256;
/// Most of a node's processes are the kernel's own threads. One round in so many looks at them.
const ROUNDS_FOR_KERNEL: u32 = 12;

#[derive(Default)]
struct Seen {
    cpu_ms: u64,
    examined_at: Timestamp,
    /// How many threads it had when its map was read.
    mapped_with: Option<u32>,
}

#[derive(Default)]
pub struct Discovery {
    seen: BTreeMap<ProcessId, Seen>,
    /// They stay for life, so that a cure can be seen and undone.
    pub found: BTreeSet<ProcessId>,
    rounds: u32,
    last_round: Timestamp,
    was_thorough: bool,
    /// Each process's CPU clock, and its `stat` as of then.
    stats: BTreeMap<Pid, (Option<u64>, Stat)>,
    /// These can all block on a stuck process.
    stat_reads: BlockingPool<Pid, (Option<u64>, Option<Stat>)>,
    confinements: BlockingPool<ProcessId, Option<Vec<CpuSet>>>,
    maps: BlockingPool<ProcessId, bool>,
}

impl Discovery {
    /// Whether it has been able to tell who is busy.
    pub fn has_reported(&self) -> bool {
        self.rounds >= 2
    }

    /// When `is_thorough`, idle processes' maps are read too, once each. The `followed` ones are
    /// read at every sample anyway.
    pub fn scan<'a>(
        &mut self,
        root: &Root,
        online: &CpuSet,
        is_thorough: bool,
        followed: impl IntoIterator<Item = (Pid, &'a Stat)>,
        now: Timestamp,
    ) {
        let is_hurried = !self.has_reported() || (is_thorough && !self.was_thorough);
        if now.since(self.last_round) < if is_hurried { FIRST_PERIOD } else { PERIOD } {
            return;
        }
        (self.last_round, self.was_thorough, self.rounds) =
            (now, is_thorough, self.rounds.saturating_add(1));
        let (mut earlier, mut busy, mut unmapped) =
            (std::mem::take(&mut self.seen), Vec::new(), Vec::new());
        // A hurried round needs its two readings to be of two moments.
        self.read_stats(root, &followed.into_iter().filter(|_| !is_hurried).collect());
        // The kernel's own threads have no memory, and neither has a process that has ended.
        for (&pid, (_, stat)) in self.stats.iter().filter(|(_, (_, it))| it.address_space.0 > 0) {
            let id = ProcessId { pid, started: Some(stat.started) };
            let before = earlier.remove(&id);
            let is_busy = before.as_ref().map_or(self.has_reported(), |it| stat.cpu_ms > it.cpu_ms);
            let seen = Seen { cpu_ms: stat.cpu_ms, ..before.unwrap_or_default() };
            let has_changed = seen.mapped_with != Some(stat.thread_count);
            let is_due = (is_busy && has_changed) || (is_thorough && seen.mapped_with.is_none());
            // A runtime has threads, and gpudog's own workers load one just to list it.
            if is_due
                && stat.thread_count > 1
                && &*stat.name != "gpudog"
                && !self.found.contains(&id)
            {
                unmapped.push((!is_busy, seen.mapped_with.is_some(), id, stat.thread_count));
            }
            busy.extend(is_busy.then_some((seen.examined_at, stat.thread_count, id)));
            self.seen.insert(id, seen);
        }
        self.found.retain(|id| self.seen.contains_key(id));
        let crowded = self.pinned_together(root, online, busy, now);
        let with_opencl = self.with_cpu_runtime(root, unmapped);
        let room = MAX_FOUND.saturating_sub(self.found.len());
        let new: Vec<_> =
            crowded.into_iter().chain(with_opencl).filter(|it| !self.found.contains(it)).collect();
        self.found.extend(new.into_iter().take(room));
    }

    fn read_stats(&mut self, root: &Root, followed: &BTreeMap<Pid, &Stat>) {
        let pids = files::numbered(root.path("proc")).unwrap_or_default();
        self.stats.retain(|pid, _| pids.binary_search(pid).is_ok());
        // The pid of one can pass to a process between two rounds, if rarely.
        let skips_kernel = !self.rounds.is_multiple_of(ROUNDS_FOR_KERNEL);
        for pid in pids {
            if skips_kernel && self.stats.get(&pid).is_some_and(|(_, stat)| stat.is_kernel_thread) {
                continue;
            }
            if let Some(&stat) = followed.get(&pid) {
                self.stats.insert(pid, (None, stat.clone()));
                continue;
            }
            let clock = root.is_real().then(|| scheduler::cpu_clock(pid)).flatten();
            if clock.is_none() || self.stats.get(&pid).is_none_or(|(old, _)| *old != clock) {
                let folder = root.process(pid);
                self.stat_reads.start(pid, move || (clock, Stat::read(&folder).ok()));
            }
        }
        for (pid, (clock, stat)) in self.stat_reads.gather() {
            match stat {
                Some(stat) => self.stats.insert(pid, (clock, stat)),
                None => self.stats.remove(&pid),
            };
        }
    }

    /// The longest unexamined go first, and among those the smallest, while the budget lasts.
    fn pinned_together(
        &mut self,
        root: &Root,
        online: &CpuSet,
        mut busy: Vec<(Timestamp, u32, ProcessId)>,
        now: Timestamp,
    ) -> BTreeSet<ProcessId> {
        busy.sort_unstable();
        let (files, mut spent) = (Arc::new(AtomicUsize::new(0)), 0);
        for (_, thread_count, id) in busy {
            if spent >= THREAD_BUDGET {
                break;
            }
            spent += thread_count;
            let (root, online, files) = (root.clone(), online.clone(), Arc::clone(&files));
            self.confinements.start(id, move || {
                (files.load(Relaxed) < FILE_BUDGET).then(|| {
                    let found = Tasks::of(&root, id.pid).map(|it| it.confined_and_running(&online));
                    let (sets, read) = found.unwrap_or_default();
                    files.fetch_add(read, Relaxed);
                    sets
                })
            });
        }
        let mut confined = BTreeMap::<CpuSet, Vec<ProcessId>>::new();
        for (id, sets) in self.confinements.gather() {
            let Some(sets) = sets else { continue };
            self.seen.entry(id).and_modify(|seen| seen.examined_at = now);
            for cpus in sets {
                confined.entry(cpus).or_default().push(id);
            }
        }
        let crowd = |cpus: &CpuSet| {
            let within = confined.iter().filter(|(other, _)| other.is_subset(cpus));
            let members: Vec<ProcessId> = within.flat_map(|(_, ids)| ids).copied().collect();
            (members.len() > cpus.count() as usize).then_some(members)
        };
        confined.keys().filter_map(crowd).flatten().collect()
    }

    fn with_cpu_runtime(
        &mut self,
        root: &Root,
        mut due: Vec<(bool, bool, ProcessId, u32)>,
    ) -> Vec<ProcessId> {
        due.sort_unstable();
        for (.., id, thread_count) in due.into_iter().take(MAP_BUDGET) {
            self.seen.entry(id).and_modify(|seen| seen.mapped_with = Some(thread_count));
            let folder = root.process(id.pid);
            self.maps.start(id, move || details::has_cpu_runtime(&folder));
        }
        self.maps.gather().into_iter().filter_map(|(id, has_one)| has_one.then_some(id)).collect()
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.found.iter().map(|id| id.pid)
    }
}
