//! Follows the processes of interest, and decides which of their dear facts are due.

mod basics;
mod cgroup;
mod details;
mod discovery;
mod job;
pub mod limits;
mod threads;
mod tracked;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::host;
use crate::model::{
    Absent, CpuSet, Focus, GpuSample, IDLE_THREAD_PERIOD, Pid, ProcessDetails, ProcessId,
    ProcessSample, Reading, Text, Timestamp,
};
use crate::os::{BlockingPool, Root};
use basics::{Basics, Depth, Threads, read_basics};
use discovery::Discovery;
use tracked::{Fingerprint, Tracked};

const DETAILS_PERIOD: Duration = Duration::from_secs(10);
/// Inspections a sample that are only due, and not called for by a change.
const DETAILS_BUDGET: usize = 5;
/// A process with thousands of threads, or a crowded node, is slow and not stuck.
const BASICS_TIMEOUT: Duration = Duration::from_millis(600);
/// So is one with a huge memory map, whose last inspection stands for this long.
const DETAILS_TIMEOUT: Duration = Duration::from_secs(3);
/// For the threads of a process that is not on show.
const THREAD_PERIOD: Duration = Duration::from_secs(5);
/// Threads a sample that are read only because their time has come.
const THREAD_BUDGET: u32 = 128;
/// Where that is too few, a process that the scout has found gets its turn this many times as often.
const SUSPECT_WEIGHT: u32 = 8;
/// What a process that has not been read yet is taken to have.
const USUAL_THREADS: u32 = 16;

/// What to read beside the GPUs' own processes.
#[derive(Clone, Debug, Default)]
pub struct Interest {
    /// Named by the user.
    pub named: Vec<Pid>,
    /// The holders of this gpudog's contexts.
    pub ours: Vec<Pid>,
    /// Under `gpudog run`.
    pub watched: Vec<Pid>,
    pub threads: Focus,
    /// Whether all threads are to be read this once, as after some have been moved.
    pub rereads_threads: bool,
}

pub(super) struct Processes {
    root: Root,
    in_host_namespace: bool,
    some_hidden: bool,
    online: CpuSet,
    /// A pid given by the user means the process that had it first.
    first_holders: HashMap<Pid, ProcessId>,
    tracked: BTreeMap<ProcessId, Tracked>,
    basic_reads: BlockingPool<Pid, Option<Basics>>,
    detail_reads: BlockingPool<ProcessId, Reading<ProcessDetails>>,
    /// A directory service can hang too.
    user_lookups: BlockingPool<u32, Text>,
    users: HashMap<u32, Text>,
    pub discovery: Discovery,
}

impl Processes {
    pub fn new(root: Root) -> Self {
        Self {
            in_host_namespace: host::in_host_namespace(&root),
            some_hidden: host::hides_processes(&root),
            root,
            online: CpuSet::default(),
            first_holders: HashMap::new(),
            tracked: BTreeMap::new(),
            basic_reads: BlockingPool::default(),
            detail_reads: BlockingPool::default(),
            user_lookups: BlockingPool::default(),
            users: HashMap::new(),
            discovery: Discovery::default(),
        }
    }

    pub fn sees_all(&self) -> bool {
        self.in_host_namespace && !self.some_hidden
    }

