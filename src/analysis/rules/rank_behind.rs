//! Ranks have long waited in a collective, for a rank here or elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::analysis::findings::{Case, Check, Need, Remembered, Rule, RuleInput, Scope, Severity};
use crate::analysis::history::{History, JobGroup, Process};
use crate::model::{CollectTree, JobKey, Pid, Timestamp};
use crate::words::{age, counted, has, listed, ranks};

pub const RULE: Rule =
    Rule::new("rank-behind", Severity::Info, Scope::Job, "gpudog why PID", check)
        .needs(&[Need::VisibleKernels])
        .remembers::<Ranks>();

/// The ranks that each job has had on this node since one last began.
#[derive(Clone, Default)]
struct Ranks(BTreeMap<JobKey, BTreeSet<u32>>);

fn numbers(job: &JobGroup) -> BTreeSet<u32> {
    job.processes.iter().filter_map(|it| it.sample.rank()).collect_tree()
}

impl Remembered for Ranks {
    fn update(&mut self, history: &History, _: Timestamp) {
        let ranked =
            history.processes.iter().filter(|it| it.sample.rank().is_some() && it.holds_gpu());
        let jobs = JobGroup::all(ranked).into_iter().map(|job| {
            let (now, known) = (numbers(&job), self.0.remove(&job.key).unwrap_or_default());
            // A job that launches with fewer ranks has gone on without the others.
            let has_gone_on = job
                .processes
                .iter()
                .all(|it| it.launches_per_second().is_ok_and(|rate| rate > 0.0));
            (job.key, if has_gone_on { now } else { &known | &now })
        });
        self.0 = jobs.collect_tree();
    }
}

/// Those that have waited for the timeout, with the shortest of their waits.
fn waiters<'a>(
    job: &JobGroup<'a>,
    history: &History,
    now: Timestamp,
) -> Option<(Vec<&'a Process>, String, Duration)> {
    let timeout = history.thresholds.collective_timeout().span;
    let waits = job
        .processes
        .iter()
        .filter_map(|&it| Some((it, it.collective(now).filter(|wait| wait.1 >= timeout)?)));
    let (processes, waits): (Vec<_>, Vec<_>) = waits.unzip();
    let (collective, waited) = waits.into_iter().min_by_key(|wait| wait.1)?;
    Some((processes, collective, waited))
}

/// All the processes of the jobs that this rule reports, unless it is silenced.
pub(super) fn covered(input: &RuleInput) -> Vec<Pid> {
    let jobs = if (input.is_silenced)(RULE.name) { Vec::new() } else { input.jobs() };
    jobs.iter()
        .filter(|job| waiters(job, input, input.now).is_some())
        .flat_map(JobGroup::pids)
        .collect()
}

fn label(process: &Process) -> String {
    process.sample.rank().map_or_else(
        || process.sample.label(),
        |rank| format!("rank {rank} (pid {})", process.pid()),
    )
}

fn check(input: &RuleInput) -> Check {
    Ok(input.jobs().iter().filter_map(|job| case(input, job)).collect())
}

fn case(input: &RuleInput, job: &JobGroup) -> Option<Case> {
    let (waiting, collective, waited) = waiters(job, input, input.now)?;
    let is_peer = |it: &&Process| {
        it.sample.rank().is_some()
            || it.sample.lineage().map(|it| it.root)
                == waiting[0].sample.lineage().map(|it| it.root)
    };
    let is_behind = |it: &&Process| it.collective(input.now).is_none() && !it.has_unseen_kernels();
    let mut behind: Vec<_> =
        job.processes.iter().copied().filter(is_peer).filter(is_behind).collect();
    let is_stopped = behind.iter().any(|it| it.is_stopped());
    behind.retain(|it| it.is_stopped() || !is_stopped);
    let ended = input
        .remembered::<Ranks>()
        .0
        .get(&job.key)
        .map(|known| known - &numbers(job))
        .unwrap_or_default();
    let object = match &behind[..] {
        _ if !ended.is_empty() => {
            format!(", and {} {} ended", ranks(ended.iter().copied()), has(ended.len()))
        }
        [] => ", and no rank on this node is seen to be behind".to_owned(),
        [only] if is_stopped => format!(" for {}, which is stopped", label(only)),
        all => format!(" for {}", listed(all.iter().map(|it| label(it)))),
    };
    let is_hung = is_stopped
        || !ended.is_empty()
        || input.thresholds.is_hang(waited, &input.thresholds.collective_timeout());
    let who = if let [only] = waiting[..] { label(only) } else { counted(waiting.len(), "rank") };
    let verb = if is_hung { "is hung" } else { "waits" };
    let message = format!(
        "{} {verb}: {who} {} waited {} in {collective}{object}.",
        job.name(),
        has(waiting.len()),
        age(waited)
    );
    let advice = "The ranks that look busy are only waiting. `gpudog why` tells whether one that is behind is stuck or at work, as in a checkpoint.";
    let all = || behind.iter().chain(&waiting);
    let gpus: BTreeSet<_> = all().flat_map(|it| &it.gpus).map(|on| on.gpu.clone()).collect_tree();
    Some(Case {
        grade: is_hung.then_some((Severity::Warning, Scope::Job)),
        gpus: gpus.into_iter().collect(),
        pids: all().map(|it| it.pid()).collect(),
        ..Case::new(message, advice)
    })
}
