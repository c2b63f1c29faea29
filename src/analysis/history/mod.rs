//! A node's recent past, built up from its records: bounded series, and what is derived from them.

mod cause;
mod continuity;
mod event_log;
mod gpu;
mod gpu_hops;
mod host;
mod jobs;
mod kernel_durations;
mod kernels;
mod operations;
mod process;
mod process_log;
mod series;
mod shown_gpus;
pub mod statistics;
mod thread;
mod thread_list;
pub mod trials;
mod work;
mod xids;

use std::collections::BTreeMap;
use std::time::Duration;

use super::thresholds::Thresholds;
use crate::model::{
    Absent, CollectTree, CpuSet, Driver, Event, EventKind, GpuId, Hop, Inventory, LiveKernel,
    OperationId, Outcome, Pid, Record, Sample, Selector, Timestamp, WallClock, WallTime,
};
use crate::words::listed;
pub use cause::{Cause, Certainty, Ending};
pub use event_log::{Entry, EventLog, Tone, describe_moves};
pub use gpu::Gpu;
pub use host::Host;
pub use jobs::{Examined, JobGroup};
pub use kernel_durations::KernelDurations;
pub use kernels::{PastKernel, PastKernels};
pub use operations::{LaunchRun, Operations, StressRun};
pub use process::{GpuUse, Process};
pub use process_log::ProcessLog;
pub use series::Series;
pub use thread::Thread;
pub use thread_list::Threads;
pub use work::Idle;
pub use xids::{LoggedXid, Xids};

#[derive(Clone, Default)]
pub struct History {
    pub inventory: Inventory,
    /// With none, it keeps all the GPUs. The inventory always does.
    pub shown_gpus: Vec<Selector>,
    pub host: Host,
    pub gpus: Vec<Gpu>,
    pub processes: Vec<Process>,
    pub operations: Operations,
    pub peer_kernels: Vec<LiveKernel>,
    /// The running kernels that no gpudog reports.
    pub outside_kernels: Vec<LiveKernel>,
    /// Such kernels that ran when their process could last be read.
    hidden_kernels: Vec<LiveKernel>,
    pub past_kernels: PastKernels,
    pub kernel_durations: BTreeMap<GpuId, KernelDurations>,
    pub xids: Xids,
    pub thresholds: Thresholds,
    pub log: EventLog,
    pub process_log: ProcessLog,
    pub wall_clock: WallClock,
    /// Oldest first.
    pub examined: Vec<Examined>,
    /// The times of the first sample since any gap, and of the latest.
    pub span: Option<(Timestamp, Timestamp)>,
    /// The time of the current collector's first sample.
    pub fed_since: Option<Timestamp>,
    /// Whether the samples before the latest were passed over, to save time.
    pub is_sparse: bool,
    /// Whether the driver and every GPU had answered by the latest sample, or been given up on.
    pub is_settled: bool,
    /// The time of the first sample for which discovery was done.
    discovered_at: Option<Timestamp>,
    is_discovery_done: bool,
    /// When `peer_kernels` was last set.
    peers_seen_at: Timestamp,
    unlisted: gpu_hops::Unlisted,
    /// When the graphs' newest column began.
    column_began: Timestamp,
}

/// When a sample was taken, relative to those before it.
#[derive(Clone, Copy)]
struct Tick {
    at: Timestamp,
    interval: Duration,
    /// How far the graphs move on. 0 for a sample between intervals, over 1 after a gap.
    columns: usize,
}

impl History {
    pub fn ingest(&mut self, record: Record) {
        for summary in self.process_log.ingest(&record) {
            if let Some(at) = self.sampled_at().filter(|_| self.shows_any(&summary.gpus)) {
                // Its status may have been awaited for a while.
                let at = at - self.wall(at).since(summary.last_seen).min(Duration::from_mins(1));
                self.log.process_ended(&summary, &self.inventory, at);
            }
        }
        match record {
            Record::Inventory(inventory) => {
                self.log.driver_changed(&self.inventory, &inventory, self.sampled_at());
                self.inventory = inventory;
            }
            Record::Sample(sample) => self.ingest_sample(sample),
            Record::Event(event) => self.ingest_event(event),
        }
    }

    pub fn sampled_at(&self) -> Option<Timestamp> {
        self.span.map(|(_, latest)| latest)
    }

    pub fn wall(&self, at: Timestamp) -> WallTime {
        self.wall_clock.read(at)
    }