    pub fn sample(
        &mut self,
        listed: &BTreeSet<Pid>,
        gpus: &[GpuSample],
        interest: &Interest,
        online: &CpuSet,
        now: Timestamp,
    ) -> Vec<ProcessSample> {
        self.online.clone_from(online);
        let followed = self.tracked.iter().filter(|(_, it)| !it.is_stuck);
        let followed = followed.map(|(id, tracked)| (id.pid, &tracked.stat));
        self.discovery.scan(&self.root, online, interest.threads == Focus::Node, followed, now);
        let mut samples = self.track(listed, gpus, interest, now);
        self.read_details(now);
        for (&id, tracked) in &mut self.tracked {
            // In a container the driver's pids may be the host's, and mean other processes here.
            if listed.contains(&id.pid) && !self.in_host_namespace && !tracked.touches_driver() {
                samples.push(ProcessSample::unseen(id.pid, Absent::OutsideNamespace));
                continue;
            }
            let (threads, active_threads, quota) = match tracked.news.take() {
                Some(Threads::All(all, quota)) => (Some(all), None, quota),
                Some(Threads::Active(active)) => (None, Some(active), None),
                None => (None, None, None),
            };
            let is_wanted = [&interest.named, &interest.ours, &interest.watched]
                .iter()
                .any(|it| it.contains(&id.pid));
            samples.push(ProcessSample {
                id,
                incidental: !is_wanted && !listed.contains(&id.pid),
                quota,
                ours: id.pid == Pid::own() || interest.ours.contains(&id.pid),
                status: if tracked.is_stuck {
                    Err(Absent::Stale)
                } else {
                    Ok(tracked.status(&self.users))
                },
                details: tracked.details.clone(),
                threads,
                active_threads,
            });
        }
        samples.sort_by_key(|process| process.id);
        samples
    }

    /// Reads each process's cheap facts, and returns those that only the driver can see.
    fn track(
        &mut self,
        listed: &BTreeSet<Pid>,
        gpus: &[GpuSample],
        interest: &Interest,
        now: Timestamp,
    ) -> Vec<ProcessSample> {
        let pids: BTreeSet<Pid> = listed
            .iter()
            .chain(&interest.named)
            .chain(&interest.ours)
            .chain(&interest.watched)
            .copied()
            .chain(self.discovery.pids())
            .collect();
        let mut basic_reads = self.read_all_basics(&pids, interest, now);
        let mut earlier = std::mem::take(&mut self.tracked);
        let mut unseen = Vec::new();
        for pid in pids {
            if self.basic_reads.is_out(pid) {
                match earlier.extract_if(ids_of(pid), |_, _| true).next() {
                    Some((id, old)) => {
                        drop(self.tracked.insert(id, Tracked { is_stuck: true, ..old }));
                    }
                    None => unseen.push(ProcessSample::unseen(pid, Absent::Stale)),
                }
                continue;
            }
            let Some(Basics { stat, status, threads }) = basic_reads.remove(&pid).flatten() else {
                // Where all can be seen, it has simply ended.
                if listed.contains(&pid) && !self.sees_all() {
                    let reason = if self.in_host_namespace {
                        Absent::NoPermission
                    } else {
                        Absent::OutsideNamespace
                    };
                    unseen.push(ProcessSample::unseen(pid, reason));
                }
                continue;
            };
            let id = ProcessId { pid, started: Some(stat.started) };
            let is_newcomer =
                interest.named.contains(&pid) && *self.first_holders.entry(pid).or_insert(id) != id;
            if is_newcomer && !listed.contains(&pid) && !interest.ours.contains(&pid) {
                continue;
            }
            let fingerprint = Fingerprint {
                name: stat.name.clone(),
                thread_count: stat.thread_count,
                gpu_memory: gpus.iter().map(|gpu| gpu.client(pid).map(|c| c.memory)).collect(),
            };
            let mut tracked = match earlier.remove(&id) {
                Some(old) if old.fingerprint == fingerprint => Tracked { stat, status, ..old },
                Some(old) => Tracked { stat, status, fingerprint, owed: 2, ..old },
                None => Tracked::new(stat, status, fingerprint),
            };
            tracked.is_stuck = false;
            if let Some((thread_cache, threads)) = threads {
                tracked.take_back(thread_cache, threads, now);
            }
            self.tracked.insert(id, tracked);
        }
        unseen
    }

    fn read_all_basics(
        &mut self,
        pids: &BTreeSet<Pid>,
        interest: &Interest,
        now: Timestamp,
    ) -> HashMap<Pid, Option<Basics>> {
        // Those that were stuck and have come back since are of no known moment.
        self.basic_reads.gather();
        let depths = self.threads_due(pids, interest, now);
        for &pid in pids {
            let root = self.root.clone();
            let threads = depths.get(&pid).map(|&depth| (depth, self.online.clone()));
            let earlier = self
                .tracked
                .range_mut(ids_of(pid))
                .next()
                .map(|(_, it)| it.lend(threads.is_some()));
            self.basic_reads.start(pid, move || read_basics(&root, pid, earlier, threads));
        }
        self.basic_reads.gather_patiently(BASICS_TIMEOUT).into_iter().collect()
    }

