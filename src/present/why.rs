//! A diagnosis as lines, for the report and the screen: the verdict, the evidence and the stacks.

use crate::analysis::Tone;
use crate::analysis::why::{Bottleneck, Diagnosis, Process, State, is_fetching, label_all};
use crate::model::{Frame, Order, Role, Stack, ThreadStacks};
use crate::words::{counted, joined};

/// Of a run of libraries' frames, this many are shown at its inner end, and one at its outer.
const INNER_FRAMES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Verdict(Tone),
    Heading,
    Text,
    Command,
    OwnFrame,
    LibraryFrame,
}

pub struct Line {
    pub kind: Kind,
    /// It comes before the text, and a line that is wrapped is indented by its width.
    pub lead: String,
    pub text: String,
}

fn line(kind: Kind, lead: &str, text: impl Into<String>) -> Line {
    Line { kind, lead: lead.to_owned(), text: text.into() }
}

/// Each job's verdict, so that no job is hidden behind another's stacks. One job needs none.
pub fn summary(diagnoses: &[Diagnosis]) -> Vec<Line> {
    let verdict = |it: &Diagnosis| line(Kind::Verdict(it.into()), "- ", brief(it));
    let heading = line(Kind::Heading, "", format!("{} jobs, the worst first", diagnoses.len()));
    let lines = [heading].into_iter().chain(diagnoses.iter().map(verdict));
    lines.filter(|_| diagnoses.len() > 1).collect()
}

/// The advice on a job that has a problem needs its commands, so it is left to `lines`.
pub fn brief(diagnosis: &Diagnosis) -> String {
    let advice = if diagnosis.verdict.state.is_problem() { "" } else { &diagnosis.verdict.advice };
    format!("{} {advice}", diagnosis.message()).trim_end().to_owned()
}

pub fn lines(diagnosis: &Diagnosis) -> Vec<Line> {
    let verdict = &diagnosis.verdict;
    let advice = Some(verdict.advice.trim())
        .filter(|it| !it.is_empty())
        .map(|it| line(Kind::Text, "  ", it));
    let commands = verdict.commands.iter().map(|it| line(Kind::Command, "  $ ", it));
    let sections: [(_, Vec<_>); 4] = [
        (
            "Evidence",
            diagnosis.evidence().into_iter().map(|it| line(Kind::Text, "  ", it)).collect(),
        ),
        ("What to do", advice.into_iter().chain(commands).collect()),
        ("Stacks, innermost first, with > at the program's own code", stacks(diagnosis)),
        ("Processes", tree(diagnosis)),
    ];
    let mut lines = vec![line(Kind::Verdict(diagnosis.into()), "", diagnosis.message())];
    for (title, section) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        lines.extend(
            [line(Kind::Text, "", ""), line(Kind::Heading, "", title)].into_iter().chain(section),
        );
    }
    lines
}

/// Threads with equal stacks.
struct Alike<'a> {
    stack: &'a Stack,
    is_main: bool,
    names: Vec<&'a str>,
    processes: Vec<Process<'a>>,
}

