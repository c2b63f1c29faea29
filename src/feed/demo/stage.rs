//! Turns the demo's script into the raw readings that a real node would give.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::scene::{self, CPUS, OPEN_FILE_LIMIT, Player};
use crate::model::{
    Absent, Bytes, Client, ComputeMode, CpuSet, CpuTimes, CudaEnvironment, EccErrors, GpuInfo,
    GpuMemory, GpuSample, GpuState, Health, Holdings, HostMemory, HostSample, Inspection,
    Inventory, Limit, Mappings, Move, Moved, Outcome, Owner, OwnerKind, PcieLink, PcieRate, Pid,
    ProcessId, ProcessSample, ProcessStatus, Repairs, Room, RunState, Sample, Signal, ThreadSample,
    Throttle, Timestamp, Traces, Traffic,
};

const HOST_MEMORY: Bytes = Bytes::gib(512);
const WORKER_THREADS: u32 = 3;

pub struct Stage {
    start: Timestamp,
    last_sample: Timestamp,
    ended: BTreeSet<Pid>,
    stopped: BTreeSet<Pid>,
    cpu_ms: BTreeMap<Pid, f64>,
    /// Of each worker of a process.
    waited_ms: BTreeMap<Pid, f64>,
    /// By thread.
    moved: BTreeMap<Pid, CpuSet>,
    core_busy_ms: [f64; CPUS as usize],
}

impl Stage {
    pub fn new(first_sample: Timestamp, start: Timestamp) -> Self {
        Self {
            start,
            last_sample: first_sample,
            ended: BTreeSet::new(),
            stopped: BTreeSet::new(),
            cpu_ms: BTreeMap::new(),
            waited_ms: BTreeMap::new(),
            moved: BTreeMap::new(),
            core_busy_ms: [0.0; CPUS as usize],
        }
    }

    pub fn signal(&mut self, pid: Pid, signal: Signal) -> Outcome {
        match signal {
            Signal::Stop => self.stopped.insert(pid),
            Signal::Cont => self.stopped.remove(&pid),
            Signal::Usr1 | Signal::Usr2 => false,
            Signal::Term | Signal::Int | Signal::Kill | Signal::Hup => self.ended.insert(pid),
        };
        Outcome::Done(format!("Sent {signal} to pid {pid}, in the demo only.").into())
    }

    pub fn apply(&mut self, moves: Vec<Move>) -> Outcome {
        self.moved.extend(moves.iter().map(|step| (step.tid, step.to.clone())));
        Outcome::Moved(moves.into_iter().map(|step| Moved { step, refusal: None }).collect())
    }

    fn cpus_of(&self, player: &Player, thread: u32) -> CpuSet {
        let (first, last) = player.cpus;
        // As with a runtime that pins its workers and leaves the main thread free.
        let is_free = first == last && !(1..=WORKER_THREADS).contains(&thread);
        let scripted = if is_free { 0..=CPUS - 1 } else { first..=last };
        self.moved.get(&Pid(player.pid.0 + thread)).cloned().unwrap_or_else(|| scripted.collect())
    }

    fn core_of(&self, player: &Player, thread: u32) -> u32 {
        let cpus = self.cpus_of(player, thread);
        cpus.cpus()
            .nth(((player.pid.0 / 7 + 5 * thread) % cpus.count().max(1)) as usize)
            .unwrap_or(0)
    }

    pub fn sample(&mut self, at: Timestamp, inventory: &Inventory, guests: &[Player]) -> Sample {
        let seconds = (at.0 as f64 - self.start.0 as f64) / 1e3;
        let mut players = scene::players(seconds);
        players.extend_from_slice(guests);
        players.retain(|player| !self.ended.contains(&player.pid));
        for player in players.iter_mut().filter(|player| self.stopped.contains(&player.pid)) {
            (player.gpu_load, player.cpu_load) = (0.0, 0.0);
        }
        self.spend_time(at, &players);

        let resident: Bytes = players.iter().map(resident).sum();
        let cpus = self.core_busy_ms.iter().zip(0..);
        let host = HostSample {
            cpus: cpus
                .map(|(&busy, cpu)| CpuTimes { cpu, busy: busy as u64, total: at.0 })
                .collect(),
            memory: Ok(HostMemory { available: HOST_MEMORY - resident, total: HOST_MEMORY }),
        };
        Sample {
            at,
            host,
            gpus: inventory.gpus.iter().map(|info| gpu(info, &players, at, seconds)).collect(),
            processes: players.iter().map(|player| self.process(player)).collect(),
            peers: Holdings::default(),
            is_scouted: true,
        }
    }

