//! A job that had launched without a pause has long launched nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::analysis::findings::{Case, Check, Need, Remembered, Rule, RuleInput, Scope, Severity};
use crate::analysis::history::{History, JobGroup, Process};
use crate::model::{ProcessId, Timestamp};
use crate::words::age;

pub const RULE: Rule =
    Rule::new("job-stalled", Severity::Warning, Scope::Job, "gpudog why PID", check)
        .needs(&[Need::VisibleKernels])
        .remembers::<Streaks>();

const ADVICE: &str = "It may wait for its data, a lock or a file. A server whose requests have ceased looks the same.";
/// How long it must have launched, and the longest gap that is no pause.
const MIN_STREAK: Duration = Duration::from_mins(1);
const MAX_GAP: Duration = Duration::from_secs(5);

/// The first and the last sample of each process's latest run of samples with work.
#[derive(Clone, Default)]
struct Streaks(BTreeMap<ProcessId, (Timestamp, Timestamp)>);

fn has_work(process: &Process) -> bool {
    process.launches().next().is_some()
        || process.launches_per_second().is_ok_and(|rate| rate > 0.0)
}

impl Remembered for Streaks {
    fn update(&mut self, history: &History, at: Timestamp) {
        let gap = MAX_GAP.max(2 * history.inventory.interval);
        let streaks = history.processes.iter().filter_map(|process| {
            let known = self.0.get(&process.sample.id).copied();
            let first =
                known.filter(|&(_, last)| at.since(last) <= gap).map_or(at, |(first, _)| first);
            Some((process.sample.id, if has_work(process) { (first, at) } else { known? }))
        });
        self.0 = streaks.collect();
    }
}

fn check(input: &RuleInput) -> Check {
    input.needs_history(input.thresholds.hang_after)?;
    Ok(input.jobs().iter().filter_map(|job| case(input, job)).collect())
}

fn case(input: &RuleInput, job: &JobGroup) -> Option<Case> {
    let (limit, known) = (input.thresholds.hang_after, &input.remembered::<Streaks>().0);
    let is_excused = |it: &Process| {
        it.launches_per_second().is_err()
            || it.is_stopped()
            || it.sample.lineage().is_some_and(|it| it.is_notebook)
    };
    let streaks = job.processes.iter().filter_map(|it| known.get(&it.sample.id));
    let &(first, last) = streaks
        .max_by_key(|(_, last)| last)
        .filter(|_| !job.processes.iter().any(|it| is_excused(it)))?;
    let (worked, idle) = (last.since(first), input.sampled_at()?.since(last));
    (worked >= MIN_STREAK.min(limit) && idle >= limit).then(|| {
        let message = format!(
            "{} seems hung: it has launched nothing for {}, after at least {} without a pause.",
            job.name(),
            age(idle),
            age(worked)
        );
        let gpus = job.processes.iter().flat_map(|it| &it.gpus).map(|on| on.gpu.clone()).collect();
        Case { gpus, pids: job.pids(), ..Case::new(message, ADVICE) }
    })
}