    /// For how long the current collector has been sampling.
    fn fed_for(&self) -> Duration {
        self.sampled_at().zip(self.fed_since).map_or(Duration::ZERO, |(now, fed)| now.since(fed))
    }

    /// Whether waiting longer would add nothing to a one-off report.
    pub fn is_complete(&self) -> bool {
        let Inventory { opencl, driver, .. } = &self.inventory;
        let devices_known =
            self.inventory.has_nvidia_gpu() || opencl.is_some() || *driver == Driver::Unresponsive;
        devices_known && self.is_examined()
    }

    /// Whether every rule that needs no history has what it needs.
    pub fn is_examined(&self) -> bool {
        let has_health = self.gpus.iter().all(|gpu| gpu.health != Err(Absent::Pending));
        self.has_rates() && has_health && self.inventory.cards.is_some() && self.has_kernels()
    }

    /// Whether the GPUs' processes are known. In a container only discovery finds them.
    pub fn has_processes(&self) -> bool {
        self.is_settled && (self.inventory.sees_all_processes || self.is_discovery_done)
    }

    /// Whether the kernels have been found and named, or have had their time for that.
    pub fn has_kernels(&self) -> bool {
        const TIMEOUT: Duration = Duration::from_secs(3);
        let is_pending = |process: &Process| {
            process.sample.is_work_pending()
                || process.launches_per_second() == Err(Absent::Pending)
        };
        self.fed_for() >= TIMEOUT || (self.is_settled && !self.processes.iter().any(is_pending))
    }

