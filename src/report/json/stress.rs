//! The body of `gpudog stress --json`.

use serde::Serialize;

use super::{Ceiling, Device, Error, Unavailable, object};
use crate::analysis::StressRun;
use crate::model::{
    self, Absent, Accuracy, CeilingScope, Limit, Pid, StressResult, StressStep, Text, milliseconds,
};
use crate::present::stress::{churn_growth, disagreement, explanation, remedy};

#[derive(Serialize)]
pub struct Body<'a> {
    devices: Vec<Device<'a>>,
    processes: u32,
    contexts: u32,
    stopped_by: &'static str,
    error: Option<Error>,
    message: String,
    advice: Option<&'static str>,
    limits: Vec<Capacity>,
    cost_per_context: Option<Usage>,
    predicted_ceiling: Option<Ceiling>,
    experiments: Option<Experiments<'a>>,
    churn_growth: Option<Usage>,
    count_agrees: Option<bool>,
    leaks: Leaks,
    steps: Vec<Step>,
    unavailable: Unavailable,
}

pub fn body<'a>(stress: &'a StressRun, result: &'a StressResult) -> Body<'a> {
    let room = |&model::Capacity { limit, left, total }| Capacity {
        limit,
        resource: limit.resource(),
        left,
        total,
    };
    let experiments = result.experiments.as_ref();
    object!(Body {
        devices: stress.targets.iter().map(Device::from).collect(),
        processes: stress.spec.processes,
        contexts: result.contexts,
        stopped_by: result.stopped_by.name(),
        error: result.fault.as_ref().map(Error::from),
        message: explanation(result.stopped_by),
        advice: remedy(result.stopped_by),
        limits: result.capacities.iter().map(room).collect(),
        predicted_ceiling: result.predicted.map(Ceiling::from),
        experiments: experiments.map(|it| Experiments { scope: it.scope, notes: &it.notes }),
        churn_growth: churn_growth(stress).map(|(_, growth)| usage(growth)),
        leaks: leaks(&result.leaks),
        steps: stress.steps.iter().map(step).collect(),
    } readings {
        cost_per_context: result.cost.map(usage).ok_or(Absent::Pending),
        count_agrees: disagreement(stress).map(|step| step.is_none()),
    })
}

#[derive(Serialize)]
struct Capacity {
    limit: Limit,
    resource: &'static str,
    left: u64,
    total: u64,
}

#[derive(Serialize)]
struct Experiments<'a> {
    scope: Option<CeilingScope>,
    notes: &'a [Text],
}

#[derive(Serialize)]
struct Usage {
    gpu_memory_bytes: Option<u64>,
    descriptors: u64,
    threads: u64,
    host_memory_bytes: u64,
    address_space_bytes: u64,
    unavailable: Unavailable,
}

fn usage(usage: model::Usage) -> Usage {
    object!(Usage {
        descriptors: usage.descriptors,
        threads: usage.threads,
        host_memory_bytes: usage.host_memory.0,
        address_space_bytes: usage.address_space.0,
    } readings {
        gpu_memory_bytes: usage.gpu_memory.map(|bytes| bytes.0).ok_or(Absent::Unsupported),
    })
}

#[derive(Serialize)]
struct Leaks {
    found: bool,
    workers_killed: bool,
    workers: u32,
    contexts: u32,
    gpu_memory_bytes: Option<u64>,
    unavailable: Unavailable,
}

fn leaks(leaks: &model::Leaks) -> Leaks {
    object!(Leaks {
        found: leaks.found(),
        workers_killed: leaks.workers_killed,
        workers: leaks.workers,
        contexts: leaks.contexts,
    } readings { gpu_memory_bytes: leaks.gpu_memory.map(|bytes| bytes.0) })
}

#[derive(Serialize)]
struct Step {
    contexts: u32,
    counted: Option<u32>,
    counted_accuracy: Option<Accuracy>,
    pid: Pid,
    creation_ms: f64,
    churn: bool,
    usage: Usage,
    unavailable: Unavailable,
}

fn step(step: &StressStep) -> Step {
    object!(Step {
        contexts: step.contexts,
        pid: step.worker,
        creation_ms: milliseconds(step.creation),
        churn: step.churn,
        usage: usage(step.usage),
    } readings {
        counted: step.counted.map(|counted| counted.count),
        counted_accuracy: step.counted.map(|counted| counted.accuracy),
    })
}
