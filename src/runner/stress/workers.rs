//! The workers of a stress run, and the measurements taken after each context.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::cause::{self, Evidence};
use super::{Halt, Plan, Stopped};
use crate::model::{
    Absent, Bytes, Capacity, ContextCount, Fault, GpuSample, Pid, Place, Reading, StoppedBy,
    StressStep, Target, Text, Usage,
};
use crate::os::Root;
use crate::runner::worker::{Order, Reply, Worker};
use crate::runner::{Observation, Operation, RunError};
use crate::sources::{host_capacities, host_usage};

pub struct Member {
    pub worker: Worker,
    usage: Usage,
    /// As of its last context: a worker that has crashed can't be asked.
    capacities: Vec<Capacity>,
}

/// Which worker holds a context, and on which target.
#[derive(Clone, Copy)]
struct Seat {
    member: usize,
    target: usize,
}

pub struct Workers<'a> {
    pub operation: &'a Operation<'a>,
    pub plan: &'a Plan,
    pub members: Vec<Member>,
    /// Oldest first.
    seats: VecDeque<Seat>,
    /// The node before the first context, which the leak check compares with.
    pub before: Arc<Observation>,
    seen: Arc<Observation>,
    /// What each step added, except those that started a worker and the driver in it as well.
    growth: Vec<Usage>,
}

impl<'a> Workers<'a> {
    pub fn new(operation: &'a Operation<'a>, plan: &'a Plan) -> Self {
        let seen = operation.collector.observe(Duration::ZERO);
        let before = Arc::clone(&seen);
        Self {
            operation,
            plan,
            members: Vec::new(),
            seats: VecDeque::new(),
            before,
            seen,
            growth: Vec::new(),
        }
    }

    pub fn held(&self) -> u32 {
        self.seats.len() as u32
    }

    /// Of the context with this many before it.
    fn seat(&self, number: u32) -> Seat {
        let member = (number % self.plan.spec.processes) as usize;
        Seat { member, target: number as usize % self.plan.targets.len() }
    }

    pub fn capacities_for(&self, number: u32) -> Vec<Capacity> {
        self.capacities(self.seat(number))
    }

    pub fn next_target(&self) -> &Target {
        &self.plan.targets[self.seat(self.held()).target]
    }

    /// The mean cost of a context.
    pub fn cost(&self) -> Option<Usage> {
        let count = self.growth.len() as u64;
        let sum = self.growth.iter().copied().reduce(|a, b| a.zip(&b, u64::saturating_add))?;
        Some(sum.zip(&sum, |total, _| (total + count / 2) / count))
    }

    /// The measured cost, or until there is one, a likely one.
    fn expected_cost(&self, target: &Target) -> Usage {
        self.cost().unwrap_or_else(|| {
            let (mut cost, extra) =
                (Usage::of_bare_context(target.api), self.plan.spec.memory_per_context);
            if matches!(target.place, Place::OpenCl { is_cpu: true, .. }) {
                cost.host_memory = cost.host_memory + extra;
                cost.address_space = cost.address_space + extra;
            }
            Usage { gpu_memory: cost.gpu_memory.map(|bare| bare + extra), ..cost }
        })
    }

    pub fn climb(&mut self, on_step: &mut dyn FnMut(StressStep)) -> Result<Halt, Text> {
        loop {
            let seat = self.seat(self.held());
            if self.held() >= self.plan.spec.max {
                return Ok(self.halt(StoppedBy::Max, seat));
            }
            let (before, starts_worker) = (self.usage(), seat.member == self.members.len());
            match self.fill(seat, false) {
                Ok(step) => {
                    if !starts_worker {
                        self.growth.push(step.usage.zip(&before, u64::saturating_sub));
                    }
                    on_step(step);
                }
                Err(Stopped::Halt(halt)) => return Ok(halt),
                Err(Stopped::Unusable(reason)) => return Err(reason),
            }
        }
    }

    pub fn replace_oldest(&mut self) -> Result<StressStep, Stopped> {
        let seat = self.seats[0];
        self.destroy_oldest()?;
        self.measure(seat.member);
        self.fill(seat, true)
    }

    pub fn destroy_oldest(&mut self) -> Result<(), Stopped> {
        let Some(seat) = self.seats.pop_front() else { return Ok(()) };
        self.order(seat, &Order::DestroyOldestContext).map(drop)
    }

