//! Describes a series of trials: the failure rate, the spread of durations and the verdict.

use super::Facts;
use crate::analysis::statistics::{Durations, FailureRate};
use crate::analysis::trials::{Trials, count, tally};
use crate::analysis::{History, Tone, verdict};
use crate::model::{Stop, Trial, TrialStatus};
use crate::words::measured;

const FAILURES_SHOWN: usize = 100;
const BINS: usize = 8;

pub fn add_outcome(facts: &mut Facts, trials: &[Trial], status: TrialStatus, width: usize) {
    facts.add_toned("outcome", status.into(), tally(trials));
    facts.add("trials", strip(trials, width));
    facts.add("", "· completed  T timed out  X failed  a aborted");
    if trials.iter().any(|trial| trial.stop == Some(Stop::Abandoned)) {
        facts.add_toned("", Tone::Bad, "The last would not stop, and may still be running.");
    }
    if let Some(rate) = FailureRate::among(trials) {
        let (FailureRate { failed, of }, (low, high)) = (rate, rate.interval());
        let [share, low, high] = [rate.share(), low, high].map(percent);
        let text = if failed == 0 {
            format!("0 of {of}; with 95% confidence the true rate is under {high}")
        } else {
            format!("{failed} of {of}, {share}; with 95% confidence, {low} to {high}")
        };
        facts.add("failures", text);
    }
}

pub fn add_verdict(facts: &mut Facts, series: &Trials, history: &History) {
    if let Some(verdict) = verdict::on(series, history) {
        let text = format!("{}. {}", verdict.cause.words(), verdict.evidence);
        facts.add_toned("verdict", Tone::Bad, text);
        facts.add("advice", verdict.advice);
    }
}

pub fn add_distribution(facts: &mut Facts, series: &Trials, width: usize) {
    let trials = series.all;
    if let Some(durations) = Durations::of(trials) {
        let marks = [("min", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];
        let marks =
            marks.map(|(name, at)| format!("{name} {}", measured(durations.percentile(at))));
        facts.add("duration", marks.join("  "));
        facts.add_lines("histogram", histogram(&durations, width));
    }

    let failures = trials.iter().zip(1..).filter_map(|(trial, number)| {
        let (fault, at) = (trial.fault.as_ref()?, measured(trial.elapsed));
        let conditions =
            if series.is_on_gpu { format!("; {}", trial.conditions) } else { String::new() };
        Some(format!("trial {number} at {at}: {fault}{conditions}"))
    });
    facts.add_lines("failed", failures.take(FAILURES_SHOWN));
    if let more @ 1.. = count(trials, TrialStatus::Failed).saturating_sub(FAILURES_SHOWN) {
        facts.add("", format!("and {more} more; --json lists every trial"));
    }
}

/// Uses enough decimals that a small bound is not shown as zero.
fn percent(share: f64) -> String {
    let decimals = if share > 0.0 { (-share.log10().floor() - 1.0).max(1.0) as usize } else { 0 };
    format!("{:.decimals$}%", 100.0 * share)
}

/// One character for each trial. If they do not fit, each character shows the worst of several.
pub fn strip(trials: &[Trial], width: usize) -> String {
    let worst_first = [
        (TrialStatus::Failed, 'X'),
        (TrialStatus::TimedOut, 'T'),
        (TrialStatus::Aborted, 'a'),
        (TrialStatus::Unknown, '?'),
    ];
    let mark = |group: &[Trial]| {
        let found =
            worst_first.iter().find(|(status, _)| group.iter().any(|t| t.status == *status));
        found.map_or('·', |&(_, mark)| mark)
    };
    trials.chunks(trials.len().div_ceil(width.max(1)).max(1)).map(mark).collect()
}

fn histogram(durations: &Durations, width: usize) -> Vec<String> {
    let bins = durations.histogram(BINS);
    let space = width.saturating_sub(22).clamp(1, 40);
    let tallest = bins.iter().map(|bin| bin.completed + bin.other).max().unwrap_or(1);
    let bar =
        |glyph: &str, count: usize| glyph.repeat((count * space).div_ceil(tallest.max(space)));
    // Three significant figures may not tell the bounds of narrow bins apart.
    let step =
        bins.get(1).map_or(1.0, |second| second.from.saturating_sub(bins[0].from).as_secs_f64());
    let decimals = (-(step * 1e3).log10().floor()).clamp(0.0, 3.0) as usize;
    let line = |bin: &crate::analysis::statistics::Bin| {
        let (from, count) = (bin.from.as_secs_f64() * 1e3, bin.completed + bin.other);
        let (completed, other) = (bar("█", bin.completed), bar("▒", bin.other));
        format!("{from:>8.decimals$} ms {count:>5} {completed}{other}")
    };
    bins.iter().map(line).map(|line| line.trim_end().to_owned()).collect()
}