    fn read_details(&mut self, now: Timestamp) {
        let mut due: Vec<_> = (self.tracked.iter())
            .filter(|&(&id, it)| {
                now.since(it.details_read_at) >= DETAILS_PERIOD && !self.detail_reads.is_out(id)
            })
            .map(|(&id, tracked)| (tracked.details_read_at, id))
            .collect();
        due.sort_unstable();
        due.truncate(DETAILS_BUDGET);

        for (&id, tracked) in &mut self.tracked {
            let is_due = tracked.owed > 0 || due.iter().any(|&(_, due)| due == id);
            if is_due && !self.detail_reads.is_out(id) {
                let (root, traces) = (self.root.clone(), tracked.begin_reading_details(now));
                self.detail_reads.start(id, move || details::read_details(&root, id.pid, traces));
            }
            let uid = tracked.status.uid;
            if !self.users.contains_key(&uid) {
                self.user_lookups.start(uid, move || user_name(uid));
            }
        }

        self.users.extend(self.user_lookups.gather());
        for (id, details) in self.detail_reads.gather() {
            if let Some(tracked) = self.tracked.get_mut(&id) {
                tracked.details = details;
            }
        }
        for (&id, tracked) in &mut self.tracked {
            let is_late = now.since(tracked.details_read_at) >= DETAILS_TIMEOUT;
            if self.detail_reads.is_out(id) && (is_late || tracked.details.is_err()) {
                tracked.details = details::read_without_blocking(&self.root, id.pid);
                // Its answer will be old by the time it comes.
                tracked.owed = 2;
            }
        }
    }

    /// All of the longest unread while the budget lasts, and the active ones of the rest on show.
    fn threads_due(
        &self,
        pids: &BTreeSet<Pid>,
        interest: &Interest,
        now: Timestamp,
    ) -> BTreeMap<Pid, Depth> {
        let known = |&pid: &Pid| (pid, self.tracked.range(ids_of(pid)).next().map(|(_, it)| it));
        let mut by_age: Vec<_> = pids.iter().map(known).collect();
        let suspects: BTreeSet<Pid> = self.discovery.pids().collect();
        by_age.sort_by_cached_key(|(pid, tracked)| {
            let weight = if suspects.contains(pid) { SUSPECT_WEIGHT } else { 1 };
            Reverse(tracked.map_or(Duration::MAX, |it| now.since(it.threads_read_at) * weight))
        });
        let (mut spent, focus) = (0, interest.threads);
        let depths = by_age.into_iter().filter_map(|(pid, tracked)| {
            let is_shown = focus == Focus::Node || focus == Focus::Of(pid);
            let is_new = tracked.is_none_or(|it| it.thread_reads < 2);
            if focus == Focus::All || interest.rereads_threads || (is_shown && is_new) {
                return Some((pid, Depth::All));
            }
            let period = if is_shown { IDLE_THREAD_PERIOD } else { THREAD_PERIOD };
            let is_old = tracked.is_some_and(|it| now.since(it.threads_read_at) >= period);
            let cost = tracked.map_or(USUAL_THREADS, |it| it.stat.thread_count);
            let is_affordable = spent == 0 || spent + cost <= THREAD_BUDGET;
            if (is_new || is_old) && (is_affordable || focus == Focus::Of(pid)) {
                spent += cost;
                return Some((pid, Depth::All));
            }
            is_shown.then_some((pid, Depth::Active))
        });
        depths.collect()
    }
}

fn ids_of(pid: Pid) -> RangeInclusive<ProcessId> {
    ProcessId { pid, started: None }..=ProcessId { pid, started: Some(u64::MAX) }
}

fn user_name(uid: u32) -> Text {
    match uzers::get_user_by_uid(uid) {
        Some(user) => Text::from_bytes(user.name().as_encoded_bytes()),
        None => uid.to_string().into(),
    }
}
