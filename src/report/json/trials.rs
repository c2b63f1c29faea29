//! A series of trials, as `launch` and `run` both report it.

use serde::Serialize;

use super::{error, list, object};
use crate::analysis::statistics::{Durations, FailureRate};
use crate::analysis::trials::Trials;
use crate::analysis::{History, verdict};
use crate::model::{Absent, Throttle, Throughput, Trial, TrialStatus, milliseconds};

const BINS: usize = 16;

pub fn series<'a>(
    series: &Trials<'a>,
    status: TrialStatus,
    history: &History,
) -> impl Serialize + use<'a> {
    object! {
        status,
        trials: list(series.all, trial),
        failure_rate: FailureRate::among(series.all).map(failure_rate),
        durations: Durations::of(series.all).as_ref().map(durations),
        xids: series.xids.clone(),
        verdict: verdict::on(series, history)
            .map(|it| object! { cause: it.cause, evidence: it.evidence, advice: it.advice }),
    }
}

fn trial(trial: &Trial) -> impl Serialize {
    let (operations_per_second, bytes_per_second) = match trial.throughput {
        Some(Throughput::OperationsPerSecond(rate)) => (Some(rate.round()), None),
        Some(Throughput::BytesPerSecond(rate)) => (None, Some(rate.round())),
        None => (None, None),
    };
    let slices = trial.slices.ok_or(Absent::Failed);
    object! {
        status: trial.status,
        elapsed_ms: milliseconds(trial.elapsed),
        error: trial.fault.as_ref().map(error),
        stopped_by: trial.stop,
        launches => slices.map(|(launches, _)| launches),
        longest_launch_ms => slices.map(|(_, longest)| milliseconds(longest)),
        operations_per_second,
        bytes_per_second,
        temperature_celsius => trial.conditions.temperature_celsius,
        throttle_reasons => trial.conditions.throttle.map(Throttle::reasons),
        display_active => trial.conditions.display_active,
    }
}

fn failure_rate(rate: FailureRate) -> impl Serialize {
    let (low_95, high_95) = rate.interval();
    object! { failed: rate.failed, trials: rate.of, rate: rate.share(), low_95, high_95 }
}

fn durations(durations: &Durations) -> impl Serialize + use<> {
    let [min_ms, p50_ms, p90_ms, p99_ms, max_ms] =
        [0, 50, 90, 99, 100].map(|percent| milliseconds(durations.percentile(percent)));
    let histogram = list(durations.histogram(BINS), |bin| {
        object! { from_ms: milliseconds(bin.from), trials: bin.completed + bin.other }
    });
    object! { min_ms, p50_ms, p90_ms, p99_ms, max_ms, histogram }
}