    fn spend_time(&mut self, at: Timestamp, players: &[Player]) {
        let passed = at.since(self.last_sample).as_secs_f64() * 1e3;
        self.last_sample = self.last_sample.max(at);
        for player in players {
            let cpus = (1..=WORKER_THREADS)
                .fold(CpuSet::default(), |all, it| all.union(&self.cpus_of(player, it)));
            let spent = player.cpu_load.min(cpus.count().into()) * passed;
            *self.waited_ms.entry(player.pid).or_default() +=
                (player.cpu_load * passed - spent) / f64::from(WORKER_THREADS);
            *self.cpu_ms.entry(player.pid).or_default() += spent;
            for worker in 1..=WORKER_THREADS {
                let core = self.core_of(player, worker);
                self.core_busy_ms[core as usize] += spent / f64::from(WORKER_THREADS);
            }
        }
    }

    fn process(&self, player: &Player) -> ProcessSample {
        let name = player.command.split(' ').next().unwrap_or_default();
        let cpu_ms = self.cpu_ms[&player.pid] as u64;
        let is_stopped = self.stopped.contains(&player.pid);
        let state = |busy| match (is_stopped, busy) {
            (true, _) => RunState::Stopped,
            (false, true) => RunState::Running,
            (false, false) => RunState::Sleeping,
        };
        let thread = |number: u32| {
            let works = (1..=WORKER_THREADS).contains(&number);
            ThreadSample {
                tid: Pid(player.pid.0 + number),
                name: match number {
                    0 => name.into(),
                    _ if works => format!("worker-{number}").into(),
                    _ => "cuda-EvtHandlr".into(),
                },
                state: state(works && player.cpu_load > 0.5),
                cpu_ms: if works { cpu_ms / u64::from(WORKER_THREADS) } else { 0 },
                waited_ms: Some(if works { self.waited_ms[&player.pid] as u64 } else { 0 }),
                allowed_cpus: self.cpus_of(player, number),
                last_cpu: self.core_of(player, number),
                blocked_in: None,
            }
        };
        let threads: Vec<_> = (0..=WORKER_THREADS + player.contexts).map(thread).collect();
        ProcessSample {
            id: ProcessId { pid: player.pid, started: Some(1) },
            ours: player.ours,
            incidental: false,
            active_threads: None,
            quota: None,
            status: Ok(ProcessStatus {
                name: name.into(),
                user: player.user.into(),
                state: state(player.cpu_load > 0.5),
                cpu_ms,
                resident: resident(player),
                thread_count: threads.len() as u32,
                allowed_cpus: self.cpus_of(player, 0),
            }),
            inspection: Ok(inspection(player)),
            threads: Some(threads),
        }
    }
}

fn resident(player: &Player) -> Bytes {
    Bytes(player.allocated.0 / 3) + Bytes::mib(90 + 90 * u64::from(player.contexts))
}

pub fn descriptors(contexts: u32) -> u64 {
    12 + 18 * u64::from(contexts)
}

pub fn open_files(contexts: u32) -> Room {
    let left = OPEN_FILE_LIMIT.saturating_sub(descriptors(contexts));
    Room { limit: Limit::OpenFiles, left, total: OPEN_FILE_LIMIT }
}

fn inspection(player: &Player) -> Inspection {
    let readable = if player.private { Err(Absent::NoPermission) } else { Ok(()) };
    let mappings = Mappings {
        devices: vec![(scene::minor(player.gpu), 2 + player.contexts)],
        unified_memory: player.contexts,
        opencl_loader: false,
    };
    Inspection {
        command: Ok(player.command.into()),
        traces: Traces { handler_threads: player.contexts, mappings: readable.map(|()| mappings) },
        rooms: readable.map(|()| vec![open_files(player.contexts)]),
        environment: readable.map(|()| CudaEnvironment::default()),
        cpuset: None,
        owner: Ok(owner(player)),
    }
}

