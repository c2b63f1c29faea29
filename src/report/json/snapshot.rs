//! The body of `gpudog snapshot --json`.

use serde::Serialize;

use super::findings::{Finding, Unchecked, those, unchecked};
use super::health::{Health, Instance, health, instance};
use super::{Ceiling, Unavailable, object, tenths};
use crate::findings::Snapshot;
use crate::grouping;
use crate::history;
use crate::model::{
    Absent, Accuracy, ClientKind, ComputeMode, Driver, GpuId, GpuState, LiveKernel, MpsRole,
    OpenClDevice, Owner, Pid, RunState, Text, Throttle, Timestamp, Urgency, Xid, milliseconds,
};

const XIDS_LISTED: usize = 32;

#[derive(Serialize)]
pub struct Body<'a> {
    driver: DriverState,
    system: System,
    gpus: Vec<Gpu<'a>>,
    opencl_devices: Option<Vec<OpenCl<'a>>>,
    processes: Vec<Process<'a>>,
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
        gpus: snapshot.gpus.iter().map(|it| gpu(it, snapshot.now)).collect(),
        processes: processes.iter().copied().map(process).collect(),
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
struct Gpu<'a> {
    index: u32,
    uuid: Option<&'a str>,
    name: Option<Text>,
    pci_address: Option<Text>,
    state: GpuState,
    data_age_ms: f64,
    contexts: Option<u32>,
    contexts_accuracy: Option<Accuracy>,
    utilisation_percent: Option<u32>,
    memory_used_bytes: Option<u64>,
    memory_total_bytes: Option<u64>,
    temperature_celsius: Option<u32>,
    power_watts: Option<f64>,
    power_limit_watts: Option<f64>,
    sm_clock_mhz: Option<u32>,
    memory_clock_mhz: Option<u32>,
    throttle_reasons: Option<Vec<&'static str>>,
    compute_mode: Option<ComputeMode>,
    display_active: Option<bool>,
    #[expect(clippy::option_option, reason = "unknown and none are both null")]
    display_watchdog_ms: Option<Option<f64>>,
    memory_traffic_percent: Option<u32>,
    health: Option<Health>,
    mig_instances: Vec<Instance>,
    unavailable: Unavailable,
}

fn gpu(gpu: &history::Gpu, now: Timestamp) -> Gpu<'_> {
    let (info, sample) = (&gpu.info, &gpu.sample);
    let watts = |milliwatts| tenths(f64::from(milliwatts) / 1e3);
    object!(Gpu {
        index: info.index,
        state: sample.state,
        mig_instances: sample.instances.iter().map(instance).collect(),
        data_age_ms: milliseconds(now.since(sample.read_at)),
    } readings {
        display_watchdog_ms: gpu.watchdog.map(|limit| limit.map(milliseconds)),
        uuid: info.id.uuid().ok_or(info.name.clone().err().unwrap_or(Absent::Failed)),
        name: info.name.clone(),
        pci_address: info.pci_address.clone(),
        contexts: gpu.contexts.map(|contexts| contexts.count),
        contexts_accuracy: gpu.contexts.map(|contexts| contexts.accuracy),
        utilisation_percent: sample.utilisation_percent,
        memory_used_bytes: sample.memory.map(|memory| memory.used.0),
        memory_total_bytes: sample.memory.map(|memory| memory.total.0),
        temperature_celsius: sample.temperature_celsius,
        power_watts: sample.power_milliwatts.map(watts),
        power_limit_watts: sample.power_limit_milliwatts.map(watts),
        sm_clock_mhz: sample.sm_clock_mhz,
        memory_clock_mhz: sample.memory_clock_mhz,
        throttle_reasons: sample.throttle.map(Throttle::reasons),
        memory_traffic_percent: sample.memory_traffic_percent,
        health: health(&gpu.health),
        compute_mode: sample.compute_mode,
        display_active: sample.display_active,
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
#[expect(clippy::option_option, reason = "its job is unknown, or it has none")]
struct Process<'a> {
    pid: Pid,
    name: Option<&'a str>,
    user: Option<&'a str>,
    command: Option<Text>,
    state: Option<RunState>,
    contexts: Option<u32>,
    contexts_accuracy: Option<Accuracy>,
    headroom: Option<Ceiling>,
    cpu_percent: Option<f64>,
    host_memory_bytes: Option<u64>,
    job: Option<Option<&'a Owner>>,
    mps_role: Option<MpsRole>,
    watched: bool,
    launches: Option<u64>,
    gpus: Vec<Presence<'a>>,
    threads: Option<Vec<Thread<'a>>>,
    unavailable: Unavailable,
}

fn process(process: &history::Process) -> Process<'_> {
    let status = process.sample.status();
    object!(Process {
        pid: process.pid(),
        mps_role: process.mps_role(),
        watched: process.watch.is_some(),
        gpus: process.gpus.iter().map(presence).collect(),
    } readings {
        name: status.map(|status| &*status.name),
        user: status.map(|status| &*status.user),
        command: process.sample.inspection().and_then(|inspection| inspection.command.clone()),
        state: status.map(|status| status.state),
        contexts: process.contexts.map(|contexts| contexts.count),
        contexts_accuracy: process.contexts.map(|contexts| contexts.accuracy),
        headroom: process.headroom().map(Ceiling::from),
        job: process.owner(),
        launches: process.watch.as_ref().map(|it| it.launches).ok_or(Absent::Unsupported),
        cpu_percent: process.cpu_percent().map(tenths),
        host_memory_bytes: status.map(|status| status.resident.0),
        threads: status.map(|_| process.threads.iter().map(thread).collect()),
    })
}

#[derive(Serialize)]
struct Presence<'a> {
    index: u32,
    uuid: Option<&'a str>,
    kind: ClientKind,
    contexts: u32,
    contexts_accuracy: Accuracy,
    memory_bytes: Option<u64>,
    utilisation_percent: Option<u32>,
    unavailable: Unavailable,
}

fn presence(on: &history::Presence) -> Presence<'_> {
    object!(Presence {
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
pub(super) struct Thread<'a> {
    pid: Pid,
    tid: Pid,
    name: &'a str,
    state: RunState,
    allowed_cpus: Vec<u32>,
    last_cpu: u32,
    wait_percent: Option<f64>,
    cpu_percent: Option<f64>,
    unavailable: Unavailable,
}

pub(super) fn thread(thread: &history::Thread) -> Thread<'_> {
    let sample = &thread.sample;
    object!(Thread {
        pid: thread.pid,
        tid: sample.tid,
        name: &sample.name,
        state: sample.state,
        allowed_cpus: sample.allowed_cpus.cpus().collect(),
        last_cpu: sample.last_cpu,
    } readings {
        cpu_percent: thread.cpu_percent().map(tenths),
        wait_percent: thread.wait_percent().map(tenths),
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
