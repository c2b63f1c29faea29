//! A launch in words: its outcome, its trials' statistics, its failures and the verdict.

use super::Facts;
use crate::findings::verdict;
use crate::history::statistics::{Durations, FailureRate};
use crate::history::{History, Launch, Tone};
use crate::model::{Repeat, Stop, Trial, TrialStatus, counted, joined, measured, nominal};

const FAILURES_SHOWN: usize = 100;
const BINS: usize = 8;

/// `width` is what there is for a fact's text.
pub fn facts(launch: &Launch, history: &History, width: usize) -> Facts {
    let mut facts = Facts::default();
    let (spec, trials) = (&launch.spec, &launch.trials[..]);
    facts.add("kernel", format!("{} on {}", launch.kernel.name, launch.target));
    let action = if spec.stop_at_timeout { "" } else { ", then it runs on until aborted" };
    facts.add("timeout", format!("{}{action}", nominal(spec.timeout)));
    if let Some(Ok(Some(limit))) =
        launch.target.gpu().and_then(|id| Some(history.gpu(id)?.watchdog))
    {
        facts.add(
            "watchdog",
            format!("this GPU drives a display; assumed limit {}", nominal(limit)),
        );
    }
    if let Some([reason, log @ ..]) = launch.impossible() {
        facts.add_toned("error", Tone::Bad, reason.to_string());
        facts.add_lines("", log);
    }
    let is_single = spec.repeat == Repeat::Times(1);
    match trials {
        [] => {}
        [trial] if is_single => single(&mut facts, launch, trial),
        _ => several(&mut facts, launch, width),
    }
    if let Some(verdict) = verdict::on(launch, history) {
        let text = format!("{}. {}", verdict.cause.words(), verdict.evidence);
        facts.add_toned("verdict", Tone::Bad, text);
        facts.add("advice", verdict.advice);
    }
    work(&mut facts, launch);
    facts.add_lines("output", &launch.output);
    if !is_single {
        distribution(&mut facts, launch, width);
    }
    facts
}

fn single(facts: &mut Facts, launch: &Launch, trial: &Trial) {
    let how = match trial.stop {
        None => "",
        Some(Stop::Flag) => ", by its abort flag",
        Some(Stop::WorkerEnded) => ", by ending its worker",
        Some(Stop::Abandoned) => ", but it would not stop and may still be running",
    };
    let (tone, outcome) = launch.outcome();
    facts.add_toned("outcome", tone, outcome + how);
    if let Some(fault) = &trial.fault {
        facts.add_toned("error", Tone::Bad, fault.to_string());
        if launch.target.gpu().is_some() {
            facts.add("conditions", trial.conditions.to_string());
        }
    }
}

fn several(facts: &mut Facts, launch: &Launch, width: usize) {
    let trials = &launch.trials;
    facts.add_toned("outcome", launch.status().into(), launch.tally());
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

fn distribution(facts: &mut Facts, launch: &Launch, width: usize) {
    let trials = &launch.trials;
    if let Some(durations) = Durations::of(trials) {
        let marks = [("min", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];
        let marks =
            marks.map(|(name, at)| format!("{name} {}", measured(durations.percentile(at))));
        facts.add("duration", marks.join("  "));
        facts.add_lines("histogram", histogram(&durations, width));
    }

    let failures = trials.iter().zip(1..).filter_map(|(trial, number)| {
        let (fault, at) = (trial.fault.as_ref()?, measured(trial.elapsed));
        let moment =
            launch.target.gpu().map_or(String::new(), |_| format!("; {}", trial.conditions));
        Some(format!("trial {number} at {at}: {fault}{moment}"))
    });
    facts.add_lines("failed", failures.take(FAILURES_SHOWN));
    if let more @ 1.. = launch.count(TrialStatus::Failed).saturating_sub(FAILURES_SHOWN) {
        facts.add("", format!("and {more} more; `gpudog launch --json` lists every trial"));
    }
}

/// With enough decimals that a small bound is not shown as zero.
fn percent(share: f64) -> String {
    let decimals = if share > 0.0 { (-share.log10().floor() - 1.0).max(1.0) as usize } else { 0 };
    format!("{:.decimals$}%", 100.0 * share)
}

/// One character a trial. Where there are too many, a character shows the worst of its own.
pub fn strip(trials: &[Trial], width: usize) -> String {
    let worst_first =
        [(TrialStatus::Failed, 'X'), (TrialStatus::TimedOut, 'T'), (TrialStatus::Aborted, 'a')];
    let mark = |group: &[Trial]| {
        let found =
            worst_first.iter().find(|(status, _)| group.iter().any(|t| t.status == *status));
        found.map_or('·', |&(_, mark)| mark)
    };
    trials.chunks(trials.len().div_ceil(width.max(1)).max(1)).map(mark).collect()
}

fn histogram(durations: &Durations, width: usize) -> Vec<String> {
    let bins = durations.histogram(BINS);
    let room = width.saturating_sub(22).clamp(1, 40);
    let tallest = bins.iter().map(|bin| bin.completed + bin.other).max().unwrap_or(1);
    let bar = |glyph: &str, count: usize| glyph.repeat((count * room).div_ceil(tallest.max(room)));
    // Bins can be far narrower than three figures of their bounds would show.
    let step =
        bins.get(1).map_or(1.0, |second| second.from.saturating_sub(bins[0].from).as_secs_f64());
    let decimals = (-(step * 1e3).log10().floor()).clamp(0.0, 3.0) as usize;
    let line = |bin: &crate::history::statistics::Bin| {
        let (from, count) = (bin.from.as_secs_f64() * 1e3, bin.completed + bin.other);
        format!(
            "{from:>8.decimals$} ms {count:>5} {}{}",
            bar("█", bin.completed),
            bar("▒", bin.other)
        )
    };
    bins.iter().map(line).map(|line| line.trim_end().to_owned()).collect()
}

fn work(facts: &mut Facts, launch: &Launch) {
    let mut verified: Vec<&Trial> =
        launch.trials.iter().filter(|t| t.throughput.is_some()).collect();
    verified.sort_by_key(|trial| trial.elapsed);
    if let Some(rate) = verified.get(verified.len() / 2).and_then(|trial| trial.throughput) {
        facts.add_toned("result", Tone::Good, format!("verified, at {rate}"));
    }
    let slices = launch.trials.iter().filter_map(|trial| trial.slices);
    let most = slices.reduce(|(a, long), (b, longer)| (a.max(b), long.max(longer)));
    if let Some((launches, longest)) = most.filter(|_| launch.spec.slice.is_some()) {
        let parts = [counted(launches, "launch"), format!("the longest {}", measured(longest))];
        facts.add("slices", joined(parts, ", "));
    }
}
