//! Each verdict, on evidence that was recorded from PyTorch jobs on an H100 or H200.

use std::sync::LazyLock;
use std::time::Duration;

use gpudog::analysis::why::{Bottleneck, Diagnosis, State, diagnose};
use gpudog::analysis::{Analysis, Thresholds};
use gpudog::model::{Absent, HostEvidence, JobEvidence, KernelEvidence, RunState, Throttle};
use gpudog::present::why::lines;
use gpudog::recording::Recording;
use gpudog::sources::nccl;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use crate::parsers::seeded;
use crate::support::node::Node;
use crate::support::{Finished, items};

/// Each job of `tests/programs/training.py`, with how its `summary` begins.
const CASES: [(&str, &str); 17] = [
    ("sleeping_rank", "waiting-for-rank, main of rank 1"),
    ("stopped_rank", "waiting-for-rank, main of rank 1"),
    ("endless_kernel", "kernel-hung, main"),
    ("deadlocked_loader", "host-blocked, worker"),
    ("empty_pipe", "host-blocked, main"),
    ("training", "progressing"),
    ("healthy_rank", "progressing"),
    ("long_queue", "progressing"),
    ("checkpointing_rank", "progressing"),
    ("server", "idle"),
    ("interpreter", "idle"),
    ("matrix_product", "progressing, compute"),
    ("elementwise", "progressing, memory"),
    ("tiny_launches", "progressing, launches"),
    ("slow_loader", "progressing, input"),
    ("pinned", "progressing, cpu"),
    ("slow_rank", "progressing, communication, main of rank 1"),
];

/// The state, the bottleneck, and each culprit's role and rank.
pub fn summary(job: &Value) -> String {
    let is_culprit = |it: &&Value| items(&job["culprit_pids"]).contains(&it["pid"]);
    let culprits = items(&job["processes"]).iter().filter(is_culprit).map(|it| {
        let rank = it["rank"].as_u64().map(|rank| format!(" of rank {rank}")).unwrap_or_default();
        format!("{}{rank}", it["role"].as_str().unwrap())
    });
    let words =
        ["state", "bottleneck"].into_iter().filter_map(|it| job[it].as_str().map(String::from));
    words.chain(culprits).collect::<Vec<_>>().join(", ")
}

#[track_caller]
pub fn assert_verdict(name: &str, asked: Finished) {
    let (_, expected) = CASES.iter().find(|case| case.0 == name).unwrap();
    let verdict = asked.json()["jobs"][0].take();
    let found = summary(&verdict);
    assert!(
        found.starts_with(expected) && !found.contains("rank 0"),
        "{name}: {found}: {}",
        verdict["message"]
    );
    asked.exits(i32::from(!expected.starts_with("progressing") && *expected != "idle"));
}

#[test]
fn each_job_has_its_verdict() {
    let node = Node::real();
    node.configure("[thresholds]\nkernel-timeout = \"2s\"");
    for (name, _) in CASES {
        assert_verdict(name, node.run(&format!("why --from tests/evidence/{name}.zst --json")));
    }
}

fn evidence(name: &str) -> JobEvidence {
    let recording = Recording::open(format!("tests/evidence/{name}.zst").as_ref()).unwrap();
    let mut analysis = Analysis::default();
    recording.chapter(0).for_each(|step| step.unwrap().apply_to(&mut analysis));
    JobEvidence::clone(&analysis.history.examined[0].evidence)
}

/// The state, the bottleneck, and the words of the verdict on recorded evidence that is changed.
fn changed(
    name: &str,
    change: impl FnOnce(&mut JobEvidence),
) -> (State, Option<Bottleneck>, String) {
    let mut evidence = evidence(name);
    change(&mut evidence);
    let diagnosis = diagnose([&evidence], &Thresholds::default()).remove(0);
    (
        diagnosis.verdict.state,
        diagnosis.verdict.bottleneck,
        diagnosis.message() + &diagnosis.verdict.advice,
    )
}

fn kernels(job: &mut JobEvidence) -> impl Iterator<Item = &mut KernelEvidence> {
    job.processes.iter_mut().flat_map(|it| &mut it.work).flat_map(|work| &mut work.kernels)
}

#[test]
fn the_evidence_on_a_slow_loader_agrees_with_its_verdict() {
    let asked = Node::real().run("why --from tests/evidence/slow_loader.zst").exits(0);
    let text = asked.prints("idle over 99%").prints("mostly waits for its DataLoader").stdout;
    assert_eq!(text.matches("> slow_loader.<locals>.decode").count(), 1, "{text}");
    let mut with_helper = evidence("slow_loader");
    let helper = &mut with_helper.processes[1].host.threads[0].stacks[0].0;
    helper.frames.drain(..3);
    let diagnosis = diagnose([&with_helper], &Thresholds::default()).remove(0);
    assert!(lines(&diagnosis).iter().any(|it| it.text.starts_with("slow_loader.<locals>.decode")));
    let (.., words) = changed("slow_loader", |it| it.gpus[0].is_shared = true);
    assert!(words.contains("it has nothing running on its shared GPU"), "{words}");
}

