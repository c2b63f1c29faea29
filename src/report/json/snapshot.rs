//! The body of `gpudog snapshot --json`.

use serde::Serialize;

use super::findings::{Finding, Unchecked, those, unchecked};
use super::metrics::Object;
use super::{Ceiling, Unavailable, object, tenths};
use crate::analysis::{Snapshot, history};
use crate::model::{
    Absent, Accuracy, ClientKind, Driver, GpuId, Job, LiveKernel, MigInstance, MpsRole,
    OpenClDevice, Pid, Text, Timestamp, Urgency, Xid, milliseconds,
};
use crate::present::grouping;
use crate::present::metrics::{GPU, GPU_HEALTH, PROCESS, THREAD};

const XIDS_LISTED: usize = 32;

#[derive(Serialize)]
pub struct Body<'a> {
    driver: DriverState,
    system: System,
    gpus: Vec<Object<GpuParts>>,
    opencl_devices: Option<Vec<OpenCl<'a>>>,
    processes: Vec<Object<ProcessParts<'a>>>,
    kernels: Vec<Kernel<'a>>,
    findings: Vec<Finding<'a>>,
    unchecked: Vec<Unchecked<'a>>,
    xids: Vec<Logged<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<Group<'a>>>,
    unavailable: Unavailable,
}

pub fn body<'a>(
    snapshot: &'a Snapshot,
    processes: &[&'a history::Process],
    groups: Option<&'a [grouping::Group]>,
) -> Body<'a> {
    let opencl = match &snapshot.inventory.opencl {
        Some(Ok(devices)) => Ok(devices.iter().map(opencl).collect()),
        Some(Err(_)) => Err(Absent::Failed),
        None => Err(Absent::Pending),
    };
    object!(Body {
        driver: driver(&snapshot.inventory.driver),
        system: system(&snapshot.host),
        gpus: snapshot.gpus.iter().map(|it| gpu(it, snapshot)).collect(),
        processes: processes.iter().map(|it| process(it, snapshot)).collect(),
        kernels: snapshot.live_kernels().map(|it| kernel(it, snapshot.now)).collect(),
        findings: those(snapshot, |_| true),
        unchecked: unchecked(snapshot),
        xids: snapshot.xids.0.iter().rev().take(XIDS_LISTED).map(logged).collect(),
        groups: groups.map(|groups| groups.iter().map(group).collect()),
    } readings { opencl_devices: opencl })
}

#[derive(Serialize)]
struct DriverState {
    state: &'static str,
    message: Option<String>,
    version: Option<Text>,
    unavailable: Unavailable,
}

fn driver(driver: &Driver) -> DriverState {
    let version = match driver {
        Driver::Ready(version) => version.clone(),
        Driver::Starting => Err(Absent::Pending),
        Driver::Missing => Err(Absent::Unsupported),
        Driver::NoPermission => Err(Absent::NoPermission),
        Driver::Unresponsive => Err(Absent::Stale),
        Driver::Unknown => Err(Absent::NotRecorded),
        Driver::NotLoaded | Driver::Mismatch | Driver::Failed(_) => Err(Absent::Failed),
    };
    let message = driver.trouble().map(|(problem, remedy)| format!("{problem} {remedy}"));
    object!(DriverState { state: driver.word(), message: message } readings { version: version })
}

#[derive(Serialize)]
struct System {
    cpus: u32,
    cpu_percent: Option<f64>,
    memory_used_bytes: Option<u64>,
    memory_total_bytes: Option<u64>,
    unavailable: Unavailable,
}

fn system(host: &history::Host) -> System {
    object!(System { cpus: host.online.count() } readings {
        cpu_percent: host.cpu_percent.map(tenths),
        memory_used_bytes: host.memory.map(|memory| memory.used().0),
        memory_total_bytes: host.memory.map(|memory| memory.total.0),
    })
}

#[derive(Serialize)]
struct GpuParts {
    health: Option<Object>,
    mig_instances: Vec<Instance>,
}

fn gpu(gpu: &history::Gpu, snapshot: &Snapshot) -> Object<GpuParts> {
    let health = gpu.health.as_ref().map(|it| Object::of(&GPU_HEALTH, it, snapshot));
    Object::of(&GPU, gpu, snapshot).with(|unavailable| GpuParts {
        health: unavailable.note("health", health.map_err(|reason| *reason)),
        mig_instances: gpu.sample.instances.iter().map(instance).collect(),
    })
}

#[derive(Serialize)]
struct Instance {
    index: u32,
    uuid: Option<Text>,
    profile: Option<Text>,
    memory_used_bytes: Option<u64>,
    memory_total_bytes: Option<u64>,
    pids: Option<Vec<Pid>>,
    unavailable: Unavailable,
}

fn instance(instance: &MigInstance) -> Instance {
    object!(Instance { index: instance.index } readings {
        uuid: instance.uuid.clone(),
        profile: instance.profile.clone(),
        memory_used_bytes: instance.memory.map(|it| it.used.0),
        memory_total_bytes: instance.memory.map(|it| it.total.0),
        pids: instance.pids.clone(),
    })
}

