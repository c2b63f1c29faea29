//! Ends a run, and checks that everything is back where it began.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::workers::Workers;
use crate::model::{Absent, Bytes, Leaks, Pid, Reading, Sample};

/// The driver frees a process's contexts one by one as it exits.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const EXIT_TIMEOUT_PER_CONTEXT: Duration = Duration::from_millis(500);
/// The GPU's figure can lag behind a process's end.
const SETTLING: Duration = Duration::from_secs(2);

pub fn release_and_check(mut crew: Workers) -> Leaks {
    let (operation, plan, pids) = (crew.operation, crew.plan, crew.pids());
    let patience = EXIT_TIMEOUT + EXIT_TIMEOUT_PER_CONTEXT * crew.held();
    let mut contexts = 0;
    if !plan.spec.kill && !operation.is_aborted() && crew.held() > 0 {
        while crew.held() > 0 && !operation.is_aborted() {
            // A worker that has crashed is past tidying, and the others are not.
            crew.destroy_oldest().ok();
        }
        crew.look();
        if !operation.is_aborted() {
            contexts = crew.counted().map_or(0, |counted| counted.count);
        }
    }

    let workers_killed = plan.spec.kill || (operation.is_aborted() && !plan.under_mps);
    for member in &mut crew.members {
        if workers_killed { member.worker.kill() } else { member.worker.dismiss() }
    }
    let deadline = Instant::now() + patience;
    let alive = crew.members.iter_mut().map(|member| member.worker.wait_until(deadline).is_none());
    let workers = alive.filter(|&alive| alive).count() as u32;
    let before = Arc::clone(&crew.before);
    drop(crew);

    let settled_by = Instant::now() + SETTLING;
    loop {
        let now = operation.collector.observe(Duration::ZERO);
        let growth = |target: &crate::model::Target| {
            let gpu = target.gpu().ok_or(Absent::Unsupported)?;
            let level = |sample| not_others(sample, gpu, &pids);
            Ok(level(&now.sample)? - level(&before.sample)?)
        };
        let gpu_memory = plan.targets.iter().map(growth).sum();
        let leaks = Leaks { workers_killed, gpu_memory, contexts, workers };
        if !leaks.memory_remains() || Instant::now() >= settled_by {
            return leaks;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The memory in use on a GPU, less what other processes hold: they may grow while we run.
fn not_others(sample: &Sample, gpu: &crate::model::GpuId, ours: &[Pid]) -> Reading<Bytes> {
    let gpu = sample.gpu(gpu).ok_or(Absent::Unsupported)?;
    let still_ours = gpu.listed().iter().filter(|client| ours.contains(&client.pid));
    Ok(gpu.unowned_memory()? + still_ours.map(|client| client.memory).sum::<Reading<Bytes>>()?)
}
