//! One job's evidence from all its nodes, and the names of its processes.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::Duration;

use crate::model::{
    Absent, Communicator, JobEvidence, JobKind, KernelEvidence, ProcessEvidence, Role, RunState,
    Stack, ThreadStacks,
};
use crate::words::{counted, listed, ranks};

pub struct Job<'a> {
    pub nodes: Vec<&'a JobEvidence>,
}

/// One process, with its node.
#[derive(Clone, Copy)]
pub struct Process<'a> {
    pub node: &'a JobEvidence,
    pub evidence: &'a ProcessEvidence,
    pub(super) names_host: bool,
}

impl Deref for Process<'_> {
    type Target = ProcessEvidence;

    fn deref(&self) -> &ProcessEvidence {
        self.evidence
    }
}

impl PartialEq for Process<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.evidence, other.evidence)
    }
}

fn communicators(node: &JobEvidence) -> impl Iterator<Item = &Communicator> + Clone {
    node.nccl.iter().flatten().flat_map(|status| &status.communicators)
}

/// Whether these are parts of one job on two nodes.
fn are_joined(a: &JobEvidence, b: &JobEvidence) -> bool {
    let is_remote = |address: &str| {
        !["localhost:", "127.", "0.0.0.0:", "::1:"].iter().any(|it| address.starts_with(it))
    };
    let user = |node: &JobEvidence| node.processes.first().map(|it| it.member.user.clone());
    let spans_nodes = |kind| matches!(kind, JobKind::Slurm | JobKind::Pbs | JobKind::Lsf);
    let shares_job =
        a.scheduled.as_ref().is_some_and(|job| spans_nodes(job.kind)) && a.scheduled == b.scheduled;
    let shares_address =
        a.rendezvous.as_deref().is_some_and(is_remote) && a.rendezvous == b.rendezvous;
    let shares_communicator =
        communicators(a).any(|ours| communicators(b).any(|theirs| ours.hash == theirs.hash));
    a.host != b.host
        && (shares_communicator || user(a) == user(b) && (shares_job || shares_address))
}

impl<'a> Job<'a> {
    pub fn join(parts: impl IntoIterator<Item = &'a JobEvidence>) -> Vec<Self> {
        let mut jobs: Vec<Self> = Vec::new();
        for part in parts {
            match jobs.iter_mut().find(|job| job.nodes.iter().any(|node| are_joined(node, part))) {
                Some(job) => job.nodes.push(part),
                None => jobs.push(Self { nodes: vec![part] }),
            }
        }
        jobs
    }

    /// "slurm 9904", "train.py (pid 8100)".
    pub fn name(&self) -> String {
        let first = self.nodes[0];
        let top = self.processes().find(|it| it.member.role != Role::Other);
        match (&first.scheduled, top) {
            (Some(job), _) => job.to_string(),
            (None, Some(top)) => {
                format!("{} ({})", first.script.as_ref().unwrap_or(&top.member.name), top.address())
            }
            (None, None) => "A job that has ended".to_owned(),
        }
    }

    pub fn span(&self) -> Duration {
        self.nodes.iter().map(|node| node.span).min().unwrap_or_default()
    }

    pub fn processes(&self) -> impl Iterator<Item = Process<'a>> {
        let names_host = self.nodes.len() > 1;
        self.nodes.iter().flat_map(move |&node| {
            node.processes.iter().map(move |evidence| Process { node, evidence, names_host })
        })
    }

    pub fn mains(&self) -> impl Iterator<Item = Process<'a>> {
        self.processes().filter(|it| it.member.role == Role::Main)
    }

    /// Every node reports all ranks, so one node's answer is enough.
    pub fn communicators(&self) -> Vec<&'a Communicator> {
        let mut seen = BTreeSet::new();
        self.nodes
            .iter()
            .flat_map(|node| communicators(node))
            .filter(|it| seen.insert(&it.hash))
            .collect()
    }
}

