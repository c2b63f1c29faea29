//! Follows the processes of interest, and decides which of their dear facts are due.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use super::errands::Errands;
use super::root::{self, Root};
use super::scout::Scout;
use super::stat::{Stat, Status, value_of};
use super::{cgroup, host, inspection, threads};
use crate::model::{
    Absent, Bytes, CpuSet, Focus, GpuSample, Inspection, Pid, ProcessId, ProcessSample,
    ProcessStatus, Reading, Text, Timestamp,
};

const INSPECTION_PERIOD: Duration = Duration::from_secs(10);
/// Inspections a sample that are only due, and not called for by a change.
const INSPECTION_BUDGET: usize = 8;
const THREAD_PERIOD: Duration = Duration::from_secs(5);
/// Threads a sample that are only due, and not on show.
const THREAD_BUDGET: u32 = 256;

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
    /// Whether all threads are to be read this once, because some have been moved.
    pub have_moved: bool,
}

/// Making or destroying a context changes this, and so does `exec`.
#[derive(PartialEq)]
struct Fingerprint {
    name: Text,
    thread_count: u32,
    gpu_memory: Vec<Option<Reading<Bytes>>>,
}

struct Tracked {
    stat: Stat,
    status: Status,
    fingerprint: Fingerprint,
    /// Inspections still owed to a change. The second sees a context that the first met half-made.
    owed: u8,
    inspection: Reading<Inspection>,
    inspected_at: Timestamp,
    threads_read_at: Timestamp,
    /// The first two give rates, so the second comes soon.
    thread_reads: u8,
}

pub(super) struct Processes {
    root: Root,
    in_host_namespace: bool,
    some_hidden: bool,
    /// A pid given by the user means the process that had it first.
    first_holders: HashMap<Pid, ProcessId>,
    tracked: BTreeMap<ProcessId, Tracked>,
    inspections: Errands<ProcessId, Reading<Inspection>>,
    /// A directory service can hang too.
    user_lookups: Errands<u32, Text>,
    users: HashMap<u32, Text>,
    pub scout: Scout,
}

pub fn start_time(root: &Root, pid: Pid) -> io::Result<u64> {
    Ok(Stat::read(&root.process(pid))?.started)
}

/// The process of which this is a thread. A thread's own number works in /proc too.
pub fn process_of(root: &Root, tid: Pid) -> Option<Pid> {
    value_of(&root::read_text(root.process(tid).join("status")).ok()?, "Tgid:")?
        .parse()
        .ok()
        .map(Pid)
}

impl Processes {
    pub fn new(root: Root) -> Self {
        Self {
            in_host_namespace: host::in_host_namespace(&root),
            some_hidden: host::hides_processes(&root),
            root,
            first_holders: HashMap::new(),
            tracked: BTreeMap::new(),
            inspections: Errands::default(),
            user_lookups: Errands::default(),
            users: HashMap::new(),
            scout: Scout::default(),
        }
    }

    pub fn sees_all(&self) -> bool {
        self.in_host_namespace && !self.some_hidden
    }

