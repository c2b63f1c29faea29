//! What gpudog skips to save time or memory: the data is either known to be unchanged, or marked.

use std::time::Duration;

use gpudog::analysis::Analysis;
use gpudog::model::{Pid, ProcessStatus, Record, RunState, Sample};
use gpudog::recording::Recording;
use gpudog::runner::Observation;
use rustix::process::Signal;

use crate::support::cost::{anonymous_mib, cpu_time};
use crate::support::node::Node;
use crate::support::proc_tree::{Process, Tree};
use crate::support::programs::build;
use crate::support::terminal::Terminal;
use crate::support::{Running, descendants, signal, state, wait_for};

/// For each sample in which only active threads were read: how many were, and the CPU time in
/// milliseconds that the process had used and none of its threads was known to have.
fn partial_readings(path: &std::path::Path, pid: Pid) -> Vec<(usize, u64)> {
    let Ok(recording) = Recording::open(path) else { return Vec::new() };
    let (mut analysis, mut readings) = (Analysis::default(), Vec::new());
    for step in (0..recording.chapter_count()).flat_map(|it| recording.chapter(it)).flatten() {
        let active = match step.records.last() {
            Some(Record::Sample(sample)) => {
                sample.process(pid).and_then(|it| Some(it.active_threads.as_ref()?.len()))
            }
            _ => None,
        };
        step.apply_to(&mut analysis);
        if let Some((active, process)) = active.zip(analysis.history.process(pid)) {
            let known: u64 = process.threads.iter().map(|it| it.sample.cpu_ms).sum();
            // Needs no deadline: this `status` is a field of the sample.
            readings.push((active, process.sample.status().unwrap().cpu_ms.saturating_sub(known)));
        }
    }
    readings
}

#[test]
fn an_idle_thread_is_left_unread_only_until_it_runs() {
    let node = Node::stand_in(1);
    let program = build("tests/programs/sleepers.c", "sleepers", &["-pthread"]);
    let mut job = Running::start(&mut node.program(program));
    job.lines().next_line();
    let (pid, path) = (Pid(job.pid()), node.path("threads.zst"));
    node.set("gpu0/compute", format!("{pid} 1"));
    let terminal =
        Terminal::open(&node, &format!("--interval 200ms --record {}", path.display()), 120, 30);
    terminal.press("4").shows_row(&["woken", "sleeping", "0%"]).shows("idle ones read within 10 s");
    let has = |count| partial_readings(&path, pid).iter().any(|it| it.0 == count).then_some(());
    wait_for(|| has(0), || "a sample that reads none of the threads".into());

    job.press_enter();
    terminal.shows_row(&["woken", "running"]).shows_row(&["asleep", "sleeping", "0%"]);
    wait_for(|| has(1), || "a sample that reads only the woken thread".into());
    // Each of the four counters is rounded down to 10 ms, twice.
    let readings = partial_readings(&path, pid);
    assert!(readings.iter().all(|&(_, unexplained)| unexplained <= 80), "{readings:?}");
}

