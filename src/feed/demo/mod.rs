//! A simulated node of eight GPUs, on which commands work and things go wrong.
//!
//! It makes raw readings, as the collector does, and passes launches and stress runs through the
//! same guards, so everything downstream is the real thing.

mod jobs;
mod scene;
mod stage;

use std::time::Duration;

use super::Settings;
use crate::actions::{self, Approved, Devices};
use crate::model::{
    Action, Command, Driver, Event, GpuId, Happening, Inventory, JobId, OpenClDevice, Outcome, Pid,
    Record, Request, Sample, Text, Timestamp,
};
use crate::runner::Observation;
use jobs::Job;
use stage::Stage;

/// Samples from before the start, so that the graphs are full at once. A fleet, which has many
/// nodes to make them for, has fewer.
const PAST_SAMPLES: u32 = 400;
const COLLECTOR: Pid = Pid(9000);

pub struct Demo {
    inventory: Inventory,
    stage: Stage,
    next_sample: Timestamp,
    jobs: Vec<Job>,
    last_serial: u32,
    unsent: Vec<Record>,
}

impl Demo {
    pub fn new(settings: &Settings, host: Option<&str>, now: Timestamp) -> Self {
        let cuda = scene::cuda_order();
        let inventory = Inventory {
            host: host.unwrap_or("demo-node").into(),
            demo: true,
            sees_all_processes: true,
            driver: Driver::Ready(Ok("580.95".into())),
            gpus: scene::gpus(),
            cards: Some(Vec::new()),
            kernel_log: Some(Ok(())),
            topology: scene::topology(),
            cuda_by_default: Some(Ok(cuda.clone())),
            cuda: Some(Ok(cuda)),
            opencl: Some(Ok(Vec::new())),
            ..settings.blank_inventory()
        };
        let past = if host.is_some() { PAST_SAMPLES / 4 } else { PAST_SAMPLES };
        let first = now - (settings.interval * past).min(Duration::from_hours(1));
        // Each of a fleet is at another point of the script.
        let head_start =
            Duration::from_secs(host.unwrap_or("").bytes().map(u64::from).sum::<u64>() * 67 % 490);
        Self {
            unsent: vec![Record::Inventory(inventory.clone())],
            inventory,
            stage: Stage::new(first, now - head_start),
            next_sample: first,
            jobs: Vec::new(),
            last_serial: 0,
        }
    }

    pub fn next_due(&self) -> Timestamp {
        if !self.unsent.is_empty() {
            return Timestamp(0);
        }
        self.jobs.iter().map(Job::due).fold(self.next_sample, Ord::min)
    }

    /// Everything that has happened up to `now`.
    pub fn advance(&mut self, now: Timestamp) -> Vec<Record> {
        let mut records = std::mem::take(&mut self.unsent);
        loop {
            let at = self.next_due();
            if at > now {
                return records;
            }
            let mut happenings = Vec::new();
            if let Some(index) = self.jobs.iter().position(|job| job.due() == at) {
                let seen = self.observe(at);
                happenings = self.jobs[index].step(&seen);
                self.jobs.retain(|job| !job.is_over());
            } else {
                self.next_sample = at + self.inventory.interval;
            }
            records.push(Record::Sample(self.sample(at)));
            records.extend(happenings.into_iter().map(|what| Record::Event(Event { at, what })));
        }
    }

    fn sample(&mut self, at: Timestamp) -> Sample {
        let guests: Vec<_> = self.jobs.iter().filter_map(Job::as_process).collect();
        self.stage.sample(at, &self.inventory, &guests)
    }

    fn observe(&mut self, at: Timestamp) -> Observation {
        Observation { sample: self.sample(at), inventory: self.inventory.clone() }
    }

    pub fn obey(&mut self, request: Request, now: Timestamp) {
        let Request::Command(command) = request else { return };
        let Command { id, action, confirmed } = *command;
        let outcome = match action {
            Action::Signal { process, signal } => self.stage.signal(process.pid, signal),
            Action::Move(moves) => self.stage.apply(moves),
            Action::Abort(id) => match self.jobs.iter_mut().find(|job| job.id == id) {
                Some(job) => job.abort(now),
                None => Outcome::refused(format!("{id} is not running.")),
            },
            work => match actions::review(work, confirmed, &self.observe(now), &self.inventory) {
                Ok(approved) => self.start(approved, now),
                Err(outcome) => outcome,
            },
        };
        self.announce(Happening::Outcome(id, outcome), now);
    }

    fn announce(&mut self, what: Happening, at: Timestamp) {
        self.unsent.push(Record::Event(Event { at, what }));
    }

    fn start(&mut self, work: Approved, now: Timestamp) -> Outcome {
        self.last_serial += 1;
        let id = JobId { collector: COLLECTOR, serial: self.last_serial };
        self.announce(work.announcement(id), now);
        self.jobs.push(Job::new(id, work, &self.inventory, now));
        Outcome::Started(id)
    }
}

impl Devices for Inventory {
    fn cuda(&self) -> Result<Vec<GpuId>, Text> {
        Ok(scene::cuda_order())
    }

    fn opencl(&self) -> Result<Vec<OpenClDevice>, Text> {
        Err("the demo has only its eight GPUs, 0 to 7".into())
    }

    fn are_restricted(&self) -> bool {
        false
    }
}