    fn fill(&mut self, seat: Seat, churn: bool) -> Result<StressStep, Stopped> {
        let (plan, target) = (self.plan, &self.plan.targets[seat.target]);
        let cost = self.expected_cost(target);
        let capacities = self.capacities(seat);
        if let Some(room) = capacities.iter().find(|room| plan.spec.reserve.forbids(room, &cost)) {
            return Err(Stopped::Halt(self.halt(StoppedBy::Reserve(*room), seat)));
        }
        if seat.member == self.members.len() {
            let worker = Worker::start(plan.visible.as_deref()).map_err(|error| {
                // The collector's pipes to its workers are no ceiling of the driver's.
                if error.raw_os_error() == Some(libc::EMFILE) {
                    let reason = format!(
                        "gpudog has no descriptors left for worker {}; each takes three. Lower \
                         --processes, or raise `ulimit -n`.",
                        seat.member + 1
                    );
                    return Stopped::Unusable(reason.into());
                }
                self.diagnose(Worker::unstarted(&error), seat)
            })?;
            self.members.push(Member { worker, usage: Usage::default(), capacities });
            self.operation.collector.claim(self.operation.id, self.pids());
        }
        let order = Order::CreateContext(target.clone(), plan.spec.memory_per_context);
        let Reply::Created(creation) = self.order(seat, &order)? else {
            unreachable!("a worker answers this order in one way");
        };
        self.seats.push_back(seat);
        self.measure(seat.member);
        Ok(StressStep {
            contexts: self.held(),
            counted: self.counted(),
            worker: self.members[seat.member].worker.pid(),
            creation,
            usage: self.usage(),
            churn,
        })
    }

    fn order(&mut self, seat: Seat, order: &Order) -> Result<Reply, Stopped> {
        let operation = self.operation;
        let answer = if operation.is_aborted() {
            Ok(None)
        } else {
            self.members[seat.member].worker.ask(order, &|| operation.is_aborted())
        };
        match answer {
            Ok(Some(reply)) => Ok(reply),
            Ok(None) => Err(Stopped::Halt(self.halt(StoppedBy::User, seat))),
            Err(RunError::Fault(fault)) => Err(self.diagnose(fault, seat)),
            // What worked for the contexts before can only have failed for want of something.
            Err(unusable) if self.held() > 0 => {
                let fault = Fault::Crash(format!("gave up: {}", unusable.summary()).into());
                Err(self.diagnose(fault, seat))
            }
            Err(unusable) => Err(unusable.into()),
        }
    }

    fn diagnose(&mut self, fault: Fault, seat: Seat) -> Stopped {
        self.measure(seat.member);
        let (target, capacities) = (&self.plan.targets[seat.target], self.capacities(seat));
        let gpu = self.gpu(target);
        let stopped_by = cause::name(&Evidence {
            fault: &fault,
            capacities: &capacities,
            cost: &self.expected_cost(target),
            gpu,
            uses_mps: gpu.is_some_and(|gpu| self.seen.sample.uses_mps(gpu)),
            worker: self.members.get(seat.member).map(|member| member.worker.pid()),
        });
        Stopped::Halt(Halt { stopped_by, fault: Some(fault), capacities })
    }

    fn halt(&self, stopped_by: StoppedBy, seat: Seat) -> Halt {
        Halt { stopped_by, fault: None, capacities: self.capacities(seat) }
    }

    pub fn look(&mut self) {
        self.seen = self.operation.collector.observe(Duration::ZERO);
    }

    fn measure(&mut self, member: usize) {
        self.look();
        let Some(member) = self.members.get_mut(member) else { return };
        let (root, pid) = (Root::real(), member.worker.pid());
        if let (Ok(usage), Ok(capacities)) = (host_usage(&root, pid), host_capacities(&root, pid)) {
            (member.usage, member.capacities) = (usage, capacities);
        }
    }

    fn gpu(&self, target: &Target) -> Option<&GpuSample> {
        self.seen.sample.gpu(target.gpu()?)
    }

    /// What the limits leave for a context in this seat.
    fn capacities(&self, seat: Seat) -> Vec<Capacity> {
        let root = Root::real();
        let mut capacities = match self.members.get(seat.member) {
            Some(member) => {
                host_capacities(&root, member.worker.pid()).unwrap_or(member.capacities.clone())
            }
            // A new worker inherits the collector's limits.
            None => host_capacities(&root, Pid::own()).unwrap_or_default(),
        };
        let memory = self.gpu(&self.plan.targets[seat.target]).and_then(|gpu| gpu.memory.ok());
        capacities.extend(memory.map(crate::model::GpuMemory::capacity));
        capacities
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.members.iter().map(|member| member.worker.pid()).collect()
    }

    /// What /proc says that the workers hold, counted as for any other process.
    pub fn counted(&self) -> Reading<ContextCount> {
        let Observation { inventory, sample } = &*self.seen;
        let count = |pid| {
            sample.count_contexts(sample.process(pid).ok_or(Absent::Failed)?, inventory).total
        };
        self.pids().into_iter().map(count).sum()
    }

    fn usage(&self) -> Usage {
        let pids = self.pids();
        let clients = self.seen.sample.gpus.iter().flat_map(GpuSample::listed);
        let ours: Vec<_> = clients.filter(|client| pids.contains(&client.pid)).collect();
        let gpu_memory: Reading<Bytes> = ours.iter().map(|client| client.memory).sum();
        // Workers that hold contexts and are not listed have pids that the driver spells otherwise.
        let known = self.plan.targets.iter().all(|target| self.gpu(target).is_some())
            && ours.is_empty() == self.seats.is_empty();
        let on_host = self.members.iter().map(|member| member.usage);
        Usage {
            gpu_memory: gpu_memory.ok().filter(|_| known),
            ..on_host.fold(Usage::default(), |sum, usage| sum.zip(&usage, u64::saturating_add))
        }
    }
}