#[test]
fn many_processes_take_turns_and_each_keeps_its_details_and_its_cpu_time() {
    const JOBS: usize = 120;
    let (node, program) =
        (Node::stand_in(1), build("tests/programs/crowd.c", "crowd", &["-pthread"]));
    let mut crowd = Running::start(node.program(program).args([&JOBS.to_string(), "2", "0"]));
    let mut lines = crowd.lines();
    let pids: Vec<u32> = (0..JOBS).map(|_| lines.next_line().parse().unwrap()).collect();
    node.set(
        "gpu0/compute",
        pids.iter().map(|pid| format!("{pid} 1 ")).collect::<Vec<_>>().concat(),
    );
    let path = node.path("many.zst");
    let recorder = node.start(&format!("record {} --interval 200ms", path.display()));
    let statuses = || {
        let Ok(recording) = Recording::open(&path) else { return Vec::new() };
        let records = (0..recording.chapter_count())
            .flat_map(|it| recording.chapter(it))
            .flatten()
            .flat_map(|step| step.records);
        let of_jobs = records.filter_map(|record| {
            let Record::Sample(sample) = record else { return None };
            let jobs = pids.iter().filter_map(|&pid| sample.process(Pid(pid)));
            let jobs = jobs.filter(|job| job.details.is_ok()).flat_map(|job| job.status.clone());
            Some(jobs.collect::<Vec<_>>()).filter(|jobs| jobs.len() == JOBS)
        });
        of_jobs.collect()
    };
    wait_for(|| (statuses().len() >= 10).then_some(()), || "ten samples with all details".into());

    let collector = descendants(recorder.pid())[0];
    for &pid in &pids {
        signal(pid, Signal::STOP);
    }
    let are_stopped =
        |jobs: &Vec<ProcessStatus>| jobs.iter().all(|it| it.state == RunState::Stopped);
    let all = wait_for(
        || Some(statuses()).filter(|all| all.last().is_some_and(are_stopped)),
        || "a sample in which all have stopped".into(),
    );
    for (place, &pid) in pids.iter().enumerate() {
        assert!(all.is_sorted_by_key(|jobs| jobs[place].cpu_ms));
        let (seen, used) = (all[all.len() - 1][place].cpu_ms, cpu_time(pid).as_millis() as u64);
        // `stat` rounds each of its two counters down to 10 ms.
        assert!((seen..=seen + 20).contains(&used), "{seen} of {used} ms");
    }

    // A stopped process waits for no turn, or its stop would seem longer than it was.
    signal(collector, Signal::STOP);
    wait_for(|| (state(collector) == Some('T')).then_some(()), || "the collector to stop".into());
    for &pid in &pids {
        signal(pid, Signal::CONT);
    }
    signal(collector, Signal::CONT);
    let stopped =
        |jobs: &Vec<ProcessStatus>| jobs.iter().filter(|it| it.state == RunState::Stopped).count();
    let counts = wait_for(
        || {
            Some(statuses()[all.len()..].iter().map(stopped).collect::<Vec<_>>())
                .filter(|it| it.contains(&0))
        },
        || "a sample in which all go on".into(),
    );
    // The collector may have been stopped in the middle of one.
    assert!(counts.iter().filter(|it| (1..JOBS).contains(it)).count() <= 1, "{counts:?}");
}

#[test]
fn the_zeros_that_nvml_writes_at_its_start_do_not_stay_resident() {
    let node = Node::stand_in(1);
    let (watch, mut lines) = node.watch();
    lines.until(|it| it["gpus"][0]["state"] == "ok");
    let anonymous = anonymous_mib(descendants(watch.pid())[0]);
    assert!(anonymous < 8.0, "{anonymous} MiB, where NVML's tables take 12");
}

#[test]
fn a_version_1_recording_of_active_threads_still_loads() {
    let readings =
        partial_readings("tests/recordings/version-1-threads.jsonl.zst".as_ref(), Pid(27420));
    assert_eq!(readings.last().map(|&(active, _)| active), Some(1), "{readings:?}");
    assert!(readings.iter().all(|&(_, unexplained)| unexplained <= 80), "{readings:?}");
}

#[test]
fn the_gpus_are_shown_before_their_processes_have_been_read() {
    let (node, tree) = Tree::with_gpus(1);
    let pids = 700..714;
    for pid in pids.clone() {
        tree.add(&Process::new(pid, "sim", &[(0, 1)]));
        tree.block(&format!("proc/{pid}/status"));
    }
    node.set("gpu0/compute", pids.map(|pid| format!("{pid} 1 ")).collect::<Vec<_>>().concat());
    node.set("gpu0/utilisation", "77");
    let path = node.path("start.zst");
    let mut terminal = Terminal::open(&node, &format!("--record {}", path.display()), 120, 40);
    terminal.until("a sketch", |it| it.contains("77%") && it.contains("(not read yet)"));
    terminal.loses("(not read yet)").shows_row(&["700", "stale"]).press("6").shows("None to show");
    terminal.press("q");
    assert_eq!(terminal.program.exit_status().code(), Some(0));
    let text =
        String::from_utf8(zstd::decode_all(&*std::fs::read(path).unwrap()).unwrap()).unwrap();
    assert!(text.contains("stale") && !text.contains("sketch"));
}

#[test]
fn a_thread_that_wakes_shows_its_rate_since_the_last_sample() {
    let Observation { inventory, sample } = crate::demo::observation();
    let mut analysis = Analysis::default();
    analysis.ingest(Record::Inventory(inventory));
    for second in 0..=10 {
        let mut sample = Sample { at: sample.at + Duration::from_secs(second), ..sample.clone() };
        let process = &mut sample.processes[0];
        match second {
            0 | 1 => {}
            10 => process.threads.as_mut().unwrap()[0].cpu_ms += 900,
            _ => (process.threads, process.active_threads) = (None, Some(Vec::new())),
        }
        analysis.ingest(Record::Sample(sample));
    }
    assert_eq!(analysis.history.processes[0].threads[0].cpu_percent(), Ok(90.0));
}
