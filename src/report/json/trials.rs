//! A series of trials, as `launch` and `run` both give it.

use serde::Serialize;

use super::{Error, Unavailable, object};
use crate::analysis::History;
use crate::analysis::statistics::{self, Durations};
use crate::analysis::trials::Trials;
use crate::analysis::verdict::{self, Cause};
use crate::model::{self, Absent, Stop, Throttle, Throughput, TrialStatus, milliseconds};

const BINS: usize = 16;

#[derive(Serialize)]
pub struct Statistics {
    trials: Vec<Trial>,
    failure_rate: Option<FailureRate>,
    durations: Option<Spread>,
    xids: Vec<u64>,
    verdict: Option<Verdict>,
}

pub fn statistics(series: &Trials, history: &History) -> Statistics {
    let verdict = verdict::on(series, history);
    Statistics {
        trials: series.all.iter().map(trial).collect(),
        failure_rate: statistics::FailureRate::among(series.all).map(failure_rate),
        durations: Durations::of(series.all).as_ref().map(spread),
        xids: series.xids.clone(),
        verdict: verdict.map(|it| Verdict {
            cause: it.cause,
            evidence: it.evidence,
            advice: it.advice,
        }),
    }
}

#[derive(Serialize)]
struct Trial {
    status: TrialStatus,
    elapsed_ms: f64,
    error: Option<Error>,
    stopped_by: Option<Stop>,
    launches: Option<u32>,
    longest_launch_ms: Option<f64>,
    operations_per_second: Option<f64>,
    bytes_per_second: Option<f64>,
    temperature_celsius: Option<u32>,
    throttle_reasons: Option<Vec<&'static str>>,
    display_active: Option<bool>,
    unavailable: Unavailable,
}

fn trial(trial: &model::Trial) -> Trial {
    let (operations, bytes) = match trial.throughput {
        Some(Throughput::OperationsPerSecond(rate)) => (Some(rate.round()), None),
        Some(Throughput::BytesPerSecond(rate)) => (None, Some(rate.round())),
        None => (None, None),
    };
    let slices = trial.slices.ok_or(Absent::Failed);
    object!(Trial {
        status: trial.status,
        elapsed_ms: milliseconds(trial.elapsed),
        error: trial.fault.as_ref().map(Error::from),
        stopped_by: trial.stop,
        operations_per_second: operations,
        bytes_per_second: bytes,
    } readings {
        launches: slices.map(|(launches, _)| launches),
        longest_launch_ms: slices.map(|(_, longest)| milliseconds(longest)),
        temperature_celsius: trial.conditions.temperature_celsius,
        throttle_reasons: trial.conditions.throttle.map(Throttle::reasons),
        display_active: trial.conditions.display_active,
    })
}

#[derive(Serialize)]
struct FailureRate {
    failed: usize,
    trials: usize,
    rate: f64,
    low_95: f64,
    high_95: f64,
}

fn failure_rate(rate: statistics::FailureRate) -> FailureRate {
    let (low_95, high_95) = rate.interval();
    FailureRate { failed: rate.failed, trials: rate.of, rate: rate.share(), low_95, high_95 }
}

#[derive(Serialize)]
struct Spread {
    min_ms: f64,
    p50_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    max_ms: f64,
    histogram: Vec<Bin>,
}

#[derive(Serialize)]
struct Bin {
    from_ms: f64,
    trials: usize,
}

fn spread(durations: &Durations) -> Spread {
    let [min_ms, p50_ms, p90_ms, p99_ms, max_ms] =
        [0, 50, 90, 99, 100].map(|percent| milliseconds(durations.percentile(percent)));
    let bin = |it: statistics::Bin| Bin {
        from_ms: milliseconds(it.from),
        trials: it.completed + it.other,
    };
    let histogram = durations.histogram(BINS).into_iter().map(bin).collect();
    Spread { min_ms, p50_ms, p90_ms, p99_ms, max_ms, histogram }
}

#[derive(Serialize)]
struct Verdict {
    cause: Cause,
    evidence: String,
    advice: String,
}
