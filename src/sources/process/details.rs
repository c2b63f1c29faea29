//! Process facts that are expensive to read: its command, its context traces and its limits.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{cgroup, limits};
use crate::model::{Absent, CudaEnvironment, Mappings, Pid, ProcessDetails, Reading, Text, Traces};
use crate::os::memory::{self, Backing};
use crate::os::tasks::Tasks;
use crate::os::{Root, files};

const MAX_COMMAND: u64 = 1024;

/// Blocks for as long as the process holds its memory map's lock, as one stuck in the driver does.
/// The traces cost most to read, so the caller can pass in ones that are still current.
pub(super) fn read(root: &Root, pid: Pid, traces: Option<Traces>) -> Reading<ProcessDetails> {
    let folder = root.process(pid);
    Ok(ProcessDetails {
        traces: match traces {
            Some(known) => known,
            None => Traces {
                handler_threads: Tasks::list(root, pid)?.count_handlers(),
                mappings: mappings(&folder).map_err(Absent::from),
            },
        },
        command: command(&folder).map_err(Absent::from),
        capacities: limits::host_capacities(root, pid).map_err(Absent::from),
        environment: environment(&folder).map_err(Absent::from),
        cpuset: cgroup::cpuset(root, &folder),
        job: cgroup::job(root, &folder),
    })
}

/// The details that can still be read after `read` has blocked on a process.
pub(super) fn read_without_blocking(root: &Root, pid: Pid) -> Reading<ProcessDetails> {
    let handler_threads = Tasks::list(root, pid)?.count_handlers();
    Ok(ProcessDetails {
        traces: Traces { handler_threads, mappings: Err(Absent::Stale) },
        command: Err(Absent::Stale),
        capacities: Err(Absent::Stale),
        environment: Err(Absent::Stale),
        cpuset: cgroup::cpuset(root, &root.process(pid)),
        job: cgroup::job(root, &root.process(pid)),
    })
}

fn mappings(process: &Path) -> io::Result<Mappings> {
    let mut found = Mappings::default();
    let mut devices = BTreeMap::new();
    memory::read_map(process, |mapping, path| match mapping.backing {
        Backing::NvidiaUnified => found.unified_memory += 1,
        Backing::NvidiaDevice(minor) => *devices.entry(minor).or_default() += 1,
        _ => found.opencl_loader |= path.contains("/libOpenCL"),
    })?;
    Ok(Mappings { devices: devices.into_iter().collect(), ..found })
}

fn command(process: &Path) -> io::Result<Text> {
    let mut bytes = Vec::new();
    File::open(process.join("cmdline"))?.take(MAX_COMMAND).read_to_end(&mut bytes)?;
    let ellipsis = if bytes.len() as u64 == MAX_COMMAND { "…" } else { "" };
    let words = String::from_utf8_lossy(&bytes).replace('\0', " ");
    Ok(format!("{}{ellipsis}", words.trim_end()).into())
}

/// The environment holds secrets, so nothing else of it leaves this function.
fn environment(process: &Path) -> io::Result<CudaEnvironment> {
    let environment = files::read(process.join("environ"))?;
    let entries = || environment.split(|&byte| byte == 0);
    let value = |key: &[u8]| entries().find_map(|it| it.strip_prefix(key)).map(Text::from_bytes);
    Ok(CudaEnvironment {
        visible_devices: value(b"CUDA_VISIBLE_DEVICES="),
        device_order: value(b"CUDA_DEVICE_ORDER="),
    })
}

/// Whether it has loaded PoCL's, Intel's or AMD's OpenCL for CPUs. This can block as `read` does.
pub(super) fn has_cpu_runtime(process: &Path) -> bool {
    let maps = files::read_text(process.join("maps")).unwrap_or_default();
    ["/libpocl.so", "/libintelocl.so", "/libamdocl12cl64.so"].iter().any(|file| maps.contains(file))
}
