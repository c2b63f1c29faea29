//! Workers: child processes for whatever may hang, fault or exhaust a limit.

mod handle;
mod serve;

use serde::{Deserialize, Serialize};

use super::RunError;
use super::watchdog::Milestone;
use crate::model::{Bytes, GpuId, LaunchSpec, OpenClDevice, Target, Text, Trial};
pub(super) use handle::{Heard, Worker};
pub use serve::serve;

/// The first argument of its process.
pub const ROLE: &str = "worker";

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    ListCuda,
    ListOpenCl,
    Prepare(Box<LaunchSpec>, Target),
    RunTrial,
    /// Raises the flag of the trial in hand.
    Abort,
    CreateContext(Target, Bytes),
    DestroyOldestContext,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Cuda(Vec<GpuId>),
    OpenCl(Vec<OpenClDevice>),
    Milestone(Milestone),
    /// With a summary of the buffers.
    Trial(Trial, Vec<Text>),
    /// How long the driver took over the context itself.
    Created(std::time::Duration),
    Done,
    Error(RunError),
}

/// The GPUs in CUDA's order. Asking initialises CUDA, so a worker does it.
pub fn cuda_devices() -> Result<Vec<GpuId>, Text> {
    list_cuda(Worker::start(None))
}

/// The same, whatever gpudog's own environment says.
pub fn cuda_devices_by_default() -> Result<Vec<GpuId>, Text> {
    list_cuda(Worker::start_unrestricted())
}

fn list_cuda(worker: std::io::Result<Worker>) -> Result<Vec<GpuId>, Text> {
    match enquire(worker, &Order::ListCuda)? {
        Reply::Cuda(gpus) => Ok(gpus),
        other => unreachable!("{other:?} is no list of GPUs"),
    }
}

pub fn opencl_devices() -> Result<Vec<OpenClDevice>, Text> {
    match enquire(Worker::start(None), &Order::ListOpenCl)? {
        Reply::OpenCl(devices) => Ok(devices),
        other => unreachable!("{other:?} is no list of devices"),
    }
}

fn enquire(worker: std::io::Result<Worker>, order: &Order) -> Result<Reply, Text> {
    const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);
    let asked = std::time::Instant::now();
    let answer = worker
        .map_err(|error| Worker::unstarted(&error).into())
        .and_then(|mut worker| worker.ask(order, &|| asked.elapsed() >= TIMEOUT));
    let reply = answer.map_err(|error| error.summary())?;
    reply.ok_or_else(|| "the driver did not list its devices within 20 s".into())
}
