//! The processes that are sampled, by job, and the examinations that were asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{History, Process, Tone};
use crate::analysis::why::{Diagnosis, State, diagnose};
use crate::model::{JobEvidence, JobKey, Pid, RunState, Timestamp};

const MAX_EXAMINED: usize = 32;

/// Those of a job's processes that are sampled, which are usually the ones on GPUs.
pub struct JobGroup<'a> {
    pub key: JobKey,
    pub processes: Vec<&'a Process>,
}

#[derive(Clone)]
pub struct Examined {
    pub at: Timestamp,
    /// The number of its entry in the event log.
    pub entry: u64,
    pub evidence: Arc<JobEvidence>,
}

impl From<&Diagnosis<'_>> for Tone {
    fn from(Diagnosis { verdict, .. }: &Diagnosis) -> Self {
        match verdict.state {
            _ if verdict.is_hung => Self::Bad,
            State::Progressing => Self::Good,
            State::Idle | State::Unknown => Self::Plain,
            _ => Self::Warning,
        }
    }
}

impl<'a> JobGroup<'a> {
    /// The processes keep their order, and jobs are ordered by their first process.
    pub fn all(processes: impl IntoIterator<Item = &'a Process>) -> Vec<Self> {
        let (mut jobs, mut places) = (Vec::<Self>::new(), BTreeMap::new());
        for process in processes {
            let place = *places.entry(&process.job_key).or_insert_with(|| {
                jobs.push(Self { key: process.job_key.clone(), processes: Vec::new() });
                jobs.len() - 1
            });
            jobs[place].processes.push(process);
        }
        jobs
    }

    /// Its launcher's pid, or else its first process's.
    pub fn top(&self) -> Pid {
        let root = |it: &&Process| it.sample.lineage().map_or(it.pid(), |it| it.root.pid);
        self.processes.iter().map(root).min().unwrap_or(Pid(0))
    }

    /// "slurm 9904", "train.py (pid 8100)".
    pub fn name(&self) -> String {
        let first = &self.processes[0].sample;
        match (self.key.scheduled(), first.script().or(first.status().ok().map(|it| &*it.name))) {
            (Some(job), _) => job.to_string(),
            (None, Some(program)) => format!("{program} (pid {})", self.top()),
            (None, None) => first.label(),
        }
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.processes.iter().map(|process| process.pid()).collect()
    }
}

impl Process {
    /// The collective that it is in, and since when.
    pub fn collective(&self, now: Timestamp) -> Option<(String, Duration)> {
        let mut launches = self.launches().filter(|_| !self.is_stopped());
        launches.find_map(|(_, launch)| {
            Some((launch.details.name.collective()?, now.since(launch.began)))
        })
    }

    pub fn is_stopped(&self) -> bool {
        self.sample.status().is_ok_and(|status| status.state == RunState::Stopped)
    }

    pub fn holds_gpu(&self) -> bool {
        let computes =
            self.gpus.iter().any(|on| on.client.kind.computes()) || self.sample.work.is_ok();
        computes && !self.sample.ours && !self.sample.is_mps_server()
    }
}

impl History {
    /// The jobs that compute on a GPU.
    pub fn jobs(&self) -> Vec<JobGroup<'_>> {
        JobGroup::all(self.processes.iter().filter(|process| process.holds_gpu()))
    }

    /// The latest of each job that has a wanted process, from the log's entry with this number on.
    pub fn examinations_of(
        &self,
        is_wanted: impl Fn(Pid) -> bool,
        from_entry: u64,
    ) -> Vec<&Examined> {
        let mut seen = BTreeSet::new();
        let latest = self.examined.iter().rev().filter(|it| {
            let ids = || it.evidence.processes.iter().map(|it| it.member.id);
            it.entry >= from_entry && ids().any(|id| is_wanted(id.pid)) && seen.insert(ids().next())
        });
        latest.collect()
    }

    pub(super) fn add_examined(&mut self, jobs: Vec<JobEvidence>, at: Timestamp) {
        let kept = MAX_EXAMINED.max(jobs.len());
        for evidence in jobs {
            let entry = self.log.count;
            for diagnosis in diagnose([&evidence], &self.thresholds) {
                self.log.add(at, Tone::from(&diagnosis), diagnosis.message());
            }
            self.examined.push(Examined { at, entry, evidence: Arc::new(evidence) });
        }
        self.examined.drain(..self.examined.len().saturating_sub(kept));
    }
}