#[derive(Serialize)]
pub(super) struct OpenCl<'a> {
    device: String,
    name: &'a str,
    platform: &'a str,
    is_cpu: bool,
    compute_units: u32,
}

pub(super) fn opencl(device: &OpenClDevice) -> OpenCl<'_> {
    let OpenClDevice { address, ref name, ref platform_name, is_cpu, compute_units, .. } = *device;
    OpenCl { device: address.to_string(), name, platform: platform_name, is_cpu, compute_units }
}

#[derive(Serialize)]
struct ProcessParts<'a> {
    headroom: Option<Ceiling>,
    job: Option<&'a Job>,
    mps_role: Option<MpsRole>,
    gpus: Vec<GpuUse<'a>>,
    threads: Option<Vec<Object>>,
}

fn process<'a>(process: &'a history::Process, snapshot: &Snapshot) -> Object<ProcessParts<'a>> {
    let threads = process.threads.iter().map(|it| Object::of(&THREAD, it, snapshot));
    Object::of(&PROCESS, process, snapshot).with(|unavailable| ProcessParts {
        headroom: unavailable.note("headroom", process.headroom().map(Ceiling::from)),
        job: unavailable.note("job", process.job()).flatten(),
        mps_role: process.mps_role(),
        gpus: process.gpus.iter().map(gpu_use).collect(),
        threads: unavailable.note("threads", process.sample.status().map(|_| threads.collect())),
    })
}

#[derive(Serialize)]
struct GpuUse<'a> {
    index: u32,
    uuid: Option<&'a str>,
    kind: ClientKind,
    contexts: u32,
    contexts_accuracy: Accuracy,
    memory_bytes: Option<u64>,
    utilisation_percent: Option<u32>,
    unavailable: Unavailable,
}

fn gpu_use(on: &history::GpuUse) -> GpuUse<'_> {
    object!(GpuUse {
        index: on.index,
        kind: on.client.kind,
        contexts: on.contexts.count,
        contexts_accuracy: on.contexts.accuracy,
    } readings {
        uuid: on.gpu.uuid().ok_or(Absent::Failed),
        memory_bytes: on.client.memory.map(|bytes| bytes.0),
        utilisation_percent: on.client.utilisation_percent,
    })
}

#[derive(Serialize)]
struct Kernel<'a> {
    id: String,
    pid: Pid,
    gpu_uuid: Option<&'a str>,
    device: &'a str,
    name: &'a str,
    state: Urgency,
    elapsed_ms: Option<f64>,
    timeout_ms: Option<f64>,
    unavailable: Unavailable,
}

fn kernel(kernel: &LiveKernel, now: Timestamp) -> Kernel<'_> {
    object!(Kernel {
        id: kernel.id.to_string(),
        pid: kernel.pid,
        device: &kernel.device,
        name: &kernel.name,
        state: kernel.urgency(now),
        timeout_ms: kernel.timeout.map(milliseconds),
    } readings {
        gpu_uuid: kernel.gpu.as_ref().and_then(GpuId::uuid).ok_or(Absent::Unsupported),
        elapsed_ms: kernel.elapsed(now).map(milliseconds).ok_or(Absent::Pending),
    })
}

#[derive(Serialize)]
struct Logged<'a> {
    time: String,
    code: u64,
    meaning: &'static str,
    gpu_uuid: Option<&'a str>,
    pci_address: Option<&'a str>,
    pid: Option<Pid>,
    name: Option<&'a str>,
    deliberate: bool,
}

fn logged(logged: &history::LoggedXid) -> Logged<'_> {
    let xid: &Xid = &logged.xid;
    Logged {
        time: logged.at.rfc3339(),
        code: xid.code,
        meaning: xid.meaning(),
        gpu_uuid: xid.gpu.as_ref().and_then(GpuId::uuid),
        pci_address: xid.pci_address.as_deref(),
        pid: xid.pid,
        name: xid.process_name.as_deref(),
        deliberate: xid.is_deliberate,
    }
}

#[derive(Serialize)]
struct Group<'a> {
    name: &'a str,
    pids: Vec<Pid>,
    contexts: Option<u32>,
    contexts_accuracy: Option<Accuracy>,
    memory_bytes: Option<u64>,
    cpu_percent: Option<f64>,
    unavailable: Unavailable,
}

fn group<'a>(group: &'a grouping::Group) -> Group<'a> {
    object!(Group {
        name: &group.name,
        pids: group.processes.iter().map(|process| process.pid()).collect(),
    } readings {
        contexts: group.contexts().map(|it| it.count),
        contexts_accuracy: group.contexts().map(|it| it.accuracy),
        memory_bytes: group.gpu_memory().map(|it| it.0),
        cpu_percent: group.cpu_percent().map(tenths),
    })
}
