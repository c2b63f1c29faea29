//! The demo's script: its GPUs, and what each process does at each moment.

use crate::model::{Bytes, ClientKind, CpuSet, GpuId, GpuInfo, NumaNode, Pid, Topology};

pub const CPUS: u32 = 32;
pub const OPEN_FILE_LIMIT: u64 = 1024;
pub const CONTEXT_MEMORY: Bytes = Bytes::mib(523);
/// The GPU whose cooling is failing.
pub const HOT_GPU: u32 = 4;
pub const DISPLAY_GPU: u32 = 5;
const HANGING_GPU: u32 = 7;

pub fn gpus() -> Vec<GpuInfo> {
    let gpu = |index: u32| {
        let name =
            if index == DISPLAY_GPU { "NVIDIA GeForce RTX 4090" } else { "NVIDIA H100 80GB" };
        GpuInfo {
            id: GpuId::new(&format!("GPU-de30000{index}-0000-4000-8000-00000000000{index}")),
            index,
            name: Ok(name.into()),
            pci_address: Ok(format!("0000:{:02x}:00.0", 0x18 + 0x1c * index).into()),
            minor: Ok(minor(index)),
            numa_node: Ok(index / 4),
            near_cpus: Ok(topology().0[index as usize / 4].cpus()),
        }
    };
    (0..8).map(gpu).collect()
}

/// Two nodes of eight cores, each with two siblings.
pub fn topology() -> Topology {
    let node = |number: u32| NumaNode {
        number: Some(number),
        cores: (8 * number..8 * number + 8)
            .map(|core| CpuSet::from_iter([2 * core, 2 * core + 1]))
            .collect(),
    };
    Topology(vec![node(0), node(1)])
}

/// A GPU's memory, and its power limit in watts.
pub fn gpu_limits(gpu: u32) -> (Bytes, u32) {
    if gpu == DISPLAY_GPU { (Bytes::gib(24), 450) } else { (Bytes::gib(80), 700) }
}

/// For how many seconds a GPU has not answered, if it hangs `seconds` after the demo's start.
pub fn hanging_for(gpu: u32, seconds: f64) -> Option<f64> {
    let into_hang = (seconds - 40.0).rem_euclid(120.0);
    (gpu == HANGING_GPU && into_hang < 25.0).then_some(into_hang + 2.0)
}

/// A process at one moment.
#[derive(Clone)]
pub struct DemoProcess {
    pub pid: Pid,
    pub user: &'static str,
    pub command: &'static str,
    pub gpu: u32,
    pub kind: ClientKind,
    pub contexts: u32,
    /// GPU memory besides what its contexts take.
    pub allocated: Bytes,
    pub gpu_load: f64,
    /// CPU use, in cores.
    pub cpu_load: f64,
    /// The first and last CPU that its worker threads may use.
    pub cpus: (u32, u32),
    /// Whether its /proc files are closed to us, as another user's are.
    pub private: bool,
    pub ours: bool,
}

impl DemoProcess {
    pub fn new(pid: u32, user: &'static str, command: &'static str, gpu: u32) -> Self {
        Self {
            pid: Pid(pid),
            user,
            command,
            gpu,
            kind: ClientKind::Compute,
            contexts: 1,
            allocated: Bytes(0),
            gpu_load: 0.0,
            cpu_load: 0.0,
            cpus: (0, CPUS - 1),
            private: false,
            ours: false,
        }
    }

    fn with_load(self, allocated_gib: f64, gpu_load: f64, cpu_load: f64) -> Self {
        let allocated = Bytes::mib((allocated_gib * 1024.0) as u64);
        Self { allocated, gpu_load: gpu_load.clamp(0.0, 1.0), cpu_load, ..self }
    }

    pub fn gpu_memory(&self) -> Bytes {
        self.allocated + Bytes(CONTEXT_MEMORY.0 * u64::from(self.contexts))
    }
}

pub fn processes(seconds: f64) -> Vec<DemoProcess> {
    let wave = |period: f64| (seconds * std::f64::consts::TAU / period).sin();
    let ripple = |seed: f64| 0.6 * wave(7.0 + seed) + 0.4 * wave(3.1 + seed / 3.0);
    let saving_checkpoint = (seconds + 30.0).rem_euclid(70.0) < 6.0;
    let training = |seed| if saving_checkpoint { 0.08 } else { 0.94 + 0.05 * ripple(seed) };
    // The leak adds a context every ten seconds, and starts again at the open-file limit.
    let leaked = 8 + ((seconds + 410.0).rem_euclid(490.0) / 10.0) as u32;
    let requests = 0.45 + 0.35 * wave(53.0) + 0.2 * ripple(2.0);
    let new = DemoProcess::new;
    let rank = |rank: u32, command| DemoProcess {
        cpus: (8 * rank, 8 * rank + 7),
        ..new(8120 + 40 * rank, "ml", command, rank).with_load(61.3, training(rank.into()), 1.8)
    };

    let mut processes = vec![
        rank(0, "python train.py --rank 0"),
        rank(1, "python train.py --rank 1"),
        DemoProcess {
            contexts: leaked,
            cpus: (0, 0),
            ..new(7312, "chem", "sim --input water.in", 2).with_load(
                0.4,
                0.34 + 0.05 * ripple(5.0),
                2.9,
            )
        },
        new(5204, "serve", "inference --port 8000", 3).with_load(71.5, requests, 0.3 + requests),
        new(6641, "bio", "fold --batch proteins.fa", HOT_GPU).with_load(
            33.0 + 9.0 * wave(140.0),
            1.0,
            1.0,
        ),
        DemoProcess {
            kind: ClientKind::Graphics,
            contexts: 0,
            ..new(1480, "root", "Xorg :0", DISPLAY_GPU).with_load(0.3, 0.03, 0.02)
        },
        DemoProcess {
            contexts: 2,
            private: true,
            ..new(6090, "astro", "nbody --steps 9000", HANGING_GPU).with_load(
                11.0,
                0.7 + 0.1 * ripple(1.0),
                1.0,
            )
        },
    ];
    if (seconds - 15.0).rem_euclid(100.0) < 45.0 {
        let render = new(9410, "viz", "render scene.usd", DISPLAY_GPU);
        processes.push(render.with_load(9.0, 0.8 + 0.15 * ripple(4.0), 2.4));
    }
    processes
}

/// CUDA puts the fastest GPUs first, so the one of a different model comes last.
pub fn cuda_order() -> Vec<GpuId> {
    let mut gpus = gpus();
    gpus.sort_by_key(|gpu| gpu.index == DISPLAY_GPU);
    gpus.into_iter().map(|gpu| gpu.id).collect()
}

pub fn minor(gpu: u32) -> u32 {
    if gpu < 2 { 1 - gpu } else { gpu }
}
