//! The facts behind a verdict, and what could not be seen, as sentences.

use super::host::Host;
use super::job::{Job, Process, label_all};
use super::ranks::behind;
use crate::model::{Bytes, Communicator, GpuEvidence, Order, Role};
use crate::words::{self, Value, age, counted, exact_age, joined};

/// A job with many communicators has many that say the same.
const MAX_COMMUNICATORS: usize = 3;
/// With fewer, the largest kernels would be a matter of chance.
const MIN_SAMPLES_OF_WORK: u32 = 20;

/// Processes that have the same description are named together.
fn grouped<'a>(
    processes: impl Iterator<Item = Process<'a>>,
    describe: impl Fn(Process<'a>) -> Option<String>,
) -> Vec<(String, String)> {
    let mut groups: Vec<(String, Vec<Process>)> = Vec::new();
    for (process, text) in processes.filter_map(|it| Some((it, describe(it)?))) {
        match groups.iter_mut().find(|group| group.0 == text) {
            Some(group) => group.1.push(process),
            None => groups.push((text, vec![process])),
        }
    }
    groups.order_by_key(|group| group.1.len());
    groups.into_iter().map(|(text, processes)| (label_all(&processes), text)).collect()
}

fn on_gpu(process: Process) -> Option<String> {
    if let Some(Ok(percent)) = process.drm_percent.filter(|_| process.work.is_err()) {
        return Some(format!(
            "GPU utilisation up to {percent}%, with kernels that can't be seen on this GPU"
        ));
    }
    if let Some(reason) = process.unseen() {
        return Some(format!("kernels unseen: {}", reason.explanation()));
    }
    let work = process.work.as_ref().ok()?;
    Some(match (work.kernels.first(), &process.profile, work.idle) {
        (_, Ok(profile), _) if work.launches > 0 => {
            let rate = Value::PerSecond(profile.launches_per_second);
            let largest = Some(profile.largest(2, 40))
                .filter(|it| !it.is_empty() && profile.work() >= MIN_SAMPLES_OF_WORK)
                .map(|it| format!("; of its work, {it}"));
            format!(
                "launches {rate}, with nothing running {} of the time{}",
                profile.idle_share(),
                largest.unwrap_or_default()
            )
        }
        (Some(kernel), ..) => format!(
            "in {} for {}, with {} queued",
            kernel.name.short(),
            exact_age(kernel.age),
            kernel.queued
        ),
        _ if work.launches > 0 => counted(work.launches, "launch"),
        (None, _, Some(idle)) => format!("no kernel, and none launched for {}", age(idle)),
        (None, _, None) => "has never launched a kernel".to_owned(),
    })
}

fn on_host(process: Process) -> Option<String> {
    let host = Host::alone(process);
    let moved = process.host.io_bytes.map(Bytes).filter(|&it| it >= Bytes::mib(1));
    let moved = moved.map(|bytes| format!("; read or wrote {bytes}")).unwrap_or_default();
    (host.stack.is_some_and(|it| it.wait.is_some() || !it.frames.is_empty()) || process.has_ended())
        .then(|| host.describe() + &moved)
}

fn counts(communicator: &Communicator) -> String {
    let mut ranks: Vec<_> = communicator.ranks.iter().collect();
    ranks.order_by_key(|it| it.collectives);
    let alike = ranks.chunk_by(|a, b| a.collectives == b.collectives).map(|alike| {
        let count = alike[0].collectives.map_or("no answer".to_owned(), |count| count.to_string());
        format!("{count} from {}", words::ranks(alike.iter().map(|it| it.rank)))
    });
    format!(
        "NCCL's counts of collectives in communicator {}: {}.",
        communicator.hash,
        joined(alike.take(4), "; ")
    )
}

fn of_gpu(GpuEvidence { index, activity, is_shared, .. }: &GpuEvidence) -> Option<String> {
    let note = if *is_shared { ", for all the jobs that share it" } else { "" };
    activity.is_ok().then(|| format!("GPU {index}: {}{note}.", words::activity(*activity)))
}

pub fn lines(job: &Job, has_launched: bool) -> Vec<String> {
    let sentence = |(who, what): (String, String)| format!("{who}: {what}.");
    let mut lines: Vec<_> = grouped(job.mains(), on_gpu).into_iter().map(sentence).collect();
    lines.extend(grouped(job.mains(), on_host).into_iter().map(sentence));
    let mut communicators = job.communicators();
    communicators.order_by_key(|it| behind(it).next().is_none());
    lines.extend(communicators.into_iter().take(MAX_COMMUNICATORS).map(counts));
    let failure = job.nodes.iter().find_map(|node| node.nccl.as_ref()?.as_ref().err());
    lines.extend(failure.map(|reason| format!("NCCL's counts are unknown: {reason}.")));
    lines.extend(job.nodes[0].gpus.iter().filter(|_| has_launched).filter_map(of_gpu));
    let needed = job.processes().filter(|it| matches!(it.member.role, Role::Main | Role::Worker));
    let gaps = grouped(needed, |it| it.host.gap.as_ref().map(ToString::to_string));
    lines.extend(gaps.into_iter().map(|(who, why)| format!("Frames of {who} are missing: {why}.")));
    lines
}