impl<'a> Process<'a> {
    /// Its launcher's number for it, or else that of NCCL's largest communicator.
    pub fn rank(self) -> Option<u32> {
        let in_nccl = || {
            let listed = communicators(self.node).filter_map(|all| {
                let own = all.ranks.iter().find(|it| it.local == Some(self.member.id.pid))?;
                Some((all.ranks.len(), own.rank))
            });
            listed.max().map(|(_, rank)| rank)
        };
        let is_twin = |it: &&ProcessEvidence| {
            it.member.role == Role::Main && it.member.rank == self.member.rank
        };
        // Ranks that `multiprocessing` starts all have their parent's variables.
        let is_inherited = self.node.processes.iter().filter(is_twin).count() > 1;
        self.member.rank.filter(|_| !is_inherited).or_else(in_nccl)
    }

    /// "pid 8170", "pid 8170 on node3".
    fn address(self) -> String {
        let host = if self.names_host { format!(" on {}", self.node.host) } else { String::new() };
        format!("pid {}{host}", self.member.id.pid)
    }

    /// "rank 5 (pid 8170)", "a worker of rank 5 (pid 8191)", "python (pid 8170)".
    pub fn label(self) -> String {
        let what = match (self.member.role, self.rank()) {
            (Role::Main, Some(rank)) => format!("rank {rank}"),
            (Role::Worker, Some(rank)) => format!("a worker of rank {rank}"),
            (Role::Worker, None) => "a worker".to_owned(),
            _ => self.member.name.to_string(),
        };
        format!("{what} ({})", self.address())
    }

    /// The command that acts on this process's node. It gets a terminal, as it may ask a question.
    pub fn command(self, command: &str) -> String {
        let host = &self.node.host;
        match shlex::try_quote(host) {
            Ok(host) if self.names_host => format!("ssh -t {host} {command}"),
            _ => command.to_owned(),
        }
    }

    pub fn descendants(self) -> Vec<Self> {
        let mut found = vec![self];
        for evidence in &self.node.processes {
            if found.iter().any(|it| it.member.id.pid == evidence.member.parent) {
                found.push(Self { evidence, ..self });
            }
        }
        found.split_off(1)
    }

    pub fn main_thread(self) -> Option<&'a ThreadStacks> {
        self.evidence.host.threads.iter().find(|thread| thread.tid == self.member.id.pid)
    }

    pub fn stack(self) -> Option<&'a Stack> {
        self.main_thread()?.stack()
    }

    pub fn kernels(self) -> &'a [KernelEvidence] {
        self.evidence.work.as_ref().map_or(&[], |work| &work.kernels)
    }

    pub fn has_launched(self) -> bool {
        self.work.as_ref().is_ok_and(|work| work.launches > 0)
    }

    /// Why its kernels can't be seen, if it has a GPU and they can't.
    pub fn unseen(self) -> Option<Absent> {
        // A GPU that it leaves idle runs no kernel of its.
        let may_have_work = self.drm_percent.is_some_and(|it| it != Ok(0));
        self.work.as_ref().err().copied().filter(|it| *it != Absent::Unsupported || may_have_work)
    }

    pub fn idle(self) -> Option<Duration> {
        self.work.as_ref().ok()?.idle
    }

    pub fn is_stopped(self) -> bool {
        self.state == RunState::Stopped
    }

    pub fn has_ended(self) -> bool {
        self.state == RunState::Zombie
    }
}

/// "rank 5 (pid 8170)", "ranks 0-4, 6", "16 workers of ranks 0, 1", "python (pid 7) and python (pid 9)".
pub fn label_all(processes: &[Process]) -> String {
    let numbers: Option<Vec<u32>> = processes.iter().map(|it| it.rank()).collect();
    let are_all = |role| processes.len() > 1 && processes.iter().all(|it| it.member.role == role);
    match numbers {
        Some(numbers) if are_all(Role::Main) => ranks(numbers),
        numbers if are_all(Role::Worker) => {
            let owners = numbers.map(|numbers| format!(" of {}", ranks(numbers)));
            counted(processes.len(), "worker") + &owners.unwrap_or_default()
        }
        _ => listed(processes.iter().map(|it| it.label())),
    }
}