    pub fn sample(
        &mut self,
        gpus: &[GpuSample],
        interest: &Interest,
        online: &CpuSet,
        now: Timestamp,
    ) -> Vec<ProcessSample> {
        self.scout.patrol(&self.root, online, interest.threads == Focus::Node, now);
        let listed: BTreeSet<Pid> =
            gpus.iter().flat_map(GpuSample::listed).map(|c| c.pid).collect();
        let mut samples = self.track(&listed, gpus, interest);
        self.inspect(now);
        let with_threads = self.threads_due(interest, now);
        for (&id, tracked) in &mut self.tracked {
            // In a container the driver's pids may be the host's, and mean other processes here.
            if listed.contains(&id.pid) && !self.in_host_namespace && !tracked.touches_driver() {
                samples.push(ProcessSample::unseen(id.pid, Absent::OutsideNamespace));
                continue;
            }
            let threads = with_threads.contains(&id).then(|| {
                (tracked.threads_read_at, tracked.thread_reads) =
                    (now, tracked.thread_reads.saturating_add(1));
                threads::read(&self.root.process(id.pid)).unwrap_or_default()
            });
            let is_wanted = [&interest.named, &interest.ours, &interest.watched]
                .iter()
                .any(|it| it.contains(&id.pid));
            samples.push(ProcessSample {
                id,
                incidental: !is_wanted && !listed.contains(&id.pid),
                quota: threads
                    .as_ref()
                    .and_then(|_| cgroup::cpu_quota(&self.root, &self.root.process(id.pid))),
                ours: id.pid == Pid::own() || interest.ours.contains(&id.pid),
                status: Ok(tracked.status(&self.users)),
                inspection: tracked.inspection.clone(),
                threads,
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
    ) -> Vec<ProcessSample> {
        let pids: BTreeSet<Pid> = listed
            .iter()
            .chain(&interest.named)
            .chain(&interest.ours)
            .chain(&interest.watched)
            .copied()
            .chain(self.scout.pids())
            .collect();
        let mut earlier = std::mem::take(&mut self.tracked);
        let mut unseen = Vec::new();
        for pid in pids {
            let folder = self.root.process(pid);
            let (Ok(stat), Ok(status)) = (Stat::read(&folder), Status::read(&folder)) else {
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
            let tracked = match earlier.remove(&id) {
                Some(old) if old.fingerprint == fingerprint => Tracked { stat, status, ..old },
                Some(old) => Tracked { stat, status, fingerprint, owed: 2, ..old },
                None => Tracked::new(stat, status, fingerprint),
            };
            self.tracked.insert(id, tracked);
        }
        unseen
    }

    fn inspect(&mut self, now: Timestamp) {
        let mut due: Vec<_> = (self.tracked.iter())
            .filter(|(_, tracked)| now.since(tracked.inspected_at) >= INSPECTION_PERIOD)
            .map(|(&id, tracked)| (tracked.inspected_at, id))
            .collect();
        due.sort_unstable();
        due.truncate(INSPECTION_BUDGET);

        for (&id, tracked) in &mut self.tracked {
            if tracked.owed > 0 || due.iter().any(|&(_, due)| due == id) {
                tracked.owed = tracked.owed.saturating_sub(1);
                tracked.inspected_at = now;
                let root = self.root.clone();
                self.inspections.start(id, move || inspection::inspect(&root, id.pid));
            }
            let uid = tracked.status.uid;
            if !self.users.contains_key(&uid) {
                self.user_lookups.start(uid, move || user_name(uid));
            }
        }

        self.users.extend(self.user_lookups.gather());
        for (id, inspection) in self.inspections.gather() {
            if let Some(tracked) = self.tracked.get_mut(&id) {
                tracked.inspection = inspection;
            }
        }
        for (&id, tracked) in &mut self.tracked {
            if self.inspections.is_out(id) {
                tracked.inspection = inspection::inspect_stuck(&self.root, id.pid);
                // Its answer will be old by the time it comes.
                tracked.owed = 2;
            }
        }
    }

    /// Those on show, then the longest unread while the budget lasts.
    fn threads_due(&self, interest: &Interest, now: Timestamp) -> BTreeSet<ProcessId> {
        let mut by_age: Vec<_> = self.tracked.iter().collect();
        by_age.sort_by_key(|(_, tracked)| tracked.threads_read_at);
        let mut spent = 0;
        let chosen = by_age.into_iter().filter(|(id, tracked)| {
            let is_shown = [Focus::All, Focus::Node, Focus::Of(id.pid)].contains(&interest.threads);
            if is_shown || interest.have_moved {
                return true;
            }
            let is_old =
                tracked.thread_reads < 2 || now.since(tracked.threads_read_at) >= THREAD_PERIOD;
            let due = spent < THREAD_BUDGET && is_old;
            spent += if due { tracked.stat.thread_count } else { 0 };
            due
        });
        chosen.map(|(&id, _)| id).collect()
    }
}

impl Tracked {
    fn new(stat: Stat, status: Status, fingerprint: Fingerprint) -> Self {
        Self {
            stat,
            status,
            fingerprint,
            owed: 2,
            inspection: Err(Absent::Pending),
            inspected_at: Timestamp(0),
            threads_read_at: Timestamp(0),
            thread_reads: 0,
        }
    }

    fn touches_driver(&self) -> bool {
        self.inspection.as_ref().is_ok_and(|Inspection { traces, .. }| {
            traces.handler_threads > 0
                || traces.mappings.as_ref().is_ok_and(|mappings| !mappings.devices.is_empty())
        })
    }

    fn status(&self, users: &HashMap<u32, Text>) -> ProcessStatus {
        let uid = self.status.uid;
        ProcessStatus {
            name: self.stat.name.clone(),
            user: users.get(&uid).cloned().unwrap_or_else(|| uid.to_string().into()),
            state: self.stat.state,
            cpu_ms: self.stat.cpu_ms,
            resident: self.stat.resident,
            thread_count: self.stat.thread_count,
            allowed_cpus: self.status.allowed_cpus.clone(),
        }
    }
}

fn user_name(uid: u32) -> Text {
    match uzers::get_user_by_uid(uid) {
        Some(user) => Text::from_bytes(user.name().as_encoded_bytes()),
        None => uid.to_string().into(),
    }
}
