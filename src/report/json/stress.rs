//! The body of `gpudog stress --json`.

use serde::Serialize;

use super::{device, error, headroom, list, object};
use crate::analysis::StressRun;
use crate::model::{Absent, Capacity, Leaks, StressResult, StressStep, Usage, milliseconds};
use crate::present::stress::{churn_growth, disagreement, explanation, remedy};

pub fn body(stress: &StressRun, result: &StressResult) -> impl Serialize {
    let experiments = result.experiments.as_ref();
    object! {
        devices: list(&stress.targets, device),
        processes: stress.spec.processes,
        contexts: result.contexts,
        stopped_by: result.stopped_by.name(),
        error: result.fault.as_ref().map(error),
        message: explanation(result.stopped_by),
        advice: remedy(result.stopped_by),
        limits: list(&result.capacities, capacity),
        cost_per_context => result.cost.map(usage).ok_or(Absent::Pending),
        predicted_ceiling: result.predicted.map(headroom),
        experiments: experiments.map(|it| object! { scope: it.scope, notes: &it.notes }),
        churn_growth: churn_growth(stress).map(|(_, growth)| usage(growth)),
        count_agrees => disagreement(stress).map(|step| step.is_none()),
        leaks: leaks(&result.leaks),
        steps: list(&stress.steps, step),
    }
}

fn capacity(&Capacity { limit, left, total }: &Capacity) -> impl Serialize {
    object! { limit, resource: limit.resource(), left, total }
}

fn usage(usage: Usage) -> impl Serialize {
    object! {
        gpu_memory_bytes => usage.gpu_memory.map(|bytes| bytes.0).ok_or(Absent::Unsupported),
        descriptors: usage.descriptors,
        threads: usage.threads,
        host_memory_bytes: usage.host_memory.0,
        address_space_bytes: usage.address_space.0,
    }
}

fn leaks(leaks: &Leaks) -> impl Serialize {
    object! {
        found: leaks.found(),
        workers_killed: leaks.workers_killed,
        workers: leaks.workers,
        contexts: leaks.contexts,
        gpu_memory_bytes => leaks.gpu_memory.map(|bytes| bytes.0),
    }
}

fn step(step: &StressStep) -> impl Serialize {
    object! {
        contexts: step.contexts,
        counted => step.counted.map(|counted| counted.count),
        counted_accuracy => step.counted.map(|counted| counted.accuracy),
        pid: step.worker,
        creation_ms: milliseconds(step.creation),
        churn: step.churn,
        usage: usage(step.usage),
    }
}
