//! How long each of a process's launches has been seen to run, and how long it has been seen idle.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Activity, ContextWork, KernelDetails, KernelName, OutsideLaunch, Timestamp};

pub struct LaunchClock {
    pub elapsed: Duration,
    pub name: KernelName,
    /// Whether its timeout has been dealt with.
    pub is_reported: bool,
    could_run: bool,
}

#[derive(Default)]
pub struct Clocks {
    launches: BTreeMap<(u32, Timestamp), LaunchClock>,
    pub idle: Duration,
    pub is_idle_reported: bool,
    /// Its count of launches at the last look, if it was idle then.
    idle_at_count: Option<u64>,
}

impl Clocks {
    /// Adds `step` to the clocks that ran at the last look and still do. `multiprocessors` gives a
    /// lower bound for a context's GPU. Returns the launches that have ended.
    pub fn advance(
        &mut self,
        work: &[ContextWork],
        step: Duration,
        multiprocessors: impl Fn(&ContextWork) -> u64,
    ) -> Vec<LaunchClock> {
        let mut earlier = std::mem::take(&mut self.launches);
        for context in work {
            let mut can_run = true;
            for launch in &context.running {
                let before = earlier.remove(&(launch.serial, launch.began));
                let name = launch.details.name.clone();
                // A name that is found late may take away the reason for which it only warned.
                let (elapsed, is_reported, could_run) = before
                    .map_or_else(Default::default, |it| {
                        (it.elapsed, it.is_reported && it.name == name, it.could_run)
                    });
                let elapsed = if could_run && can_run { elapsed + step } else { elapsed };
                let clock = LaunchClock { elapsed, name, is_reported, could_run: can_run };
                self.launches.insert((launch.serial, launch.began), clock);
                can_run &= !fills(&launch.details, multiprocessors(context));
            }
        }
        let count = idle_count(work);
        if count.is_some() && count == self.idle_at_count {
            self.idle += step;
        } else {
            (self.idle, self.is_idle_reported, self.idle_at_count) = (Duration::ZERO, false, count);
        }
        earlier.into_values().collect()
    }

    pub fn of(&mut self, launch: &OutsideLaunch) -> Option<&mut LaunchClock> {
        self.launches.get_mut(&(launch.serial, launch.began))
    }

    pub fn into_launches(self) -> impl Iterator<Item = LaunchClock> {
        self.launches.into_values()
    }
}

/// Whether later kernels may have to wait for room. A graph's grid is unknown, so it counts.
fn fills(kernel: &KernelDetails, multiprocessors: u64) -> bool {
    kernel
        .grid
        .is_none_or(|grid| grid.into_iter().map(u64::from).product::<u64>() >= multiprocessors)
}

/// The count of launches, if it has launched before and is idle in all its contexts.
fn idle_count(work: &[ContextWork]) -> Option<u64> {
    let mut used = work.iter().filter(|context| context.activity != Activity::Unused).peekable();
    used.peek()?;
    used.map(|it| matches!(it.activity, Activity::Idle { .. }).then_some(it.launches)).sum()
}
