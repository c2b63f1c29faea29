//! The bodies of `gpudog threads`, `pin`, `unpin` and `devices`.
#![expect(clippy::struct_field_names, reason = "they are the format's")]

use serde::Serialize;

use super::findings::{Finding, those};
use super::metrics::Object;
use super::snapshot::{OpenCl, opencl};
use super::{Unavailable, object, tenths};
use crate::analysis::placement::numbering::{self, Numbers};
use crate::analysis::{Snapshot, history};
use crate::model::{Absent, CpuSet, Moved, Pid, Text};
use crate::present::metrics::THREAD;
use crate::report::placement::silent_apis;

fn numbers(cpus: &CpuSet) -> Vec<u32> {
    cpus.cpus().collect()
}

#[derive(Serialize)]
pub struct Threads<'a> {
    cpus: Vec<Cpu>,
    threads: Vec<Object>,
    findings: Vec<Finding<'a>>,
}

#[derive(Serialize)]
struct Cpu {
    cpu: u32,
    numa_node: Option<u32>,
    siblings: Vec<u32>,
    cpu_percent: Option<f64>,
    unavailable: Unavailable,
}

pub fn threads<'a>(snapshot: &'a Snapshot, threads: &[&'a history::Thread]) -> Threads<'a> {
    let cpus = snapshot.inventory.topology.cores().flat_map(|(node, core)| {
        core.cpus().map(|cpu| {
            object!(Cpu { cpu: cpu, siblings: numbers(core) } readings {
                numa_node: node.number.ok_or(Absent::Unsupported),
                cpu_percent: snapshot.host.load(cpu).map(tenths),
            })
        })
    });
    let mut cpus: Vec<Cpu> = cpus.collect();
    cpus.sort_by_key(|it| it.cpu);
    Threads {
        cpus,
        threads: threads.iter().map(|it| Object::of(&THREAD, it, snapshot)).collect(),
        findings: those(snapshot, |rule| rule.is_about_cpus),
    }
}

#[derive(Serialize)]
pub struct Moves<'a> {
    dry_run: bool,
    threads: Vec<Move<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct Move<'a> {
    pid: Pid,
    tid: Pid,
    name: &'a str,
    before: Vec<u32>,
    after: Vec<u32>,
    refusal: Option<&'a Text>,
}

pub fn moves<'a>(moved: &'a [Moved], notes: &'a [String], dry_run: bool) -> Moves<'a> {
    let threads = moved.iter().map(|Moved { step, refusal }| Move {
        pid: step.process.pid,
        tid: step.tid,
        name: &step.name,
        before: numbers(&step.from),
        after: numbers(if refusal.is_some() { &step.from } else { &step.to }),
        refusal: refusal.as_ref(),
    });
    Moves { dry_run, threads: threads.collect(), notes }
}

#[derive(Serialize)]
pub struct Devices<'a> {
    gpus: Vec<Gpu<'a>>,
    opencl_devices: Vec<OpenCl<'a>>,
    disagreements: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
#[expect(clippy::option_option, reason = "a number is unknown, or there is none")]
struct Gpu<'a> {
    index: u32,
    uuid: Option<&'a str>,
    name: Option<Text>,
    pci_address: Option<Text>,
    minor: Option<u32>,
    cuda_ordinal: Option<Option<u32>>,
    opencl_platform: Option<Option<u32>>,
    opencl_device: Option<Option<u32>>,
    numa_node: Option<u32>,
    near_cpus: Option<Vec<u32>>,
    display_active: Option<bool>,
    unavailable: Unavailable,
}

pub fn devices<'a>(snapshot: &'a Snapshot) -> Devices<'a> {
    let inventory = &snapshot.inventory;
    let gpu = |gpu: &'a history::Gpu| {
        let (info, Numbers { cuda, opencl }) =
            (&gpu.info, numbering::numbers(inventory, &gpu.info));
        object!(Gpu { index: info.index } readings {
            uuid: info.id.uuid().ok_or(Absent::Failed),
            name: info.name.clone(),
            pci_address: info.pci_address.clone(),
            minor: info.minor,
            cuda_ordinal: cuda,
            opencl_platform: opencl.map(|address| address.map(|it| it.platform)),
            opencl_device: opencl.map(|address| address.map(|it| it.device)),
            numa_node: info.numa_node,
            near_cpus: info.near_cpus.clone().map(|cpus| numbers(&cpus)),
            display_active: gpu.sample.display_active,
        })
    };
    Devices {
        gpus: snapshot.gpus.iter().map(gpu).collect(),
        opencl_devices: inventory.other_devices().map(opencl).collect(),
        disagreements: numbering::disagreements(inventory),
        notes: silent_apis(snapshot),
    }
}