fn gpu(info: &GpuInfo, players: &[Player], at: Timestamp, seconds: f64) -> GpuSample {
    let players: Vec<_> = players.iter().filter(|player| player.gpu == info.index).collect();
    let hang = scene::hanging_for(info.index, seconds);
    let answered = if hang.is_some() { Err(Absent::Stale) } else { Ok(()) };
    let client = |player: &&Player| Client {
        pid: player.pid,
        kind: player.kind,
        memory: answered.map(|()| player.gpu_memory()),
        utilisation_percent: answered.map(|()| (player.gpu_load * 100.0) as u32),
    };
    let clients = Ok(players.iter().map(client).collect());
    if let Some(seconds) = hang {
        let read_at = at - Duration::from_secs_f64(seconds);
        let stale =
            GpuSample::absent(info.id.clone(), GpuState::Unresponsive, read_at, Absent::Stale);
        return GpuSample { clients, ..stale };
    }

    let (total, watts) = scene::capacity(info.index);
    let used: Bytes = players.iter().map(|player| player.gpu_memory()).sum();
    let load = players.iter().map(|player| player.gpu_load).sum::<f64>().min(1.0);
    let temperature = 33.0 + load * if info.index == scene::HOT_GPU { 56.0 } else { 36.0 };
    let is_throttled = temperature > 85.0;
    GpuSample {
        id: info.id.clone(),
        state: GpuState::Ok,
        read_at: at,
        utilisation_percent: Ok((load * 100.0) as u32),
        memory: Ok(GpuMemory { used, free: total - used, total }),
        temperature_celsius: Ok(temperature as u32),
        power_milliwatts: Ok((f64::from(watts) * (100.0 + 830.0 * load)) as u32),
        power_limit_milliwatts: Ok(watts * 1000),
        sm_clock_mhz: Ok(match (is_throttled, players.is_empty()) {
            (true, _) => 1260,
            (_, true) => 345,
            _ => 1980,
        }),
        memory_clock_mhz: Ok(2619),
        throttle: Ok(if is_throttled { Throttle::THERMAL } else { Throttle::default() }),
        compute_mode: Ok(ComputeMode::Default),
        display_active: Ok(info.index == scene::DISPLAY_GPU),
        clients,
        memory_traffic_percent: Ok((load * 60.0) as u32),
        instances: Vec::new(),
        health: Some(Box::new(health(info, load))),
        traffic: Ok(Traffic {
            pcie_bytes_per_second: Ok([1e8, 2e9].map(|it| (it * load) as u64)),
            nvlink_bytes: Err(Absent::Unsupported),
        }),
    }
}

fn health(info: &GpuInfo, load: f64) -> Health {
    let in_a_server =
        if info.index == scene::DISPLAY_GPU { Err(Absent::Unsupported) } else { Ok(()) };
    let link = PcieRate { generation: 4 + u32::from(in_a_server.is_ok()), lanes: 16 };
    Health {
        ecc: in_a_server.map(|()| EccErrors { corrected: 0, uncorrected: 0 }),
        repairs: in_a_server.map(|()| Repairs { is_pending: false, has_failed: false }),
        pcie: Ok(PcieLink { current: link, best: link }),
        was_busy: load > 0.5,
        nvlinks: in_a_server.map(|()| (18, 18)),
        fan_percent: in_a_server
            .map_or(Ok(vec![30 + (load * 45.0) as u32; 2]), |()| Err(Absent::Unsupported)),
        encoder_percent: Ok(0),
        decoder_percent: Ok(0),
    }
}

fn owner(player: &Player) -> Option<Owner> {
    let (kind, id, name) = match player.user {
        "ml" => (OwnerKind::Slurm, "9904", None),
        "chem" => (OwnerKind::Slurm, "9911", None),
        "bio" => (OwnerKind::Slurm, "9916", None),
        "serve" => (OwnerKind::Pod, "de300000-0000-4000-8000-000000000000", Some("prod/llm")),
        "root" => (OwnerKind::Unit, "gdm.service", None),
        _ => return None,
    };
    Some(Owner { kind, id: id.into(), name: name.map(Into::into) })
}
