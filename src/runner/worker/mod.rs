//! Workers: child processes for whatever may hang, fault or exhaust a limit.

mod handle;
mod serve;

use std::io;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::RunError;
use super::watchdog::Milestone;
use crate::model::{Bytes, GpuId, LaunchSpec, OpenClDevice, Target, Text, Trial};
pub(super) use handle::Worker;
pub use serve::serve;

/// The first argument of a worker process.
pub const ROLE: &str = "worker";

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    ListCuda,
    ListOpenCl,
    Prepare(Box<LaunchSpec>, Target),
    RunTrial,
    /// Raises the abort flag of the running trial.
    Abort,
    CreateContext(Target, Bytes),
    DestroyOldestContext,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Cuda(Vec<GpuId>),
    OpenCl(Vec<OpenClDevice>),
    Milestone(Milestone),
    /// A trial's result, with a summary of its buffers.
    Trial(Trial, Vec<Text>),
    /// How long the driver took to create the context.
    Created(Duration),
    Done,
    Error(RunError),
}

/// Lists the GPUs in CUDA's order. That initialises CUDA, so a worker does it.
pub fn cuda_devices() -> Result<Vec<GpuId>, Text> {
    list_cuda(Worker::start(None))
}

/// Like `cuda_devices`, but ignores the CUDA variables in gpudog's own environment.
pub fn cuda_devices_by_default() -> Result<Vec<GpuId>, Text> {
    list_cuda(Worker::start_unrestricted())
}

fn list_cuda(worker: io::Result<Worker>) -> Result<Vec<GpuId>, Text> {
    match query(worker, &Request::ListCuda)? {
        Reply::Cuda(gpus) => Ok(gpus),
        other => unreachable!("{other:?} is no list of GPUs"),
    }
}

pub fn opencl_devices() -> Result<Vec<OpenClDevice>, Text> {
    match query(Worker::start(None), &Request::ListOpenCl)? {
        Reply::OpenCl(devices) => Ok(devices),
        other => unreachable!("{other:?} is no list of devices"),
    }
}

fn query(worker: io::Result<Worker>, request: &Request) -> Result<Reply, Text> {
    let deadline = Instant::now() + Duration::from_secs(20);
    let mut worker = worker.map_err(|error| Worker::spawn_fault(&error).to_string())?;
    let reply = worker.call(request, &|| Instant::now() >= deadline).map_err(|it| it.summary())?;
    reply.ok_or_else(|| "the driver did not list its devices within 20 s".into())
}
