//! The details of a kernel that this dashboard did not launch, and of a process's work on its GPUs.

use crate::analysis::{Idle, PastKernel, Process, Snapshot, Tone};
use crate::model::{Absent, Accuracy, EndedKernel, LiveKernel, SeenBy};
use crate::present::Facts;
use crate::ui::Canvas;
use crate::words::{HOW_TO_GET_ACCESS, NOT_PROVED, Value, age, counted, joined, measured, nominal};

/// How a kernel ended, in a few words.
pub fn outcome(past: &PastKernel) -> (Tone, String) {
    let time = measured(past.elapsed);
    match past.report {
        Some(EndedKernel { was_stopped: true, .. }) => {
            (Tone::Warning, format!("stopped at {time}"))
        }
        Some(EndedKernel { is_overdue: true, .. }) => {
            (Tone::Warning, format!("ended at {time}, past its timeout"))
        }
        Some(_) => (Tone::Plain, format!("ended at {time}")),
        None => (Tone::Plain, format!("ended after {time} or more")),
    }
}

pub fn of_kernel(kernel: &LiveKernel, canvas: &Canvas) -> Facts {
    let snapshot = canvas.snapshot;
    let (mut facts, details) = (Facts::default(), snapshot.kernel_details(kernel));
    let past = snapshot.ended_kernel(kernel.id);
    let outside = snapshot.outside_view(kernel).filter(|_| past.is_none());
    let who = snapshot.owner_of(kernel);
    facts.add("kernel", format!("{} on {}, in {who}", kernel.short_name(), kernel.device));
    if let Some(past) = past {
        let (tone, outcome) = outcome(past);
        facts.add_toned("outcome", tone, format!("{outcome}, by {}", canvas.time(past.at)));
    }
    let shape = details.into_iter().flat_map(|it| [("grid", it.grid), ("block", it.block)]);
    let shape = shape.filter_map(|(label, sides)| Some(format!("{label} {}", joined(sides?, "x"))));
    let queue = outside.map(|(_, it)| format!("{} queued behind it", counted(it.queued, "launch")));
    let launch = joined(shape.chain(queue), ", ");
    facts.add_lines("launch", Some(launch).filter(|text| !text.is_empty()));
    let seen_by = past.map_or_else(|| snapshot.seen_by(kernel), |past| past.seen_by);
    let origin = match seen_by {
        SeenBy::Outside => {
            " (see kernel-timeout in the configuration). Past it, the dashboard only reports it"
        }
        SeenBy::Launch | SeenBy::Run => "",
    };
    facts.add("timeout", kernel.timeout.map_or("none".to_owned(), |it| nominal(it) + origin));
    let seen_by = match seen_by {
        SeenBy::Launch => "by the gpudog that launched it",
        SeenBy::Run => "by `gpudog run`",
        SeenBy::Outside => "from outside, in the driver's memory",
    };
    facts.add("seen", seen_by);
    if let Some((context, launch)) = outside.filter(|_| kernel.seen_until.is_some()) {
        let accuracy = match launch.accuracy {
            Accuracy::Exact => None,
            Accuracy::Estimate => Some("Its age assumes that the GPU's clock has not drifted."),
            Accuracy::LowerBound => Some("It may be older: the GPU's clock has drifted."),
        };
        facts.add_lines("", accuracy.into_iter().chain((!context.is_proved).then_some(NOT_PROVED)));
    }
    if past.is_none() {
        facts.add("abort", snapshot.consequence_of_abort(kernel));
    }
    let full = details.map(|it| it.name.full()).filter(|full| *full != kernel.short_name());
    facts.add_lines("whole name", full);
    facts
}

/// "15k launches/s, in gemm for 3 s", or why that is unknown.
pub fn work_of(process: &Process, snapshot: &Snapshot) -> String {
    let now = match (&process.kernel, snapshot.sampled_at().map(|at| process.idle(at))) {
        (Some(kernel), _) => Some(format!("in {}", kernel.short_name())),
        (None, Some(Ok(None))) => Some("has launched nothing".to_owned()),
        (None, Some(Ok(Some(Idle { span, is_exact })))) if span.as_secs() > 0 => {
            Some(format!("idle for {}{}", if is_exact { "" } else { "up to " }, age(span)))
        }
        _ => None,
    };
    let rate = process.launches_per_second().ok().map(Value::PerSecond);
    let rate = rate.map(|rate| format!("launches {rate}"));
    match (&process.watch, process.why_kernels_are_unseen()) {
        (Some(watch), _) => {
            let total = format!("{} under `gpudog run`", counted(watch.launches, "launch"));
            let now = now.unwrap_or("no long kernel now".to_owned());
            joined([Some(total), rate, Some(now)].into_iter().flatten(), ", ")
        }
        (None, Some((Absent::NoPermission, _))) => format!("denied. {HOW_TO_GET_ACCESS}"),
        (None, Some((Absent::Unsupported, _))) if process.is_watched.is_err() => {
            "unknown: its user's gpudogs answer only that user and root".to_owned()
        }
        (None, Some((Absent::Unsupported, _))) => {
            "not seen. To watch them: gpudog run -- PROGRAM".to_owned()
        }
        (None, Some((_, reason))) => format!("can't tell: {reason}"),
        (None, None) => joined(rate.into_iter().chain(now), ", "),
    }
}
