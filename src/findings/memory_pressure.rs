//! A GPU's memory is nearly full, and still rising.

use std::time::Duration;

use super::{Case, Check, Rule, Scope, Severity};
use crate::history::{History, Rise};
use crate::model::{Timestamp, age};

pub const RULE: Rule =
    Rule::new("memory-pressure", Severity::Warning, Scope::Job, "gpudog snapshot --watch", check)
        .lingering();

const ADVICE: &str =
    "Find the process that grows, and have it save its state before an allocation fails.";

fn check(history: &History, now: Timestamp) -> Check {
    let (gpus, thresholds) = (
        super::gpus_that_tell(history, "its memory", |gpu| gpu.sample.memory.ok())?,
        &history.thresholds,
    );
    super::needs_history(history, thresholds.memory_rising_for)?;
    let cases = gpus.into_iter().filter_map(|(gpu, memory)| {
        let Rise { from, to, span } =
            gpu.signs.memory_rise(now).filter(|it| it.span >= thresholds.memory_rising_for)?;
        (100.0 * memory.used.share_of(memory.total) >= thresholds.memory_percent).then(|| {
            let seconds = span.as_secs_f64() * memory.free.0 as f64 / (to - from).0.max(1) as f64;
            let left = age(Duration::from_secs(seconds as u64));
            let (used, rise) = (memory.used.out_of(memory.total), to - from);
            let message = format!(
                "{} has {used} in use, up by {rise} in {}: full in about {left}.",
                gpu.label(),
                age(span)
            );
            Case::on_gpu(gpu, message, ADVICE)
        })
    });
    Ok(cases.collect())
}
