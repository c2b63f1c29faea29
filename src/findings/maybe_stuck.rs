//! A GPU has long been fully busy with nothing to show for it, as under a kernel that spins.

use super::{Case, Check, Rule, Scope, Severity};
use crate::history::History;
use crate::metrics::{Value, cell};
use crate::model::{Timestamp, age};

pub const RULE: Rule =
    Rule::new("maybe-stuck", Severity::Warning, Scope::Job, "gpudog threads PID", check)
        .lingering();

const ADVICE: &str = "A kernel may be spinning, or waiting for a peer that has gone; a long computation in \
    registers looks the same. See whether the job's log moves. Under `gpudog run`, the kernel is named.";

fn check(history: &History, now: Timestamp) -> Check {
    let gpus = super::gpus_that_tell(history, "its load and power", |gpu| {
        gpu.sample
            .memory_traffic_percent
            .and(gpu.sample.power_limit_milliwatts)
            .and(gpu.sample.power_milliwatts)
            .ok()
    })?;
    super::needs_history(history, history.thresholds.stuck_for)?;
    let cases = gpus.into_iter().filter_map(|(gpu, power)| {
        let span = now.since(gpu.signs.spinning_since?);
        (span >= history.thresholds.stuck_for).then(|| {
            let watts = cell(Ok(Value::Watts(f64::from(power) / 1e3)));
            let message = format!(
                "{} may be stuck: fully busy for {}, with no memory traffic and only {watts}.",
                gpu.label(),
                age(span)
            );
            Case::on_gpu(gpu, message, ADVICE)
        })
    });
    Ok(cases.collect())
}