fn stacks(Diagnosis { job, verdict }: &Diagnosis) -> Vec<Line> {
    // A stack that keeps changing says little, so a job that is well shows only its main threads,
    // and a worker that it waits for.
    let is_well = verdict.state == State::Progressing;
    let is_shown = |process: &Process| match process.member.role {
        Role::Main => true,
        Role::Other => false,
        Role::Worker if is_well && verdict.bottleneck == Some(Bottleneck::Input) => {
            process.stack().is_some_and(is_fetching)
        }
        _ => !is_well,
    };
    let mut groups: Vec<Alike> = Vec::new();
    for process in job.processes().filter(is_shown) {
        let is_main = |thread: &ThreadStacks| thread.tid == process.member.id.pid;
        for thread in process.evidence.host.threads.iter().filter(|it| is_main(it) || !is_well) {
            let Some(stack) =
                thread.stack().filter(|it| it.wait.is_some() || !it.frames.is_empty())
            else {
                continue;
            };
            let is_alike = |it: &&mut Alike| {
                it.stack == stack
                    && it.is_main == is_main(thread)
                    && it.processes[0].member.role == process.member.role
            };
            match groups.iter_mut().find(is_alike) {
                Some(group) => {
                    group.names.push(&thread.name);
                    group.processes.extend(
                        group.processes.last().is_some_and(|it| *it != process).then_some(process),
                    );
                }
                None => groups.push(Alike {
                    stack,
                    is_main: is_main(thread),
                    names: vec![&thread.name],
                    processes: vec![process],
                }),
            }
        }
    }
    // The culprit comes first, and else the odd one out.
    groups.order_by_key(|it| {
        let is_culprit = it.processes.iter().any(|process| verdict.culprits.contains(process));
        (!it.is_main, !is_culprit, it.processes[0].member.role != Role::Main, it.processes.len())
    });
    // Busy workers are each at another line of the same code.
    let is_worker = |it: &Alike| it.processes[0].member.role == Role::Worker;
    groups.dedup_by(|a, b| is_well && is_worker(a) && is_worker(b));
    groups.iter().flat_map(group_lines).collect()
}

fn group_lines(Alike { stack, is_main, names, processes }: &Alike) -> Vec<Line> {
    let thread = match names.len() / processes.len() {
        _ if *is_main => "main thread".to_owned(),
        1 => format!("thread {}", names[0]),
        count => format!("{} such as {}", counted(count, "thread"), names[0]),
    };
    let wait = stack.wait.as_ref().map(|wait| format!(": {wait}")).unwrap_or_default();
    let mut lines =
        vec![line(Kind::Text, "  ", format!("{}, {thread}{wait}", label_all(processes)))];
    let is_users = stack.frames.iter().any(|frame| !frame.is_library);
    let kind_of = |frame: &Frame| (frame.is_library, frame.line.is_some());
    for run in stack.frames.chunk_by(|a, b| kind_of(a) == kind_of(b)) {
        // Native frames were asked for, so they are all shown where the user's code leads to them.
        let is_cut = run[0].is_library
            && run.len() > INNER_FRAMES + 2
            && (run[0].line.is_some() || !(is_users || *is_main));
        let (inner, outer) =
            if is_cut { (&run[..INNER_FRAMES], &run[run.len() - 1..]) } else { (run, &[][..]) };
        lines.extend(inner.iter().map(frame_line));
        lines.extend(is_cut.then(|| {
            line(Kind::LibraryFrame, "      ", format!("… {} more", run.len() - INNER_FRAMES - 1))
        }));
        lines.extend(outer.iter().map(frame_line));
    }
    lines
}

fn frame_line(frame: &Frame) -> Line {
    let number = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
    if frame.is_library {
        let in_package =
            frame.file.rsplit_once("-packages/").map_or(frame.file_name(), |(_, rest)| rest);
        line(Kind::LibraryFrame, "      ", format!("{}  {in_package}{number}", frame.function))
    } else {
        line(Kind::OwnFrame, "    > ", format!("{}  {}{number}", frame.function, frame.file))
    }
}

/// Each process is under its parent, and workers are counted on their owner's line.
fn tree(Diagnosis { job, .. }: &Diagnosis) -> Vec<Line> {
    let (mut lines, mut above) = (Vec::new(), Vec::new());
    for process in job.processes().filter(|it| it.member.role != Role::Worker) {
        above.truncate(
            above.iter().position(|&pid| pid == process.member.parent).map_or(0, |at| at + 1),
        );
        above.push(process.member.id.pid);
        let workers = process
            .descendants()
            .into_iter()
            .filter(|it| it.member.role == Role::Worker && process.member.role == Role::Main);
        let workers: Vec<_> = workers.map(|it| it.member.id.pid).collect();
        let rest = if workers.is_empty() {
            String::new()
        } else {
            format!(", with {}: {}", counted(workers.len(), "worker"), joined(workers, ", "))
        };
        lines.push(line(Kind::Text, &"  ".repeat(above.len().min(8)), process.label() + &rest));
    }
    if job.processes().nth(1).is_some() { lines } else { Vec::new() }
}
