//! One start of the program, and how it ended.

use std::collections::BTreeSet;
use std::process::ExitStatus;
use std::time::Duration;

use crate::model::{Fault, GpuId, Trial, TrialStatus};
use crate::words::ending;

#[derive(Clone, Debug, Default)]
pub struct Attempt {
    /// None if the program was killed and would not end.
    pub status: Option<ExitStatus>,
    pub elapsed: Duration,
    pub has_timed_out: bool,
    pub was_aborted: bool,
    pub has_killed: bool,
    pub fault: Option<Fault>,
    pub launches: u64,
    pub longest: Duration,
    pub gpus: BTreeSet<GpuId>,
}

impl Attempt {
    pub fn ending(&self) -> String {
        self.status.map_or("was killed, and did not end".to_owned(), ending)
    }

    /// A kernel's failure counts even if the program hides it.
    pub fn as_trial(&self) -> Trial {
        let has_failed = self.status.is_some_and(|status| !status.success());
        let fault = self.fault.clone().or(has_failed.then(|| Fault::Exit(self.ending().into())));
        let trial = match fault {
            _ if self.was_aborted => Trial::new(TrialStatus::Aborted, self.elapsed),
            _ if self.has_timed_out => Trial::new(TrialStatus::TimedOut, self.elapsed),
            Some(fault) => Trial::failed(fault, self.elapsed),
            None => Trial::new(TrialStatus::Completed, self.elapsed),
        };
        let launches = self.launches.try_into().unwrap_or(u32::MAX);
        Trial { slices: Some((launches, self.longest)), ..trial }
    }
}