#[test]
fn the_next_commands_can_work_and_a_hang_comes_first() {
    let commands = |job: &JobEvidence| {
        diagnose([job], &Thresholds::default()).remove(0).verdict.commands.join("; ")
    };
    let (stopped, mut blocked) = (evidence("stopped_rank"), evidence("empty_pipe"));
    assert!(commands(&stopped).ends_with("--signal KILL"), "{}", commands(&stopped));
    assert!(commands(&blocked).contains("--native") && !commands(&blocked).contains("KILL"));
    blocked.processes[0].host.threads[0].stacks[0].0.frames[0].line = None;
    assert!(commands(&blocked).starts_with("gpudog signal"), "{}", commands(&blocked));

    let mut long = evidence("endless_kernel");
    kernels(&mut long).for_each(|it| it.age = Duration::from_secs(35));
    let both = diagnose([&long, &stopped], &Thresholds::default());
    let states = [0, 1].map(|it| both[it].verdict.state);
    assert_eq!(states, [State::WaitingForRank, State::KernelHung]);
}

#[test]
fn a_wait_is_a_hang_only_past_hang_after() {
    for name in ["endless_kernel", "sleeping_rank"] {
        for (minutes, is_hung) in [(9, false), (10, true)] {
            let (state, _, words) = changed(name, |it| {
                kernels(it).for_each(|it| it.age = Duration::from_mins(minutes));
            });
            assert!(state.is_problem() && words.contains("is hung") == is_hung, "{words}");
        }
    }
}

#[test]
fn a_shared_gpus_counters_are_not_the_jobs_and_throttling_and_quotas_come_first() {
    let bottleneck = |name, change: fn(&mut JobEvidence)| changed(name, change).1;
    assert_eq!(bottleneck("matrix_product", |it| it.gpus[0].is_shared = true), None);
    assert_eq!(
        bottleneck("matrix_product", |it| it.gpus[0].activity = Err(Absent::Unsupported)),
        None
    );
    assert_eq!(
        bottleneck("matrix_product", |it| it.gpus[0].throttle = Ok(Throttle::THERMAL)),
        Some(Bottleneck::Throttled)
    );
    assert_eq!(
        bottleneck("tiny_launches", |it| it.processes[0].quota_percent = Some(80)),
        Some(Bottleneck::Cpu)
    );
    assert_eq!(bottleneck("long_queue", |_| {}), None);
}

#[test]
fn a_job_whose_kernels_are_unseen_is_never_called_idle() {
    let (state, _, words) =
        changed("server", |it| it.processes[0].work = Err(Absent::NoPermission));
    assert!(state == State::Unknown && words.contains("CAP_SYS_PTRACE"), "{words}");
}

#[test]
fn a_kernel_that_hangs_in_one_rank_is_blamed_and_not_the_collective() {
    let hung = kernels(&mut evidence("endless_kernel")).next().unwrap().clone();
    let (state, _, words) = changed("sleeping_rank", |it| {
        it.processes[2]
            .work
            .as_mut()
            .unwrap()
            .kernels
            .push(KernelEvidence { age: Duration::from_mins(1), ..hung });
    });
    assert!(state == State::KernelHung && words.contains("spin_kernel of rank 1"), "{words}");
}

#[test]
fn one_jobs_parts_on_two_nodes_are_joined_and_two_jobs_are_not() {
    let part = |host: &str, rank| {
        let mut part = JobEvidence { host: host.into(), ..evidence("sleeping_rank") };
        part.processes.retain(|it| it.member.rank == Some(rank));
        part
    };
    let mut parts = [part("node1", 0), part("node2", 1)];
    let messages = |parts: &[JobEvidence]| {
        diagnose(parts, &Thresholds::default()).iter().map(Diagnosis::message).collect::<Vec<_>>()
    };
    assert!(matches!(&messages(&parts)[..], [only] if only.contains(" on node2), which sleeps")));
    for part in &mut parts {
        (part.nccl, part.rendezvous) = (None, Some("localhost:29500".into()));
    }
    assert_eq!(messages(&parts).len(), 2);
}

static ALL: LazyLock<Vec<JobEvidence>> =
    LazyLock::new(|| CASES.map(|(name, _)| evidence(name)).into());

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_mix_of_processes_has_a_verdict_whose_culprits_are_among_them(
        job in any::<Index>(),
        picks in prop::collection::vec((any::<Index>(), any::<Index>(), 0..6u8), 0..6),
    ) {
        let processes = picks.iter().map(|(job, process, change)| {
            let mut process = process.get(&job.get(&ALL).processes).clone();
            match change {
                0 => process.state = RunState::Zombie,
                1 => process.host = HostEvidence::default(),
                2 => process.member.parent = process.member.id.pid,
                _ => {}
            }
            process
        });
        let evidence = JobEvidence { processes: processes.collect(), ..job.get(&ALL).clone() };
        let diagnosis = diagnose([&evidence], &Thresholds::default()).remove(0);
        prop_assert!(lines(&diagnosis)[0].text.ends_with('.'));
        prop_assert!(diagnosis.verdict.culprits.iter().all(|it| evidence.processes.contains(it.evidence)));
    }

    #[test]
    fn a_damaged_answer_from_nccl_is_refused_or_has_no_more_ranks(cut in any::<Index>(), junk in ".{0,3}") {
        let mut answer = crate::why::ANSWER.replace("OWN", "7").replace("MISSING", "");
        let at = cut.index(answer.len());
        answer.replace_range(at..=at, &junk);
        prop_assert!(nccl::parse(&answer).iter().flatten().all(|it| it.ranks.len() <= 2));
    }
}