    /// Whether all the processes of interest have been found, and read twice.
    pub fn has_rates(&self) -> bool {
        let is_long = self.fed_for() >= series::MIN_BASE;
        // Where processes come and go, there is always one that has been read only once.
        let has_waited = (self.sampled_at().zip(self.discovered_at))
            .is_some_and(|(latest, first)| latest.since(first) >= Duration::from_secs(1));
        self.is_settled
            && self.is_discovery_done
            && is_long
            && (has_waited || self.processes.iter().all(Process::has_rates))
    }

    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.processes.iter().flat_map(|process| process.threads.iter())
    }

    /// The CPUs near the GPUs that the process computes on. None unless that is known of them all.
    pub fn near_cpus(&self, process: &Process) -> Option<CpuSet> {
        let mut computing = process.gpus.iter().filter(|on| on.client.kind.computes());
        let near = computing.try_fold(CpuSet::default(), |all, on| {
            Some(all.union(self.inventory.gpu(&on.gpu)?.near_cpus.as_ref().ok()?))
        });
        near.map(|cpus| cpus.intersection(&self.host.online)).filter(|cpus| cpus.count() > 0)
    }

    /// The sentence also says with whom the process now shares its new GPU.
    pub fn describe_hop(&self, process: &Process, hop: &Hop) -> String {
        let computes_there = |other: &&Process| {
            other.gpus.iter().any(|on| on.gpu == hop.to && on.client.kind.computes())
        };
        let others: Vec<_> = self
            .processes
            .iter()
            .filter(|it| it.pid() != process.pid())
            .filter(computes_there)
            .collect();
        let sharing = if others.is_empty() {
            "has it alone".to_owned()
        } else {
            format!("shares it with {}", named(&others))
        };
        let [from, to] = [&hop.from, &hop.to].map(|gpu| self.inventory.gpu_label(gpu));
        format!(
            "{} moved from {from} to {to} at {} UTC, and {sharing}.",
            process.sample.label(),
            self.wall(hop.at).time_of_day()
        )
    }

    pub fn gpu(&self, id: &GpuId) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.info.id == *id)
    }

    pub fn process(&self, pid: Pid) -> Option<&Process> {
        self.processes.iter().find(|process| process.pid() == pid)
    }

    pub fn is_running(&self, id: OperationId) -> bool {
        self.operations
            .running()
            .chain(self.all_kernels().map(|kernel| kernel.id))
            .any(|it| it == id)
    }

    /// The running operation that has a context in this process.
    pub fn operation_of(&self, pid: Pid) -> Option<OperationId> {
        let kernel = self.live_kernels().find(|kernel| kernel.pid == pid).map(|kernel| kernel.id);
        let mut stresses = self.operations.running_stresses();
        kernel.or_else(|| {
            Some(stresses.find(|it| it.steps.iter().any(|step| step.worker == pid))?.id)
        })
    }

    fn tick(&mut self, at: Timestamp) -> Tick {
        let interval = self.inventory.interval.max(Duration::from_millis(1));
        // A sample that comes a little early still opens the next column.
        let columns = match self.span {
            Some(_) => {
                (at.since(self.column_began) + interval / 4).div_duration_f64(interval) as usize
            }
            None => usize::MAX,
        };
        match columns {
            0 => {}
            1 => self.column_began = self.column_began + interval,
            _ => self.column_began = at,
        }
        self.span = Some((self.span.map_or(at, |(first, _)| first), at));
        self.fed_since.get_or_insert(at);
        Tick { at, interval, columns }
    }

    fn ingest_sample(&mut self, mut sample: Sample) {
        let was_settled = self.is_settled;
        let tick = self.tick(sample.at);
        self.wall_clock.observe(sample.at, sample.wall_offset());
        self.is_settled = sample.is_settled(&self.inventory);
        self.is_discovery_done = sample.is_discovery_done;
        self.discovered_at =
            self.discovered_at.or((self.is_settled && self.is_discovery_done).then_some(tick.at));
        self.host.update(&sample.host, tick);

        let mut earlier: BTreeMap<_, _> =
            self.processes.drain(..).map(|process| (process.sample.id, process)).collect_tree();
        let silent: Vec<&GpuId> =
            sample.gpus.iter().filter(|gpu| gpu.clients.is_err()).map(|gpu| &gpu.id).collect();
        let mut hops = Vec::new();
        for reading in std::mem::take(&mut sample.processes) {
            let before = earlier.remove(&reading.id);
            let is_new = before.is_none();
            let mut process = Process::after(before, reading, &sample, &self.inventory, tick);
            let new_hops = self.unlisted.follow(&mut process, &silent, tick.at);
            let Some(process) = self.shown_part(process) else { continue };
            hops.extend(new_hops.into_iter().map(|hop| (self.processes.len(), hop)));
            if is_new && was_settled {
                self.log.process_appeared(&process, tick.at);
            }
            self.processes.push(process);
        }
        for process in earlier.into_values() {
            if self.is_settled {
                self.log.process_left(&process, tick.at);
            }
            self.unlisted.keep(process, tick.at);
        }
        for (index, hop) in hops {
            self.log.add(tick.at, Tone::Warning, self.describe_hop(&self.processes[index], &hop));
        }

        let mut earlier = std::mem::take(&mut self.gpus);
        sample.gpus.retain(|gpu| self.shows(Some(&gpu.id)));
        sample.peers.ended.retain(|kernel| self.shows(kernel.gpu.as_ref()));
        for reading in sample.gpus {
            let Some(info) = self.inventory.gpu(&reading.id) else { continue };
            let before = earlier.iter().position(|gpu| gpu.info.id == reading.id);
            let before = before.map(|index| earlier.swap_remove(index));
            self.log.gpu_changed(info, before.as_ref().map(|gpu| &gpu.sample), &reading, tick.at);
            let throttled = before.as_ref().and_then(|gpu| gpu.throttled);
            let gpu = Gpu::after(before, info, reading, &self.processes, &self.inventory, tick);
            if was_settled {
                self.log.throttling_changed(&gpu, throttled, tick.at);
            }
            self.gpus.push(gpu);
        }
        self.set_peer_kernels(sample.peers.kernels, tick.at);
        for kernel in sample.peers.ended {
            self.add_ended_kernel(kernel, tick.at);
        }
        self.update_outside_kernels(tick.at);
    }

    fn ingest_event(&mut self, Event { at, kind }: Event) {
        self.operations.follow(&kind, at);
        self.log.add_event(&kind, &self.operations, at);
        match kind {
            EventKind::Xid(xid) | EventKind::DriverError(xid) => {
                let logged = LoggedXid::new(at, &xid, &self.processes);
                if self.shows(xid.gpu.as_ref()) && self.xids.add(&logged, self.inventory.interval) {
                    self.log.add_xid(&logged, &self.inventory);
                }
            }
            EventKind::PeerKernels(kernels) => self.set_peer_kernels(kernels, at),
            EventKind::Outcome(_, Outcome::Examined(jobs)) => self.add_examined(jobs, at),
            _ => {}
        }
    }
}

/// "sim (pid 7), sim (pid 9) and 3 others".
pub fn named(processes: &[&Process]) -> String {
    listed(processes.iter().map(|it| it.sample.label()))
}
